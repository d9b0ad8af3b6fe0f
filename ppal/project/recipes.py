"""A project's recipe: all that decides a model beside its labels."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ppal.datasets.identity import digest_of, file_digest
from ppal.learners import registry
from ppal.learners.engine.checkpoints import read_checkpoint
from ppal.learners.engine.configs import custom_imports, flatten, read_config, users_modules
from ppal.learners.protocol import MODEL_FILE
from ppal.loop.folder import CONFIG_FILE
from ppal.loop.settings import FREE_KEYS, Settings
from ppal.progress import Progress
from ppal.project.folder import CHECKPOINT_FILE, Project
from ppal.project.people import strategy_for_people

_TRAINING_SETTINGS = ("seed", "flip", "ignore_crowds", "precision", "min_epoch_steps", "warm_start", "addons")


def read_recipe(project: Project, options: Mapping[str, Any]) -> Config:
    config = registry.compose(project.description.task, read_config(str(project.folder / CONFIG_FILE)), None, options)
    if project.description.checkpoint_classes:
        config.load_from = str(project.folder / CHECKPOINT_FILE)
    return config


@users_modules()
def export_model(project: Project, out: Path, progress: Progress) -> list[Path]:
    """Write the last model, if there is one, with its config."""
    if not (finished := project.ledger.trainings()):
        return []
    config, model = read_recipe(project, {}), project.folder / f"round-{len(finished) - 1}" / MODEL_FILE
    family = registry.family_of(project.description.task, config)
    family.set_classes(config, finished[-1])
    family.export(config, model, finished[-1], out, progress)
    return [out / CONFIG_FILE, out / MODEL_FILE]


def recipe_of(project: Project, number: int) -> str:
    """A round's `recipe_print`. Where an earlier format recorded none, the model's own file has its config."""
    if (training := project.ledger.training(number)) and training.recipe:
        return training.recipe
    config = _config_in(project.folder / f"round-{number}" / MODEL_FILE)
    config["load_from"] = read_recipe(project, {}).get("load_from")
    settings, _ = strategy_for_people(Settings.parse("al", config.get("al", {})), project.description.task)
    return recipe_print(config, settings.addons, project.folder)


def recipe_print(config: Mapping[str, Any], addons: Mapping[str, Any], folder: Path) -> str:
    """Of all that decides a model beside its labels: the config less what serves the queries, and the user's files."""
    settings = {name: value for name, value in config.get("al", {}).items() if name in _TRAINING_SETTINGS}
    files = [folder / f"{name}.py" for name in custom_imports(Config(dict(config)))["imports"]]
    files += [Path(config["load_from"])] if config.get("load_from") else []
    values = flatten({**config, "al": settings | {"addons": dict(addons)}, "load_from": None})
    kept = {key: value for key, value in values.items() if not (FREE_KEYS.match(key) or key.endswith("num_classes"))}
    return f"{digest_of(repr([sorted(kept.items()), [file_digest(one) for one in files if one.is_file()]]).encode()):x}"


def _config_in(model: Path) -> dict[str, Any]:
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
