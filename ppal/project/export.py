"""`ppal project export`: the labels as COCO, and the model as a config and a checkpoint."""

import shutil
from dataclasses import replace
from pathlib import Path

from ppal.datasets import Dataset, write_coco
from ppal.errors import PpalError
from ppal.files import atomic, write_bytes
from ppal.learners import tasks
from ppal.learners.protocol import MODEL_FILE
from ppal.progress import Progress
from ppal.project.batches import read_recipe
from ppal.project.folder import Project
from ppal.project.survey import Survey
lazy from ppal.learners.detection.export import export_detector


def export(project: Project, out: Path, progress: Progress | None = None) -> list[Path]:
    """Write to a new or empty folder, and return the files. The held-out labels are the `val` split."""
    out, ledger, task = out.expanduser().resolve(), project.ledger, project.description.task
    progress = progress or Progress()
    if out.exists() and any(out.iterdir()):
        raise PpalError(f"{out} is not empty; choose a new folder")
    if out.is_relative_to(project.root) and not out.is_relative_to(project.folder):
        raise PpalError(f"{out} is inside the image folder, where its copies of the images would join the pool")
    with project.lock():
        survey = Survey.take(ledger, project.root, remember=False)
        survey.report(progress)
        splits = dict(zip(("train", "val"), survey.labels(ledger, task), strict=True))
        if not any(splits.values()):
            raise PpalError("the project has no labels yet")
        files = [_write_split(labels, split, out) for split, labels in splits.items() if labels]
        if finished := ledger.trainings():
            config, model = read_recipe(project, {}), project.folder / f"round-{len(finished) - 1}" / MODEL_FILE
            tasks.set_classes(task, config, finished[-1])
            files += [out / "config.py", out / MODEL_FILE]
            if task == "detection":
                export_detector(config, model, finished[-1], out, progress)
            else:
                config.pop("load_from", None)
                write_bytes(files[-2], config.pretty_text.encode())
                write_bytes(files[-1], model.read_bytes())
            if waiting := ledger.untrained(len(finished)):
                progress.note(f"The model has not seen the last {waiting:,} labels; see `ppal project train`.")
    return files


def _write_split(labels: Dataset, split: str, out: Path) -> Path:
    """The images are copied, so that the folder stands alone. Any from outside the image folder go in `earlier`."""
    names = [name.replace("../", "earlier/") if name.startswith("../") else name for name in labels.images.names]
    for name, source in zip(names, labels.images.paths, strict=True):
        with atomic(out / split / name) as scratch:
            shutil.copyfile(source, scratch)
    labels = replace(labels, images=replace(labels.images, names=names, paths=[str(out / split / n) for n in names]))
    write_coco(labels, file := out / f"annotations/instances_{split}.json")
    return file
