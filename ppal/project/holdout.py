"""Which of a project's labels are held out. A group of near copies is always on one side."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ppal.arrays import Floats
from ppal.datasets.groups import SIGNATURE_WIDTH, draw_groups, find_groups

TRAINING, HELD_OUT = 0, 1
CHECKPOINTS = -1  # a given checkpoint's own labels, which are trained on and count on neither side
VALIDATION = 2  # the user's own validation set, which never changes
EVALUATED = (HELD_OUT, VALIDATION)


def place_in_splits(
    sides: Mapping[str, int | None], signatures: Sequence[Floats | None], share: float | None, redraw: bool = False
) -> tuple[dict[str, int], bool]:
    """The side of each image that has none or must change it; and whether the images are all alike.

    A new image joins its group. A group that has a training image is all for training, since a model may have seen it.
    Of the wholly new groups, enough are drawn by a hash of their names to keep the share. With no `share`, the new
    images are a checkpoint's own. With `redraw`, a group that lies on both sides is drawn like a new one.
    """
    if share is None:
        return {key: CHECKPOINTS for key, side in sides.items() if side is None}, False
    unknown = np.full(SIGNATURE_WIDTH, np.nan, np.float16)
    rows = np.array([unknown if one is None else one for one in signatures], np.float16).reshape(-1, SIGNATURE_WIDTH)
    groups, narrowed = find_groups(rows)
    members = defaultdict(list)
    for key, group in zip(sides, groups.tolist(), strict=True):
        members[group].append(key)
    placed: dict[str, int] = {}
    undecided = []
    for keys in members.values():
        taken = {sides[key] for key in keys} - {None}
        if taken and not (redraw and taken == {HELD_OUT, TRAINING}):
            placed |= dict.fromkeys(keys, HELD_OUT if taken == {HELD_OUT} else TRAINING)
        else:
            undecided.append(keys)
    placed = {key: side for key, side in placed.items() if sides[key] != CHECKPOINTS}
    undecided.sort(key=lambda keys: hashlib.sha1(keys[0].encode()).digest())
    wanted = int(share * sum(side != CHECKPOINTS for side in sides.values()) + 1e-9)
    drawn = set(draw_groups([*map(len, undecided)], wanted, sum(placed.values())))
    if len(drawn) == len(members):  # nothing would be left to train on
        drawn = set()
    placed |= {key: HELD_OUT if at in drawn else TRAINING for at, keys in enumerate(undecided) for key in keys}
    return {key: side for key, side in placed.items() if side != sides[key]}, narrowed
