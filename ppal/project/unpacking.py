"""Making an export readable as a data set: unpacked, and with the images that it names but does not hold."""

import re
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from zipfile import is_zipfile

from ppal.datasets import Images
from ppal.datasets.folders import files_in
from ppal.datasets.images import SUFFIXES
from ppal.datasets.records import read_bytes
from ppal.errors import PpalError, some
from ppal.files import write_bytes
from ppal.labeling.archives import members

_DOCUMENTS = (".txt", ".xml", ".json", ".yaml", ".yml", ".names", ".data", ".csv", ".tsv")
_IMAGE_FOLDERS = {"labels": "images", "Annotations": "JPEGImages"}


def stage(path: Path, out: Path, own: Images, sent_file: Callable[[str], Path | None]) -> Path:
    """Copy the files of `path` to `out`, and return what to read. Images that it lacks are found by their names.

    They are the project's `own`, or those for whose name `sent_file` gives a batch's copy.
    """
    if path.is_dir():
        for file in files_in(path, _DOCUMENTS, deep=True):
            write_bytes(out / file.relative_to(path), read_bytes(file))
    elif is_zipfile(path):
        for name, content in members(path, (*_DOCUMENTS, *SUFFIXES)):
            parts = [part for part in PurePosixPath(name.replace("\\", "/")).parts if part not in ("/", "..")]
            write_bytes(out.joinpath(*parts), content)
    else:
        write_bytes(out / path.name, read_bytes(path))
    if not files_in(out, SUFFIXES, deep=True):
        for place, file in dict(_wanted(out, own, sent_file)).items():
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, place)
    return out


def _wanted(out: Path, own: Images, sent_file: Callable[[str], Path | None]) -> Iterator[tuple[Path, Path]]:
    """Where the readers look for each image, and its file. A document is named after its image, or names several."""
    by_stem = defaultdict(list)
    for name, path in zip(own.names, own.paths, strict=True):
        by_stem[PurePosixPath(name).stem].append((PurePosixPath(name), Path(path)))

    def find(written: PurePosixPath) -> Path | None:
        if file := sent_file(written.name):
            return file
        alike = by_stem.get(written.stem, [])
        fitting = [(name, file) for name, file in alike if f"/{written.parent}".endswith(f"/{name.parent}")] or alike
        if len(fitting) > 1:
            raise PpalError(f"{written} could be for any of {some(name for name, _ in fitting)}; include the images")
        return fitting[0][1] if fitting else None

    for document in files_in(out, (".txt", ".xml", ".json", ".csv", ".tsv"), deep=True):
        relative = PurePosixPath(document.relative_to(out).as_posix())
        if file := find(relative):
            folder = out.joinpath(*(_IMAGE_FOLDERS.get(part, part) for part in relative.parent.parts))
            yield folder / f"{document.stem}{file.suffix}", file
        elif document.suffix != ".txt":
            for word in dict.fromkeys(re.split(r'["<>,\t\r\n]', document.read_text(errors="replace"))):
                written = PurePosixPath(word.replace("\\", "/"))
                if written.suffix.lower() in SUFFIXES and (file := find(written)):
                    yield out.joinpath("images", *(part for part in written.parts if part not in ("/", ".."))), file
