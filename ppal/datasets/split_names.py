"""Telling a split from the name of a file, a folder or a key."""

import re

_SPLITS = {
    "trainval": "trainval",
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "evaluation", "dev", "holdout"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_of(*names: str) -> str:
    """The split that the first telling name, such as `instances_val2017`, stands for. Empty if none tells."""
    words = (word for name in names for word in re.findall("[a-z]+", name.lower()))
    return next((_SPLITS[word] for word in words if word in _SPLITS), "")


def split_named(name: str) -> str:
    """The split that the whole name stands for, as `Validation` and `val2017` do, and `test_tube` does not."""
    return _SPLITS.get(re.sub(r"[\d\W_]+$", "", name).lower(), "")


def split_words(*names: str) -> list[str]:
    """The words that tell a split, as they are written: `val2017` for `parts_val2017`."""
    return [word for name in names for word in re.findall(r"[A-Za-z]+\d*", name) if split_named(word)]
