"""Reading checkpoints without running code from them."""

import hashlib
import pickle
import re
from pathlib import Path
from typing import Any

import torch
from mmengine.runner import CheckpointLoader

from ppal.errors import PpalError

DIFFICULTY_KEY = "class_difficulty"


def read_checkpoint(source: Path | str) -> dict[str, Any]:
    """Load a file, or any address that MMEngine knows, onto the CPU. The weights are under `state_dict`."""
    try:
        if "://" in str(source):
            checkpoint = CheckpointLoader.load_checkpoint(source, map_location="cpu")
        else:
            checkpoint = torch.load(Path(source).expanduser(), map_location="cpu", weights_only=True)
    except FileNotFoundError as error:
        raise PpalError(f"{source}: no such checkpoint") from error
    except Exception as error:
        if isinstance(error, pickle.UnpicklingError) and (found := re.search(r"GLOBAL (\S+)", str(error))):
            raise PpalError(
                f"{source}: refused, since it holds pickled objects ({found[1]}) that could run code"
            ) from error
        if "://" in str(source):
            raise PpalError(f"cannot fetch the checkpoint {source}: {error}") from error
        raise PpalError(
            f"{source}: truncated, or not a checkpoint; if a run wrote it, delete it to train it again"
        ) from error
    if not isinstance(checkpoint, dict):
        raise PpalError(f"{source}: holds a {type(checkpoint).__name__}, not a model's weights")
    if "state_dict" not in checkpoint:
        checkpoint = {"state_dict": checkpoint}
    checkpoint.setdefault("meta", {}).pop("config", None)  # Runner.resume would execute it as Python
    checkpoint["state_dict"] = {key.removeprefix("module."): value for key, value in checkpoint["state_dict"].items()}
    return checkpoint


def stated_classes(checkpoint: dict[str, Any]) -> tuple[str, ...]:
    """The class names that a checkpoint carries, if any."""
    meta = checkpoint["meta"]
    names = (meta.get("dataset_meta") or {}).get("classes") or meta.get("CLASSES") or ()
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def checksum(path: Path) -> str:
    with path.expanduser().open("rb") as file:
        return f"sha256 {hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"
