"""What is known of the images at one round."""

from dataclasses import dataclass, replace

import numpy as np

from ppal.datasets import Dataset, Images

UNKNOWN_CLASS = "(unknown)"


@dataclass(frozen=True)
class State:
    """Sets with no image in common. Images that are held out for evaluation are in none of them."""

    labelled: Dataset
    unlabelled: Images
    unknown: Images  # the oracle found none of the classes in these
    pending: Images  # sent out, with no answer yet

    @classmethod
    def of(cls, pool: Images, labelled: Dataset, unknown: list[str]) -> State:
        """The state of a pool whose oracle answers at once."""
        rows = pool.named([*labelled.images.names, *unknown])
        rest = np.setdiff1d(np.arange(len(pool)), rows)
        return cls(labelled, pool.take(rest), pool.take(rows[len(labelled) :]), pool.take(rows[:0]))

    def covered(self) -> Images:
        """The images that have been paid for: the labelled ones first."""
        return Images.concat([self.labelled.images, self.pending, self.unknown])

    def with_unknown_class(self) -> State:
        """For a classifier that learns what is unknown: those images are labelled, with one more class."""
        classes, count = (*self.labelled.classes, UNKNOWN_CLASS), len(self.unknown)
        frames = np.pad(self.unknown.sizes, [(0, 0), (2, 0)]).astype(np.float64)
        columns = np.ones(count, np.int64), np.full(count, len(classes) - 1), frames, np.zeros(count, bool)
        unknown = Dataset(self.unknown, classes, *columns, frames[:, 2:].prod(1), "classification")
        labelled = Dataset.concat([self.labelled.with_classes(classes), unknown])
        return replace(self, labelled=labelled, unknown=self.unknown.take(np.arange(0)))
