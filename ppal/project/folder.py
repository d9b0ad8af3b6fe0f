"""A project's folder. Nothing in it depends on where it lies."""

import json
import os
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from ppal import datasets
from ppal.datasets.dataset import base_name
from ppal.datasets.identity import Memo
from ppal.errors import PpalError, explained, unknown
from ppal.files import write_bytes
from ppal.labeling import Batch, read_manifest
from ppal.loop.folder import locked
from ppal.progress import Progress
from ppal.project.ledger import ProjectLedger
from ppal.sections import Section
lazy from ppal.project.migration import ReleasedLedger

FORMAT_VERSION = 2
PROJECT_FILE = "project.json"
CHECKPOINT_FILE = "start.pth"
MEMO_FILE = "files.safetensors"
_MANY = 4


class Place(Section):
    """A folder of labelled data outside the image folder, and the ways to it from there and from the project."""

    path: str
    from_images: str
    from_project: str


class Description(Section):
    """`project.json`."""

    version: int = FORMAT_VERSION
    id: str
    task: Literal["detection", "classification"]
    images: str
    images_from_project: str
    landmark: str  # one image's name, by which the image folder is recognised
    labelled: list[Place] = Field(default_factory=list)
    holdout: Annotated[float, Field(ge=0, lt=1)]
    checkpoint_classes: list[str] | None = None
    label_studio_url: str | None = None
    label_studio_project: int | None = None


@dataclass
class Project:
    folder: Path
    description: Description

    @classmethod
    def open(cls, folder: Path) -> Project:
        folder = folder.expanduser().resolve()
        file = folder / PROJECT_FILE
        if not file.is_file():
            raise PpalError(f"{folder} is no project: it has no {PROJECT_FILE}. `ppal project init` makes one")
        with explained(f"cannot read {file}"):
            content = json.loads(file.read_bytes())
            if content["version"] > FORMAT_VERSION:
                raise PpalError(f"{file} has project format {content['version']}; upgrade ppal to open it")
        project = cls(folder, Description.parse(PROJECT_FILE, content))
        if not project.ledger.path.is_file():
            raise PpalError(f"{project.ledger.path} is missing; restore it, since it holds the project's labels")
        if project.description.version < FORMAT_VERSION:
            project._migrate()
        return project

    def _migrate(self) -> None:
        about = self.description
        with self.lock():
            outside = ReleasedLedger(self.folder).migrate(about.task, about.checkpoint_classes)
            root = Path(about.images)
            with suppress(PpalError):  # the images are to be relinked
                root = self.root
            folders = outermost(Path(os.path.normpath(root / name)).parent for name in outside)
            self.update(version=FORMAT_VERSION, labelled=[self.place_of(folder, root) for folder in folders])

    @property
    def ledger(self) -> ProjectLedger:
        return ProjectLedger(self.folder)

    @property
    def root(self) -> Path:
        """The image folder: where it lay from the project, if the two moved together, or else where it was."""
        places = [(self.folder / self.description.images_from_project).resolve(), Path(self.description.images)]
        marked = [place for place in places if (place / self.description.landmark).is_file()]
        if not (found := marked or [place for place in reversed(places) if place.is_dir()]):
            raise PpalError(f"the images are no longer in {places[1]}; name their folder with `ppal project relink`")
        return found[0]

    @property
    def labelled(self) -> list[Path]:
        """Those folders of labelled data that can be found: where they were, or where they moved with the others."""
        found, root = [], self.root
        for place in self.description.labelled:
            tries = Path(place.path), self.folder / place.from_project, root / place.from_images
            found += [one.resolve() for one in tries if one.is_dir()][:1]
        return found

    def place_of(self, folder: Path, root: Path) -> Place:
        ways = {"from_images": os.path.relpath(folder, root), "from_project": os.path.relpath(folder, self.folder)}
        return Place(path=str(folder), **ways)

    def note_mended(self, moved: int, progress: Progress) -> None:
        """The scores of the rounds so far stay too high, so `status` goes on saying so."""
        rounds = len(self.ledger.trainings())
        message = f"The held-out set had near copies of training images, and is mended: {moved:,} images changed sides."
        if rounds:
            message += f" The scores before round {rounds} ran high."
        self.ledger.record_setup({"mended": message})
        progress.note(message)

    def lock(self) -> AbstractContextManager[None]:
        return locked(self.folder)

    def lock_labels(self) -> AbstractContextManager[None]:
        """For changes to the labels. They may come while a model trains, which has taken its own copy of them."""
        return locked(self.folder / "labels-lock")  # its own folder: a new holder clears away unfinished files

    def update(self, **changes: Any) -> None:
        """What another command has changed meanwhile is kept."""
        if (file := self.folder / PROJECT_FILE).is_file():
            self.description = Description.parse(PROJECT_FILE, json.loads(file.read_bytes()))
        self.description = self.description.model_copy(update=changes)
        write_bytes(file, self.description.model_dump_json(indent=1).encode())

    def link(self, root: Path, landmark: str) -> None:
        """Record where the images are now."""
        self.update(images=str(root), images_from_project=os.path.relpath(root, self.folder), landmark=landmark)

    def relink(
        self, images: Path | None = None, labelled: Path | None = None, progress: Progress | None = None
    ) -> None:
        """Point the project at the new place of its images or its labelled data, if images that it knows are there."""
        if not (images or labelled):
            raise PpalError("name the folder that has moved, with --images or --labelled")
        with self.lock():
            if images:
                self.link(*self._recognise(images, progress))
            if labelled:
                folder, _ = self._recognise(labelled, progress)
                self.update(labelled=[*self.description.labelled, self.place_of(folder, self.root)])

    def _recognise(self, given: Path, progress: Progress | None) -> tuple[Path, str]:
        """The folder, and the name of one of the project's images in it."""
        folder = given.expanduser().resolve()
        names = [self.description.landmark, *(one.name for one in self.ledger.standings().values())]
        if found := next((name for name in names if name[:3] != "../" and (folder / name).is_file()), None):
            return folder, found
        there = datasets.scan(folder, progress=progress).images
        known = [*self.ledger.contents(), *Memo(self.folder / MEMO_FILE, np.zeros((0, 5))).rows[:, 3].tolist()]
        alike = np.isin(there.digests, known) | np.isin([*map(base_name, there.names)], [*map(base_name, names)])
        if not alike.any():
            raise PpalError(f"{given} holds none of the project's images, such as {self.description.landmark}")
        return folder, there.names[alike.argmax()]

    def batch_named(self, given: str) -> str:
        """The name of a batch that is given by its name or its folder."""
        if (name := Path(given).name) not in self.ledger.batches():
            raise unknown("batch", name, self.ledger.batches())
        return name

    def batch_folder(self, name: str) -> Path:
        return self.folder / "batches" / name

    def batches(self) -> dict[str, Batch]:
        """Each batch as it was sent, by its folder's name. One whose folder was cleared away is left out."""
        names, root = self.ledger.batches(), self.root
        return {
            name: read_manifest(self.batch_folder(name), root) for name in names if self.batch_folder(name).is_dir()
        }


def outermost(folders: Iterable[Path]) -> list[Path]:
    """Those that lie in none of the others. Many in one folder, as the classes of a data set, count as that folder."""
    folders = set(folders)
    siblings = Counter(folder.parent for folder in folders)
    folders = {folder.parent if siblings[folder.parent] > _MANY else folder for folder in folders}
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))
