"""`ppal.Project`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from ppal import project as core
from ppal.api.arguments import checked
from ppal.api.options import as_options
from ppal.defaults import MIN_SCORE
from ppal.errors import PpalError
from ppal.labeling import Batch
from ppal.progress import Progress
from ppal.project.answers import Intake
from ppal.project.classes import change_classes
from ppal.project.history import label_history
from ppal.project.review import review
lazy from ppal.project import batches, creation
lazy from ppal.project.export import export

type PathLike = str | Path
type Classes = str | Path | list[str] | tuple[str, ...]
type Count = Annotated[int, Field(ge=1)]

TOKEN_VARIABLE = "LABEL_STUDIO_API_KEY"


@dataclass(frozen=True, repr=False)
class BatchFolder:
    """A batch that is ready for annotators. It can be used as the path of its folder."""

    folder: Path
    batch: Batch

    @property
    def images(self) -> list[str]:
        """The images' paths within the image folder, in the order picked."""
        return list(self.batch.images.names)

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"<{self.folder.name}: {len(self.images):,} images>"


class Project:
    """A folder of raw images that people label, batch after batch. Each method is a `ppal project` command.

    Args:
        folder: A project's folder, which `Project.create` or `ppal project init` has made.
        progress: Receives notes and the progress of long jobs. By default nothing is shown.

    Example:
        >>> from pathlib import Path
        >>> import ppal
        >>> from ppal.datasets.digits import write_digit_scenes
        >>> write_digit_scenes(Path("digits"), train=12, val=1)
        >>> project = ppal.Project.create(
        ...     "work", images="digits/train", classes=list("0123456789"), config="ppal::quick/demo.py"
        ... )
        >>> project.next(budget=4)
        <batch-001: 4 images>
        >>> project.status()["images"]["pending"]
        4
    """

    @checked
    def __init__(self, folder: PathLike, progress: Progress | None = None) -> None:
        self.folder = core.Project.open(Path(folder)).folder
        self._progress = progress or Progress()

    def __repr__(self) -> str:
        return f"Project({str(self.folder)!r})"

    @property
    def _core(self) -> core.Project:
        """Opened anew each time, since other commands may have changed the folder."""
        return core.Project.open(self.folder)

    @property
    def task(self) -> str:
        """`detection` or `classification`."""
        return self._core.description.task

    @classmethod
    @checked
    def create(
        cls,
        folder: PathLike,
        images: PathLike,
        classes: Classes | None = None,
        *,
        task: str | None = None,
        config: PathLike | None = None,
        detector: PathLike | None = None,
        checkpoint: PathLike | None = None,
        model: str | None = None,
        frozen: bool = False,
        labelled: PathLike | None = None,
        val_data: PathLike | None = None,
        holdout: float | None = None,
        strategy: str | None = None,
        initial_strategy: str | None = None,
        flip: bool | None = None,
        seed: int | None = None,
        options: dict[str, Any] | None = None,
        progress: Progress | None = None,
    ) -> Project:
        """Make a project for a folder of images. Everything is checked before anything is written.

        Args:
            folder: Where the project's files go: a new or empty folder.
            images: The folder of raw images, at any depth. It is only read.
            classes: A list of names, `"cat,dog"`, or a .txt file with a name on each line. The checkpoint's and the
                labelled data's classes are added.
            task: `detection` or `classification`. By default that of the labelled data or the model, or detection.
            config: The training recipe, an MMEngine config. By default a quick one.
            detector: An MMDetection config, or a name such as `atss`.
            checkpoint: A trained model to start from. It picks and pre-annotates the first batch.
            model: For classification: a timm model's name.
            frozen: For classification: train only a head, on cached embeddings.
            labelled: Data that is labelled already, in any format that ppal reads.
            val_data: A validation set, fixed for the project's life. By default `labelled`'s own, if it has one.
            holdout: The share of the labels that models are scored on and not trained on, in place of a validation
                set. By default 0.2 where there is none.
            strategy: How to pick with a model; see `ppal strategies`. By default `auto`.
            initial_strategy: How to pick while there is no model. By default `random`.
            flip: Whether training mirrors images.
            seed: The seed of training and of random picks.
            options: Overrides of the config by dotted key, such as `{"train_cfg.max_epochs": 6}`.
            progress: Receives notes and the progress of long jobs.
        """
        options = as_options(options, strategy=strategy, initial_strategy=initial_strategy, flip=flip, seed=seed)
        options |= ({"model.backbone": model} if model else {}) | ({"model.frozen": True} if frozen else {})
        made = creation.create(
            Path(folder),
            Path(images),
            classes=_classes(classes),
            task=task,
            config=_text(config),
            detector=_text(detector),
            checkpoint=_path(checkpoint),
            labelled=_path(labelled),
            val_data=_path(val_data),
            holdout=holdout,
            options=options,
            progress=progress,
        )
        return cls(made.folder, progress)

    @checked
    def next(
        self,
        budget: int | str | None = None,
        *,
        predictions: PathLike | None = None,
        index: PathLike | None = None,
        add_classes: Classes | None = None,
        strategy: str | None = None,
        initial_strategy: str | None = None,
        min_score: Annotated[float, Field(ge=0, le=1)] = MIN_SCORE,
        processes: Count | None = None,
    ) -> BatchFolder | None:
        """Train if new labels have come, then pick a batch and write it out for Label Studio and CVAT.

        Args:
            budget: The size of the batch: `100` images, `"2%"` of all images or `"500boxes"`. By default the
                config's `al.budget`.
            predictions: Another model's predictions, which then pick and pre-annotate, and nothing is trained: COCO
                results, a folder of YOLO files with scores, or ppal's shards.
            index: A COCO file that explains the ids in `predictions`.
            add_classes: New classes, from this batch on, in any form that `create` takes.
            strategy: The strategy for this batch only.
            initial_strategy: How to pick this batch if there is no model.
            min_score: The least score of a pre-annotation.
            processes: How many processes to run. By default one for each GPU.

        Returns:
            The batch; or None if the model has reached the config's `al.target`.
        """
        made = batches.launch_next(
            self.folder,
            processes,
            self._progress,
            budget="" if budget is None else budget,
            options=as_options(None, strategy=strategy, initial_strategy=initial_strategy),
            add_classes=_classes(add_classes),
            min_score=min_score,
            predictions=_path(predictions),
            index=_path(index),
        )
        return BatchFolder(*made) if made else None

    @checked
    def train(self, *, everything: bool = False, processes: Count | None = None) -> None:
        """Train on the labels that have come, and pick nothing. `status` has the scores.

        Args:
            everything: Train on the held-out labels too, for a last model. That one gets no score.
            processes: How many processes to run. By default one for each GPU.
        """
        batches.launch_next(self.folder, processes, self._progress, budget=None, everything=everything)

    @checked
    def import_answers(
        self, path: PathLike, *, reviewed: bool = False, replace: bool | None = None, dry_run: bool = False
    ) -> Intake:
        """Take in labels, all of them or none. Those that were imported before change nothing.

        This works while `next` or `train` runs. The next training takes the new labels.

        Args:
            path: Label Studio's or CVAT's export, or labels in any other format that ppal reads; a zip will do. They
                may be for a batch, for the pool's images, or for images elsewhere, which must then stay there. An
                image is known by its content; one that is not included, by its name.
            reviewed: Every image was looked at. So pre-annotations that return untouched are labels too, and an image
                with no YOLO label file is empty.
            dry_run: Only tell what the import would do.
            replace: True lets these answers replace all others. False keeps each label that is in doubt.

        Returns:
            Its `tally` counts the images by what became of them; it also has `new_classes` and `notes`.
        """
        return core.import_file(self._core, Path(path), reviewed, replace, dry_run, self._progress)

    @checked
    def push(
        self, url: str | None = None, *, project_id: int | None = None, token: str | None = None
    ) -> tuple[str, list[str]]:
        """Send the waiting batches to a Label Studio server.

        Args:
            url: The server. By default the last one pushed to.
            project_id: A project on that server. By default the one that the first push made.
            token: An access token. By default that in the environment variable `LABEL_STUDIO_API_KEY`.

        Returns:
            The address of Label Studio's project, and the names of the batches.
        """
        return core.push(self._core, url, _token(token), project_id)

    @checked
    def pull(
        self,
        url: str | None = None,
        *,
        project_id: int | None = None,
        token: str | None = None,
        reviewed: bool = False,
        replace: bool | None = None,
    ) -> Intake:
        """Take in the labels that are on a Label Studio server.

        Args:
            url: The server. By default the last one pushed to.
            project_id: A project on that server. By default the one that the first push made.
            token: An access token. By default that in the environment variable `LABEL_STUDIO_API_KEY`.
            reviewed: As in `import_answers`.
            replace: As in `import_answers`.
        """
        return core.pull(self._core, url, _token(token), project_id, reviewed, replace)

    def status(self) -> dict[str, Any]:
        """The images in each state, each round's scores, and whether more labelling still pays, as plain values."""
        return core.status(self._core, self._progress)

    @checked
    def export(self, path: PathLike, format: str = "coco") -> list[Path]:
        """Write the labelled images with their labels, and the last model for stock MMDetection.

        Args:
            path: A new or empty folder. The held-out labels become its `val` split.
            format: `coco`, `yolo` or `voc`. COCO tells who gave each label, and when.

        Returns:
            The main files that were written.
        """
        return export(self._core, Path(path), self._progress, format)

    @checked
    def classes(self, rename: dict[str, str] | None = None, drop: str | list[str] | None = None) -> list[str]:
        """Return the project's classes, after renaming, merging or dropping some. `undo` takes a change back.

        Answers may still arrive under the old names. The next `next` or `train` trains again.

        Args:
            rename: The new name for each old one. Renaming onto another class merges the two.
            drop: Classes whose boxes are no longer used. In classification, their images become unknown.
        """
        if rename or drop:
            images = change_classes(self._core, rename or {}, _listed(drop))
            self._progress.note(f"The answers of {images:,} images follow. `ppal project undo` takes this back.")
        return list(self._core.ledger.classes())

    @checked
    def review(
        self,
        images: PathLike | list[str] | list[PathLike] | None = None,
        *,
        class_name: str | None = None,
        batch: PathLike | BatchFolder | None = None,
        disputed: bool = False,
    ) -> BatchFolder:
        """Make a batch of labelled images, with their labels as the pre-annotations. They must meet every condition.

        They keep their labels and their split meanwhile. A reviewer's answer replaces the label, whoever gave that,
        and settles a dispute. An image that returns untouched stays as it is.

        Args:
            images: Their names within the image folder, or their paths. By default all.
            class_name: Only the images that have this class.
            batch: Only the images of this batch, such as `batch-002`.
            disputed: Only the images on which annotators disagree. Each shows its newest answer.
        """
        named = None if batch is None else os.fspath(batch)
        return BatchFolder(*review(self._core, _listed(images), class_name, named, disputed, self._progress))

    @checked
    def labels(self, images: PathLike | list[str] | list[PathLike] | None = None) -> dict[str, Any]:
        """Tell who gave each label, when, and how.

        Args:
            images: Their names within the image folder, or their paths. By default all that have an answer.

        Returns:
            For each image: its `state`, whether it is `held_out`, its `label`, and its `history` of changes with the
            `answers` that stood after each. A label or an answer has `by`, `time`, `state`, the number of boxes of its
            `classes`, and its `origin`: `drawn`, `accepted pre-annotation`, `labelled data` or `not recorded`.
        """
        return label_history(self._core, _listed(images), self._progress)

    @checked
    def release(self, batch: PathLike | BatchFolder) -> int:
        """Put a batch's unanswered and skipped images back in the pool, and return their number.

        Args:
            batch: Its name, such as `batch-002`, or its folder.
        """
        return core.release(self._core, os.fspath(batch))

    def undo(self) -> tuple[str, int]:
        """Take back the last import, settlement or change of classes. Returns what it was, and its number of images."""
        return core.undo(self._core)

    @checked
    def settle(self, keep: str, images: str | list[str] | None = None) -> int:
        """Choose whose answer counts where annotators disagree, and return the number of images settled.

        Args:
            keep: An annotator as `status` names them, or the end of that name, such as `user 3`.
            images: The images' paths within the image folder. By default all that are disputed.
        """
        return core.settle(self._core, keep, _listed(images))

    @checked
    def relink(self, images: PathLike | None = None, labelled: PathLike | None = None) -> None:
        """Say where the images have moved to.

        Args:
            images: The image folder's new place.
            labelled: The new place of the labelled data's images.
        """
        self._core.relink(_path(images), _path(labelled), self._progress)


def _path(value: PathLike | None) -> Path | None:
    return None if value is None else Path(value)


def _text(value: PathLike | None) -> str | None:
    return None if value is None else str(value)


def _classes(value: Classes | None) -> str | Sequence[str] | None:
    return str(value) if isinstance(value, Path) else value


def _listed(value: PathLike | Sequence[PathLike] | None) -> list[str]:
    return [str(value)] if isinstance(value, str | Path) else [str(one) for one in value or ()]


def _token(given: str | None) -> str:
    if not (token := (given or os.environ.get(TOKEN_VARIABLE, "")).strip()):
        raise PpalError(f"set {TOKEN_VARIABLE} to an access token, from Account & Settings in Label Studio")
    return token
