"""`ppal project export`: the labels in one format, and the model as a config and a checkpoint."""

import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from mmengine.config import Config
from PIL import Image

from ppal.datasets import IGNORE_MARK, Dataset, write_coco
from ppal.datasets.decoding import changed_files
from ppal.datasets.images import is_plain
from ppal.datasets.writers import WRITERS, Writer
from ppal.errors import PpalError, some, unknown
from ppal.files import atomic_folder, write_bytes
from ppal.learners.engine.configs import config_text, nodes
from ppal.progress import Progress
from ppal.project.fingerprints import unseen_changes
from ppal.project.folder import Project
from ppal.project.history import provenance
from ppal.project.recipes import export_model
from ppal.project.survey import Survey

_MODELS_LABELS = "mmdetection"  # beside other formats, the folder of the COCO files that the model's config reads


def export(project: Project, out: Path, progress: Progress | None = None, label_format: str = "coco") -> list[Path]:
    """Write to a new or empty folder, and return the files. The held-out labels are the `val` split."""
    out, ledger = out.expanduser().resolve(), project.ledger
    progress = progress or Progress()
    if not (writer := WRITERS.get(label_format := label_format.lower())):
        raise unknown("format", label_format, WRITERS)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise PpalError(f"{out} is not empty; choose a new folder")
    if out.is_relative_to(project.root) and not out.is_relative_to(project.folder):
        raise PpalError(f"{out} is inside the image folder, where its copies of the images would join the pool")
    with project.lock():
        survey = Survey.take(project, progress)
        survey.report(progress)
        own = {split: labels for split, labels in zip(("train", "val"), survey.labels(), strict=True) if labels}
        if not own:
            raise PpalError("the project has no labels yet")
        finished = ledger.trainings()
        with atomic_folder(out) as scratch:
            splits = _copy_images(own, writer, scratch)
            files = writer.write(splits, scratch)
            if label_format == "coco":
                for labels, file in zip(own.values(), files, strict=True):
                    _add_provenance(file, labels, survey)
            files += export_model(project, scratch, progress)
            if label_format != "coco" and project.description.task == "detection" and (scratch / "config.py").exists():
                _point_at_copies(splits, writer, scratch)
        if finished and (waiting := unseen_changes(ledger.training(len(finished) - 1), survey.standings, survey.lost)):
            progress.note(f"The model has not seen the last {waiting:,} labels; see `ppal project train`.")
        if finished and ledger.current_names(finished[-1]) != list(finished[-1]):
            progress.note("The model still has the classes' former names, until `ppal project train`.")
    partial = sum(int(labels.unchecked_classes().any(1).sum()) for labels in splits.values())
    if partial and label_format == "coco":
        progress.note(
            f"{partial:,} images were labelled before a class came, and list it in not_exhaustive_category_ids."
        )
    for loss in writer.losses(splits):
        progress.note(loss)
    return [out / file.relative_to(scratch) for file in files]


def _copy_images(splits: Mapping[str, Dataset], writer: Writer, out: Path) -> dict[str, Dataset]:
    """The sets with their copies, by which the folder stands alone. Any from outside the image folder go in `earlier`.

    One that MMDetection would not see as ppal does, such as a HEIC or a 16-bit file, becomes a PNG.
    """
    wanted, taken = [], {name for labels in splits.values() for name in labels.images.names}
    for labels in splits.values():
        for own, source in zip(labels.images.names, labels.images.paths, strict=True):
            plain = is_plain(source)
            name = re.sub(r"^(\.\./)+", "earlier/", own) + ("" if plain else ".png")
            while name != own and name in taken:
                name = f"earlier/{name}"
            taken.add(name)
            wanted.append((name, plain))
    given = zip(writer.file_names([name for name, _ in wanted]), (plain for _, plain in wanted), strict=True)
    copied = {}
    for split, labels in splits.items():
        images, names, paths = labels.images, [], []
        for row, source in enumerate(images.paths):
            name, plain = next(given)
            (copy := out / writer.image_folder(split) / name).parent.mkdir(parents=True, exist_ok=True)
            if plain:
                shutil.copyfile(source, copy)
            else:
                Image.fromarray(images.rgb(row)).save(copy)
            names.append(name)
            paths.append(str(copy))
        if changed := changed_files(images):
            raise PpalError(f"{some(changed, 3)} changed during the export; run the same command again")
        copied[split] = replace(labels, images=replace(images, names=names, paths=paths))
    return copied


def _add_provenance(file: Path, labels: Dataset, survey: Survey) -> None:
    """Each image of the COCO file gains `labelled`: by whom, at what time, and how."""
    content, votes = json.loads(file.read_bytes()), {one.name: one.vote for one in survey.standings.values()}
    for image, name in zip(content["images"], labels.images.names, strict=True):
        if vote := votes.get(name):
            image["labelled"] = provenance(vote)
    write_bytes(file, json.dumps(content).encode())


def _point_at_copies(splits: Mapping[str, Dataset], writer: Writer, out: Path) -> None:
    """The model's config reads COCO. Its files lie in a folder that ppal's readers leave out."""
    write_bytes(out / _MODELS_LABELS / IGNORE_MARK, b"")
    for split, labels in splits.items():
        write_coco(labels, out / _MODELS_LABELS / f"instances_{split}.json")
    config, evaluated = (
        Config.fromfile(out / "config.py", import_custom_modules=False),
        "val" if "val" in splits else "train",
    )
    for stage, split in (("train", "train"), ("val", evaluated), ("test", evaluated)):
        for node in [*nodes(config.get(f"{stage}_dataloader")), *nodes(config.get(f"{stage}_evaluator"))]:
            if "ann_file" in node:
                node["ann_file"] = f"{_MODELS_LABELS}/instances_{split}.json"
            if "data_prefix" in node:
                node["data_prefix"] = {"img": f"{writer.image_folder(split)}/"}
    write_bytes(out / "config.py", config_text(config).encode())
