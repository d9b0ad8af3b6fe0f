"""`ppal project init`: everything is checked before the folder is made."""

import shutil
import uuid
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from ppal.datasets import IGNORE_MARK, Dataset
from ppal.defaults import HOLDOUT
from ppal.errors import PpalError, some, unknown
from ppal.files import atomic, write_bytes
from ppal.learners import ranks, tasks
from ppal.learners.engine.configs import config_text, custom_imports, locate, read_config, type_name
from ppal.loop.checks import create_learners
from ppal.loop.first_batch import check_initial
from ppal.loop.folder import CONFIG_FILE
from ppal.loop.label_json import no_labels, to_entries
from ppal.loop.ledger import LEDGER_FILE, RESULTS_FILE
from ppal.loop.open_set import only_classes
from ppal.loop.settings import Settings
from ppal.progress import Progress
from ppal.project.fingerprints import label_prints
from ppal.project.folder import CHECKPOINT_FILE, MEMO_FILE, PROJECT_FILE, Description, Project, outermost
from ppal.project.inputs import checkpoint_classes, earlier_labels, parse_classes, require_common_classes, sample_for
from ppal.project.ledger import Training
from ppal.project.looks import looks_of
from ppal.project.picking import strategy_for_people
from ppal.project.survey import report_unreadable, scan_images
from ppal.project.votes import Vote

_TASKS = ("detection", "classification")
_UNFINISHED = ".initialising"


def create(
    folder: Path,
    images: Path,
    *,
    classes: str | None = None,
    task: str | None = None,
    config: str | None = None,
    detector: str | None = None,
    checkpoint: Path | None = None,
    labelled: Path | None = None,
    holdout: float = HOLDOUT,
    options: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> Project:
    """Make a project in a new or empty folder. The classes come from `classes`, the checkpoint and the labels."""
    folder, root = folder.expanduser().resolve(), images.expanduser().resolve()
    options, progress = options or {}, progress or Progress()
    _require_free(folder)
    if not 0 <= holdout < 1:
        raise PpalError(f"--holdout is the share of the labels to hold out, from 0 to below 1, not {holdout}")
    scan = scan_images(root, folder, None, progress)
    if not scan.images:
        raise PpalError(f"{images} holds no readable images")
    own = read_config(config) if config else Config()
    labels = earlier_labels(labelled, root, progress) if labelled else None
    classifies = type_name(own.get("model", {})) == "TimmClassifier" or {"model.backbone", "model.frozen"} & {*options}
    task = task or (labels.task if labels else _TASKS[bool(classifies)])
    if task not in _TASKS:
        raise unknown("task", task, _TASKS)
    if labels and labels.task != task:
        raise PpalError(f"{labelled} is for {labels.task}, and the project for {task}")

    cfg, given = tasks.compose(task, own, detector, options), parse_classes(classes)
    settings, strategy = strategy_for_people(Settings.parse("al", cfg.get("al", {})), task)
    check_initial(settings)
    checkpoint = checkpoint or settings.checkpoint
    trained = checkpoint_classes(task, cfg, checkpoint, given) if checkpoint else ()
    names = tuple(dict.fromkeys([*trained, *given, *(labels.classes if labels else ())]))
    if not names:
        raise PpalError("name the classes with --classes, or give a --checkpoint or --labelled data that has them")
    if labels and trained:
        require_common_classes(labels, (*trained, *given))
    tasks.set_classes(task, cfg, trained or names)
    sample = sample_for(only_classes(labels or no_labels(names, task), trained or names), scan.images)
    with ranks.join() as team:
        learner, _ = create_learners(cfg, {}, settings, strategy, sample, team, progress)
    if checkpoint:
        learner.load(checkpoint)

    report_unreadable(scan, progress)
    progress.note(f"{len(scan.images):,} images are in {images}.")
    facts = {"id": uuid.uuid4().hex, "task": task, "holdout": holdout, "checkpoint_classes": list(trained) or None}
    project = Project(folder, Description(images="", images_from_project="", landmark="", **facts))  # type: ignore[arg-type]
    write_bytes(folder / _UNFINISHED, b"")
    project.ledger.path.unlink(missing_ok=True)  # from an earlier try that was killed
    project.ledger.record_setup({"classes": names})
    scan.files.settle(elsewhere=folder / MEMO_FILE)
    if labels and labelled:
        _keep_labels(project, labels, None if checkpoint else holdout, progress)
        places = [project.place_of(one, root) for one in _folders_of(labels, labelled, root, folder)]
        project.description = project.description.model_copy(update={"labelled": places})
    if checkpoint:
        project.ledger.begin_training(-1, Training(trained, None, label_prints(project.ledger.standings())))
    _keep_recipe(folder, cfg, [name for name in (config, detector) if name], checkpoint)
    if folder.is_relative_to(root):
        write_bytes(folder / IGNORE_MARK, b"")  # its pictures are no raw images
    project.link(root, scan.images.names[0])
    (folder / _UNFINISHED).unlink()
    return project


def _keep_labels(project: Project, labels: Dataset, holdout: float | None, progress: Progress) -> None:
    """Each file speaks for itself, so copies of an image whose labels disagree are disputed."""
    looks = looks_of(labels.images, progress)
    if broken := [name for name, look in zip(labels.images.names, looks, strict=True) if not look]:
        progress.note(f"Passed over with their labels, since they cannot be decoded: {some(broken)}")
        labels, looks = labels.take(np.flatnonzero([bool(look) for look in looks])), [look for look in looks if look]
    classes = list(labels.classes) if labels.task == "detection" else None
    entries = to_entries(labels).items()
    votes = [Vote("labelled", entry, classes, {"tool": ["labelled"], "file": [name]}) for name, entry in entries]
    project.ledger.record_given(labels.images, votes, looks, holdout, [False] * len(votes))


def _folders_of(labels: Dataset, given: Path, root: Path, own: Path) -> list[Path]:
    """Where to look for the labelled images outside `root`: the data set's whole folder, unless it holds the others."""
    top = given.expanduser().resolve()
    top = top if top.is_dir() else top.parent
    apart = not (root.is_relative_to(top) or own.is_relative_to(top) or top == Path.home())
    pairs = zip(labels.images.names, labels.images.paths, strict=True)
    folders = {Path(path).parent for name, path in pairs if name.startswith("../")}
    return outermost(top if apart and folder.is_relative_to(top) else folder for folder in folders)


def _require_free(folder: Path) -> None:
    if (folder / PROJECT_FILE).exists():
        raise PpalError(f"{folder} is a project already")
    names = CONFIG_FILE, CHECKPOINT_FILE, LEDGER_FILE, RESULTS_FILE, "batches", "round-0"
    taken = [name for name in names if (folder / name).exists()]
    if taken and not (folder / _UNFINISHED).exists():
        raise PpalError(f"{folder} holds {taken[0]}, which a project would overwrite; choose another folder")


def _keep_recipe(folder: Path, cfg: Config, sources: list[str], checkpoint: Path | None) -> None:
    """Copy in all that training needs: the config, the user's modules that lie beside it, and the checkpoint."""
    cfg.get("al", {}).pop("checkpoint", None)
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
