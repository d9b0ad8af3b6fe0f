"""`torch.load` takes only tensors and plain values, and MMEngine's checkpoints hold the history of the logs too.

The types that this needs are allowed here, and nothing else is, so a checkpoint still cannot run code.
"""

import pickle
from typing import Any

import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer


def _history_statistic(owner: Any, name: str) -> Any:
    """Stands in for `getattr`, by which pickle refers to a HistoryBuffer's four methods. The real one is unsafe."""
    if owner is not HistoryBuffer or name not in ("min", "max", "mean", "current"):
        raise pickle.UnpicklingError(f"GLOBAL getattr of {name}")
    return getattr(HistoryBuffer, name)


def _allowed() -> list[Any]:
    builders: list[Any] = [np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]]
    numeric = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]}
    from_numpy_1 = [(builder, f"numpy.core.multiarray.{builder.__name__}") for builder in builders]
    statistic = _history_statistic, "builtins.getattr"
    return [HistoryBuffer, ConfigDict, np.ndarray, np.dtype, *numeric, *builders, *from_numpy_1, statistic]


torch.serialization.add_safe_globals(_allowed())
