"""`ppal project init`: everything is checked before the folder is made."""

import os
import shutil
import uuid
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from ppal.datasets import IGNORE_MARK
from ppal.defaults import HOLDOUT
from ppal.errors import PpalError, unknown
from ppal.files import atomic, write_bytes
from ppal.learners import ranks, registry
from ppal.learners.engine.configs import config_text, custom_imports, locate, read_config, type_name, users_modules
from ppal.loop.first_batch import check_initial
from ppal.loop.folder import CONFIG_FILE
from ppal.loop.label_json import no_labels
from ppal.loop.ledger import LEDGER_FILE, RESULTS_FILE
from ppal.loop.open_set import only_classes
from ppal.loop.session import Session
from ppal.loop.settings import settings_for
from ppal.loop.state import State
from ppal.progress import Progress
from ppal.project.fingerprints import label_prints
from ppal.project.folder import CHECKPOINT_FILE, MEMO_FILE, PROJECT_FILE, Description, Project
from ppal.project.inputs import checkpoint_classes, earlier_labels, parse_classes, require_common_classes, sample_for
from ppal.project.labelled import add_labelled
from ppal.project.ledger import Training
from ppal.project.people import strategy_for_people
from ppal.project.survey import report_unreadable, scan_images

_TASKS = ("detection", "classification")
_UNFINISHED = ".initialising"


@users_modules()
def create(
    folder: Path,
    images: Path,
    *,
    classes: str | Sequence[str] | None = None,
    task: str | None = None,
    config: str | None = None,
    detector: str | None = None,
    checkpoint: Path | None = None,
    labelled: Path | None = None,
    val_data: Path | None = None,
    holdout: float | None = None,
    options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> Project:
    """Make a project in a new or empty folder. The classes come from `classes`, the checkpoint and the labels.

    Models are scored on `val_data`, or else on the labelled data's own evaluation splits, or else on a fifth of the
    labels. A `holdout` share overrides the data's own splits.
    """
    folder, root = folder.expanduser().resolve(), images.expanduser().resolve()
    options, progress = options or {}, progress or Progress()
    _require_free(folder)
    if holdout is not None and not 0 <= holdout < 1:
        raise PpalError(f"--holdout is the share of the labels to hold out, from 0 to below 1, not {holdout}")
    scan = scan_images(root, folder, None, progress)
    if not scan.images:
        raise PpalError(f"{images} holds no readable images")
    own = read_config(config) if config else Config()
    labels, own_val = earlier_labels(labelled, root, progress) if labelled else (None, None)
    classifies = type_name(own.get("model", {})) == "TimmClassifier" or {"model.backbone", "model.frozen"} & {*options}
    task = task or (labels.task if labels else registry.task_of(own, detector) or _TASKS[bool(classifies)])
    if task not in _TASKS:
        raise (
            PpalError("projects are not for segmentation") if task == "segmentation" else unknown("task", task, _TASKS)
        )

    cfg, given = registry.compose(task, own, detector, options), parse_classes(classes)
    settings, strategy = strategy_for_people(settings_for("project", cfg, options, progress), task)
    check_initial(settings)
    checkpoint, val_data = checkpoint or settings.checkpoint, val_data or settings.val_data
    holdout = settings.holdout if holdout is None else holdout
    if val_data and holdout:
        raise PpalError("give either val_data or holdout, not both")
    sets = []  # each with its path, and which of its images are for validation
    if labels and labelled and own_val is not None:
        sets.append((labels, labelled, own_val & (holdout is None and not val_data)))
    if val_data:
        val, marked = earlier_labels(val_data, root, progress)
        val = val.take(np.flatnonzero(marked)) if marked.any() else val
        sets.append((val, val_data, np.ones(len(val), bool)))
    for one, path, _ in sets:
        if one.task != task:
            raise PpalError(f"{path} is for {one.task}, and the project for {task}")
    if holdout is None:
        holdout = 0 if any(marked.any() for *_, marked in sets) else HOLDOUT

    trained = checkpoint_classes(task, cfg, checkpoint, given) if checkpoint else ()
    names = tuple(dict.fromkeys([*trained, *given, *(name for one, *_ in sets for name in one.classes)]))
    if not names:
        raise PpalError("name the classes with --classes, or give a --checkpoint or --labelled data that has them")
    if labels and trained:
        require_common_classes(labels, (*trained, *given))
    registry.family_of(task, cfg).set_classes(cfg, trained or names)
    sample = sample_for(only_classes(labels or no_labels(names, task), trained or names), scan.images)
    facts = {"id": uuid.uuid4().hex, "task": task, "holdout": holdout, "checkpoint_classes": list(trained) or None}
    place = {
        "images": str(root),
        "images_from_project": os.path.relpath(root, folder),
        "landmark": scan.images.names[0],
    }
    project = Project(folder, Description.parse(PROJECT_FILE, facts | place))
    with ranks.join() as team:
        settings = settings.model_copy(update={"checkpoint": checkpoint})
        state = State.of(scan.images.take(np.arange(0)), no_labels(names, task), [])
        Session.checked(cfg, settings, strategy, sample, project.ledger, lambda _: state, team, progress)

    report_unreadable(scan, progress)
    progress.note(f"{len(scan.images):,} images are in {images}.")
    write_bytes(folder / _UNFINISHED, b"")
    project.ledger.path.unlink(missing_ok=True)  # from an earlier try that was killed
    project.ledger.record_setup({"classes": names})
    scan.files.settle(elsewhere=folder / MEMO_FILE)
    for one, path, marked in reversed(sets):  # the validation set first, so that nothing is held out in its place
        add_labelled(project, one, path, None if checkpoint else holdout, marked.tolist(), progress)
    if checkpoint:
        project.ledger.begin_training(-1, Training(trained, None, label_prints(project.ledger.standings())))
    _keep_recipe(folder, cfg, [name for name in (config, detector) if name], checkpoint)
    if folder.is_relative_to(root):
        write_bytes(folder / IGNORE_MARK, b"")  # its pictures are no raw images
    project.update()
    (folder / _UNFINISHED).unlink()
    return project


def _require_free(folder: Path) -> None:
    if (folder / PROJECT_FILE).exists():
        raise PpalError(f"{folder} is a project already")
    names = CONFIG_FILE, CHECKPOINT_FILE, LEDGER_FILE, RESULTS_FILE, "batches", "round-0"
    taken = [name for name in names if (folder / name).exists()]
    if taken and not (folder / _UNFINISHED).exists():
        raise PpalError(f"{folder} holds {taken[0]}, which a project would overwrite; choose another folder")


def _keep_recipe(folder: Path, cfg: Config, sources: list[str], checkpoint: Path | None) -> None:
    """Copy in all that training needs: the config, the user's modules that lie beside it, and the checkpoint."""
    for name in ("checkpoint", "val_data", "holdout"):  # the project holds these now
        cfg.al.pop(name, None)
    write_bytes(folder / CONFIG_FILE, config_text(cfg).encode())
    files = {folder / CHECKPOINT_FILE: checkpoint.expanduser()} if checkpoint else {}
    homes = {Path.cwd(), *(locate(source).resolve().parent for source in sources)} - {folder}
    for name in custom_imports(cfg)["imports"]:
        file = Path(import_module(name).__file__ or "").resolve()
        if file.parent in homes and not (folder / file.name).exists():
            files[folder / file.name] = file
    for target, source in files.items():
        with atomic(target) as scratch:
            shutil.copyfile(source, scratch)
