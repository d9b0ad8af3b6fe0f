"""Taking up a run that has ledger 1 or 2.

Those knew an image by a checksum of its file's tail, and drew a hold-out by name alone, which could cut a group of near
copies. A hold-out that did is drawn again, and the run's models are scored on the new one.
"""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppal.datasets import Data, Dataset, copies, released
from ppal.datasets.groups import draw_groups, find_groups, signatures
from ppal.errors import PpalError, some
from ppal.loop.ledger import FORMAT_VERSION, Ledger
from ppal.progress import Progress


@dataclass(frozen=True)
class Split:
    """The names of the held-out images, for a run whose split is not the one that `datasets.load` draws."""

    held_out: list[str]
    mended: bool


def kept_split(data: Data, ledgers: Sequence[Ledger], progress: Progress) -> Split | None:
    """The split of the first of `ledgers`. The others are the runs that it is compared with, which must share it."""
    if data.drawn_from is None:
        return None
    earlier = []
    for ledger in ledgers:
        with suppress(PpalError):  # a damaged ledger fails its own run alone
            if ledger.path.exists() and (stored := ledger.setup("split")):
                return Split(**stored["split"])
            if ledger.path.exists() and ledger.version() < FORMAT_VERSION and ledger.setup("config"):
                earlier.append(ledger)
    if not earlier:
        return None
    whole, setup = data.drawn_from, earlier[0].setup()
    in_pool, held = (np.isin(whole.images.names, list(setup[side])) for side in ("pool", "evaluation"))
    groups, _ = find_groups(signatures(whole.images, progress))
    if not np.isin(groups[held], groups[in_pool]).any():
        same = set(setup["evaluation"]) <= set(data.val.images.names) and set(setup["pool"]) <= set(
            data.train.images.names
        )
        return None if same else Split(list(setup["evaluation"]), mended=False)
    picked = np.isin(whole.images.names, [name for ledger in earlier for name in ledger.entries()])
    free = np.setdiff1d(groups, groups[picked])
    free = free[np.lexsort([np.random.default_rng(0).random(len(free)), ~np.isin(free, groups[held])])]
    drawn = free[draw_groups(np.bincount(groups)[free].tolist(), int(held.sum()))]
    if not len(drawn):
        raise PpalError(
            f"{ledgers[0].path.parent} held out near copies of its training images, and every image now has a labelled "
            "near copy, so its hold-out cannot be mended; `ppal report` still shows it, but go on in a new --work-dir"
        )
    return Split(whole.images.take(np.flatnonzero(np.isin(groups, drawn))).names, mended=True)


def with_split(data: Data, split: Split) -> Data:
    assert data.drawn_from is not None
    whole = data.drawn_from
    held = np.isin(whole.images.names, split.held_out)
    val = whole.take(np.flatnonzero(held))
    held[list(copies(whole.images, val.images))] = True
    return Data(whole.take(np.flatnonzero(~held)), val, data.problems, whole)


def upgrade(
    ledger: Ledger, setup: Mapping[str, Any], sets: Sequence[Dataset], split: Split | None, progress: Progress
) -> None:
    """Store `setup` in place of the old one, if the images and labels of `sets` are those that the run began with."""
    stored, folder = ledger.setup(), ledger.path.parent
    now = {pair for one in sets for pair in released.fingerprints(one).items()}
    if changed := [pair[0] for side in ("pool", "evaluation") for pair in stored[side].items() if pair not in now]:
        raise PpalError(
            f"{folder} holds a run whose images are removed or changed (file or labels): {some(changed, 3)}. Undo the "
            "change, or choose another --work-dir"
        )
    mended = bool(split and split.mended)
    new = {
        side: setup[side] if mended else {name: setup[side].get(name) for name in stored[side]}
        for side in ("pool", "evaluation")
    }
    if mended:
        last = len(ledger.results()["rounds"]) - 1
        for stale in (*folder.glob("round-*/predictions/evaluation"), *folder.glob(f"round-{last}/**/predictions")):
            shutil.rmtree(stale, ignore_errors=True)
        progress.note(
            f"{folder} held out near copies of images in its pool, so its scores ran high. Its hold-out is mended, and "
            "its models are scored again. The picks stay, and the ledger keeps the earlier scores."
        )
    ledger.upgrade(new | ({"split": vars(split)} if split else {}), score_again=mended)
    ledger.publish()
