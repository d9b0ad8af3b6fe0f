"""Reading a run's folder without running anything in it."""

import ast
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ppal import datasets
from ppal.datasets import Dataset
from ppal.errors import PpalError
from ppal.loop.folder import CONFIG_FILE
from ppal.loop.label_json import from_entries
from ppal.loop.ledger import Ledger


@dataclass(frozen=True)
class Outcome:
    """A run's folder, the content of its `results.json`, and all that it has labelled, if the images can be found."""

    folder: Path
    results: dict[str, Any]
    labelled: Dataset | None


def open_run(folder: Path) -> Outcome:
    """An image that was answered "unknown" is in `labelled`, with no boxes."""
    ledger, labelled = Ledger(folder), None
    if not ledger.path.is_file():
        raise PpalError(f"{folder} is no run of ppal: it has no {ledger.path.name}")
    with suppress(PpalError, OSError, KeyError, SyntaxError):  # the data has moved or changed
        named = _data_settings(folder / CONFIG_FILE)
        val_data = named.get("val_data")
        data = datasets.load(
            Path(named["data"]), val_data and Path(val_data), named.get("holdout"), named.get("ignore")
        )
        entries, pool = ledger.entries(), (data.drawn_from or data.train).images
        labelled = from_entries(pool.take(pool.named(list(entries))), list(entries.values()), data.train)
    return Outcome(folder, ledger.results(), labelled)


def _data_settings(config: Path) -> dict[str, Any]:
    """The plain values in `al = dict(...)`, as MMEngine writes that."""
    for statement in ast.parse(config.read_bytes()).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="al")], value=ast.Call(keywords=keywords)):
                return {str(one.arg): one.value.value for one in keywords if isinstance(one.value, ast.Constant)}
    return {}
