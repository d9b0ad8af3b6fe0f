"""`ppal project export`: the labels as COCO, and the model as a config and a checkpoint."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

from PIL import Image

from ppal.datasets import Dataset, write_coco
from ppal.datasets.decoding import changed_files
from ppal.datasets.images import is_plain
from ppal.errors import PpalError, some
from ppal.files import atomic_folder, write_bytes
from ppal.learners import tasks
from ppal.learners.engine.configs import config_text
from ppal.learners.protocol import MODEL_FILE
from ppal.progress import Progress
from ppal.project.batches import read_recipe
from ppal.project.fingerprints import unseen_changes
from ppal.project.folder import Project
from ppal.project.survey import Survey
lazy from ppal.learners.detection.export import export_detector


def export(project: Project, out: Path, progress: Progress | None = None) -> list[Path]:
    """Write to a new or empty folder, and return the files. The held-out labels are the `val` split."""
    out, ledger = out.expanduser().resolve(), project.ledger
    progress = progress or Progress()
    if out.exists() and any(out.iterdir()):
        raise PpalError(f"{out} is not empty; choose a new folder")
    if out.is_relative_to(project.root) and not out.is_relative_to(project.folder):
        raise PpalError(f"{out} is inside the image folder, where its copies of the images would join the pool")
    with project.lock():
        survey = Survey.take(project, progress)
        survey.report(progress)
        splits = dict(zip(("train", "val"), survey.labels(), strict=True))
        if not any(splits.values()):
            raise PpalError("the project has no labels yet")
        finished = ledger.trainings()
        with atomic_folder(out) as scratch:
            files = [_write_split(labels, split, scratch) for split, labels in splits.items() if labels]
            files += _write_model(project, finished, scratch, progress) if finished else []
        if finished and (waiting := unseen_changes(ledger.training(len(finished) - 1), survey.standings, survey.lost)):
            progress.note(f"The model has not seen the last {waiting:,} labels; see `ppal project train`.")
        if partial := sum(int(labels.unchecked_classes().any(1).sum()) for labels in splits.values()):
            progress.note(
                f"{partial:,} images were labelled before a class came, and list it in not_exhaustive_category_ids."
            )
    return [out / file.relative_to(scratch) for file in files]


def _write_model(project: Project, finished: list[tuple[str, ...]], out: Path, progress: Progress) -> list[Path]:
    task, model = project.description.task, project.folder / f"round-{len(finished) - 1}" / MODEL_FILE
    config = read_recipe(project, {})
    tasks.set_classes(task, config, finished[-1])
    if task == "detection":
        export_detector(config, model, finished[-1], out, progress)
    else:
        config.pop("load_from", None)
        write_bytes(out / "config.py", config_text(config).encode())
        shutil.copyfile(model, out / MODEL_FILE)
    return [out / "config.py", out / MODEL_FILE]


def _write_split(labels: Dataset, split: str, out: Path) -> Path:
    """The images are copied, so that the folder stands alone. Any from outside the image folder go in `earlier`.

    One that MMDetection would not see as ppal does, such as a HEIC or a 16-bit file, becomes a PNG.
    """
    images, names, taken = labels.images, [], set(labels.images.names)
    for row, (own, source) in enumerate(zip(images.names, images.paths, strict=True)):
        plain = is_plain(source)
        name = re.sub(r"^(\.\./)+", "earlier/", own) + ("" if plain else ".png")
        while name != own and name in taken:
            name = f"earlier/{name}"
        taken.add(name)
        names.append(name)
        (out / split / name).parent.mkdir(parents=True, exist_ok=True)
        if plain:
            shutil.copyfile(source, out / split / name)
        else:
            Image.fromarray(images.rgb(row)).save(out / split / name)
    if changed := changed_files(images):
        raise PpalError(f"{some(changed, 3)} changed during the export; run the same command again")
    labels = replace(labels, images=replace(images, names=names, paths=[str(out / split / name) for name in names]))
    write_coco(labels, file := out / f"annotations/instances_{split}.json")
    return file
