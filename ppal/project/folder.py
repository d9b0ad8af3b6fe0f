"""A project's folder. Nothing in it depends on where it lies."""

import json
import os
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from ppal.errors import PpalError, explained
from ppal.files import write_bytes
from ppal.labeling import Batch, read_manifest
from ppal.loop.entries import from_entries, no_labels
from ppal.loop.folder import locked
from ppal.loop.stored import Outcome
from ppal.project.ledger import ProjectLedger
from ppal.project.survey import stood
from ppal.sections import Section

FORMAT_VERSION = 1
PROJECT_FILE = "project.json"
CHECKPOINT_FILE = "start.pth"


class Description(Section):
    """`project.json`."""

    version: int = FORMAT_VERSION
    id: str
    task: Literal["detection", "classification"]
    images: str
    images_from_project: str
    landmark: str  # one image's name, by which the image folder is recognised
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
        return project

    @property
    def ledger(self) -> ProjectLedger:
        return ProjectLedger(self.folder)

    @property
    def root(self) -> Path:
        """The image folder: where it lay from the project, if the two moved together, or else where it was."""
        places = [(self.folder / self.description.images_from_project).resolve(), Path(self.description.images)]
        marked = [place for place in places if (place / self.description.landmark).is_file()]
        if not marked and not places[1].is_dir():
            raise PpalError(f"the images are no longer in {places[1]}; name their folder with `ppal project relink`")
        return (marked or places[1:])[0]

    def lock(self) -> AbstractContextManager[None]:
        return locked(self.folder)

    def update(self, **changes: Any) -> None:
        self.description = self.description.model_copy(update=changes)
        write_bytes(self.folder / PROJECT_FILE, self.description.model_dump_json(indent=1).encode())

    def link(self, root: Path, landmark: str) -> None:
        """Record where the images are now."""
        self.update(images=str(root), images_from_project=os.path.relpath(root, self.folder), landmark=landmark)

    def relink(self, images: Path) -> None:
        """Point the project at its images' new place, if the images that it knows are there."""
        root = images.expanduser().resolve()
        with self.lock():
            found = next((name for name in self.ledger.headers() if (root / name).is_file()), None)
            if found is None:
                raise PpalError(f"{images} holds none of the project's images, such as {self.description.landmark}")
            self.link(root, found)

    def batch_folder(self, name: str) -> Path:
        return self.folder / "batches" / name

    def batches(self) -> dict[str, Batch]:
        """Each batch as it was sent, by its folder's name. One whose folder was cleared away is left out."""
        names, root = self.ledger.batches(), self.root
        return {
            name: read_manifest(self.batch_folder(name), root) for name in names if self.batch_folder(name).is_dir()
        }


def open_outcome(folder: Path) -> Outcome:
    """A project as a run. A pick that has no label yet is in `labelled`, with no boxes."""
    project, labelled = Project.open(folder), None
    ledger = project.ledger
    with suppress(PpalError):  # the images are gone
        images, entries = stood(project.root, ledger.standings(), {}), ledger.entries()
        like = no_labels(ledger.classes(), project.description.task)
        labelled = from_entries(images, [entries.get(name) for name in images.names], like)
    return Outcome(project.folder, ledger.results(), labelled)
