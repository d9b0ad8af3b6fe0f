"""Telling what a person did to a batch's pre-annotations from what was done to the labels of the whole task.

CVAT exports every frame, opened or not. Renaming or deleting a label there changes every frame that has it, and so does
leaving the pre-annotations out when the task is made. None of that is anybody's answer.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ppal.datasets.agreement import Labels, same_objects, same_places
from ppal.labeling.batch import colour

type Pairs = Sequence[tuple[Labels, Labels]]
"""For each frame, the boxes as they were sent and as they came back."""


def renamed(
    pairs: Pairs, classes: Sequence[str], declared: Mapping[str, str], reviewed: bool
) -> tuple[str, str] | None:
    """A class that the tool has renamed, and its new name. `declared` has the export's labels and their colours."""
    became: dict[str, set[str]] = defaultdict(set)
    for sent, back in pairs:
        for one, places in zip(sent, same_places(sent, back), strict=True):
            names = {back[at][0] for at in np.flatnonzero(places).tolist()}
            became[one[0]] |= {one[0]} if one[0] in names else names
    labels = list(declared)
    for number, name in enumerate(classes):
        heirs = [label for label in labels if label != name and declared[label].lower() == colour(number)]
        if labels and name not in declared:
            heirs += [*sorted(became[name]), *labels[number : number + 1]]
            heirs = [heir for heir in heirs if heir not in classes or (heir in became[name] and not reviewed)]
        elif len(became[name]) == 1 and name not in became[name] and not reviewed:  # two labels may have swapped names
            (heir,) = became[name]
            heirs = [heir] if heir in heirs or (became[heir] and heir not in became[heir]) else []
        else:
            heirs = []
        if heirs:
            return name, heirs[0]
    return None


def wiped(pairs: Pairs) -> set[str]:
    """The classes that were suggested in several frames, and of whose suggestions none is left."""
    frames: Counter[str] = Counter()
    left = set()
    for sent, back in pairs:
        frames.update({one[0] for one in sent})
        found = (same_objects(sent, back) | same_places(sent, back)).any(1)
        left |= {one[0] for one, is_found in zip(sent, found, strict=True) if is_found}
    return {name for name, count in frames.items() if count > 1} - left
