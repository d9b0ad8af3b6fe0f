"""Reading checkpoints without running code from them.

`torch.load` takes only tensors and plain values by default, which rules out MMEngine's own checkpoints: they hold the
history of the logs. The types that this needs are allowed here, and nothing else is.
"""

import hashlib
import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from ppal.errors import PpalError

DIFFICULTY_KEY = "class_difficulty"


def _history_statistic(owner: Any, name: str) -> Any:
    """Stands in for `getattr`, by which pickle refers to a HistoryBuffer's four methods. The real one is unsafe."""
    if owner is not HistoryBuffer or name not in ("min", "max", "mean", "current"):
        raise pickle.UnpicklingError(f"GLOBAL getattr of {name}")
    return getattr(HistoryBuffer, name)


def allow_mmengine_checkpoints() -> None:
    """Let `torch.load`, and so all of MMEngine's loaders, read MMEngine's checkpoints."""
    builders = [np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]]
    numeric = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]}
    allowed: list[Any] = [HistoryBuffer, ConfigDict, np.ndarray, np.dtype, *numeric, *builders]
    allowed += [(builder, f"numpy.core.multiarray.{builder.__name__}") for builder in builders]  # type: ignore[union-attr]
    allowed += [(_history_statistic, "builtins.getattr")]
    torch.serialization.add_safe_globals(allowed)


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


allow_mmengine_checkpoints()
