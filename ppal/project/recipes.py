"""A project's recipe: all that decides a model beside its labels."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ppal.datasets.identity import digest_of, file_digest
from ppal.learners.engine.checkpoints import read_checkpoint
from ppal.learners.engine.configs import custom_imports, flatten
from ppal.loop.experiment import FREE_KEYS

_TRAINING_SETTINGS = ("seed", "flip", "ignore_crowds", "precision", "min_epoch_steps", "warm_start", "addons")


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
