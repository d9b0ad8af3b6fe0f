"""Labels that come to a project as a data set, and not as a batch's answers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ppal.datasets import Dataset
from ppal.errors import some
from ppal.loop.label_json import to_entries
from ppal.progress import Progress
from ppal.project.folder import Place, Project, outermost
from ppal.project.looks import Look, looks_of
from ppal.project.votes import Vote


def add_labelled(
    project: Project,
    labels: Dataset,
    given_path: Path,
    holdout: float | None,
    validation: Sequence[bool],
    progress: Progress,
) -> None:
    """Give a new project the labels read from `given_path`, whose images are named by their paths from `project.root`.

    The project's description must name its image folder already. It gains the folders of the images that lie elsewhere,
    and is not saved. With no `holdout` the labels are a checkpoint's own. `validation` marks the user's validation set.
    Each file speaks for itself, so copies of an image whose labels disagree are disputed.
    """
    rows, looks = decodable(labels, progress)
    labels = labels.take(np.array(rows, np.int64))
    votes = []
    for (name, entry), unchecked in zip(to_entries(labels).items(), labels.unchecked_classes().tolist(), strict=True):
        checked = [one for one, is_unchecked in zip(labels.classes, unchecked, strict=True) if not is_unchecked]
        classes = checked if labels.task == "detection" else None
        votes.append(Vote("labelled", entry, classes, {"tool": ["labelled"], "file": [name]}))
    project.ledger.record_given(labels.images, votes, looks, holdout, [validation[row] for row in rows])
    project.description = project.description.model_copy(update={"labelled": places_with(project, labels, given_path)})


def decodable(labels: Dataset, progress: Progress) -> tuple[list[int], list[Look]]:
    """The rows of the images that can be decoded, and their looks."""
    looks = looks_of(labels.images, progress)
    if broken := [name for name, look in zip(labels.images.names, looks, strict=True) if not look]:
        progress.note(f"Passed over with their labels, since they cannot be decoded: {some(broken)}")
    return [row for row, look in enumerate(looks) if look], [look for look in looks if look]


def places_with(project: Project, labels: Dataset, given: Path) -> list[Place]:
    """The project's folders of labelled data, and those of `labels`' images outside the image folder.

    That is the data set's whole folder, unless it holds the image folder or the project.
    """
    root, top = project.root, given.expanduser().resolve()
    top = top if top.is_dir() else top.parent
    apart = not (root.is_relative_to(top) or project.folder.is_relative_to(top) or top == Path.home())
    pairs = zip(labels.images.names, labels.images.paths, strict=True)
    folders = {Path(path).parent for name, path in pairs if name.startswith("../")}
    wanted = outermost(top if apart and folder.is_relative_to(top) else folder for folder in folders)
    known = project.labelled
    new = [folder for folder in wanted if not any(map(folder.is_relative_to, known))]
    return [*project.description.labelled, *(project.place_of(folder, root) for folder in new)]
