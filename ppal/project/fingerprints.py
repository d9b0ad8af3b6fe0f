"""Whether a project's last model is the one that its labels and its recipe would give."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

lazy from mmengine.config import Config

from ppal.datasets.identity import digest_of, file_digest
from ppal.project.holdout import HELD_OUT
from ppal.project.ledger import Standing, Training
from ppal.project.votes import Vote
lazy from ppal.learners.engine.checkpoints import read_checkpoint
lazy from ppal.learners.engine.configs import custom_imports, flatten
lazy from ppal.loop.experiment import FREE_KEYS

_TRAINING_SETTINGS = ("seed", "flip", "precision", "min_epoch_steps", "warm_start", "addons")


def label_prints(standings: Mapping[str, Standing]) -> dict[str, int]:
    """A fingerprint of each answer that is trained on, by its image's key."""
    answered = {key: one for key, one in standings.items() if one.state in ("labelled", "empty", "unknown")}
    return {key: label_print(one.vote) for key, one in answered.items() if one.vote and one.held_out != HELD_OUT}


def label_print(vote: Vote) -> int:
    return digest_of(repr([vote.entry, sorted(vote.classes or ())]).encode())


def unseen_changes(model: Training | None, present: Mapping[str, Standing], lost: Mapping[str, Standing]) -> int:
    """How many images have a label that `model` has not seen, or have lost one that it has.

    An image whose file is away counts for nothing: a passing outage must not replace a model with a worse one.
    """
    seen, now = model.labels if model else {}, label_prints(present)
    away = label_prints(lost)
    return sum(seen.get(key) != now.get(key, away.get(key)) for key in seen.keys() | now.keys())


def recipe_print(config: Mapping[str, Any], addons: Mapping[str, Any], folder: Path) -> str:
    """Of all that decides a model beside its labels: the config less what serves the queries, and the user's files."""
    settings = {name: value for name, value in config.get("al", {}).items() if name in _TRAINING_SETTINGS}
    files = [folder / f"{name}.py" for name in custom_imports(Config(dict(config)))["imports"]]
    files += [Path(config["load_from"])] if config.get("load_from") else []
    values = flatten({**config, "al": settings | {"addons": dict(addons)}, "load_from": None})
    kept = {key: value for key, value in values.items() if not (FREE_KEYS.match(key) or key.endswith("num_classes"))}
    return f"{digest_of(repr([sorted(kept.items()), [file_digest(one) for one in files if one.is_file()]]).encode()):x}"


def config_of(model: Path) -> dict[str, Any]:
    """The config that MMEngine wrote into a checkpoint, read as plain values."""

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Call(func=ast.Name(id="dict"), args=args, keywords=keywords):
                return (value(args[0]) if args else {}) | {one.arg: value(one.value) for one in keywords}
            case ast.Dict(keys=keys, values=values):
                return {value(key): value(one) for key, one in zip(keys, values, strict=True) if key}
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [value(item) for item in items]
        return ast.literal_eval(node)

    statements = ast.parse(read_checkpoint(model)["meta"]["cfg"]).body
    return {ast.unparse(one.targets[0]): value(one.value) for one in statements if isinstance(one, ast.Assign)}
