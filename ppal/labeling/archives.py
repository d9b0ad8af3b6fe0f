"""The files that annotators send back, as they send them: one file, a zip, or a folder."""

from collections.abc import Iterator
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from ppal.datasets.folders import files_in
from ppal.datasets.records import MAX_FILE_BYTES, read_bytes
from ppal.errors import PpalError, explained

MAX_EXPANSION = 200  # annotations shrink some 5 to 50 times in an archive

_SUFFIXES = (".json", ".xml")


def documents(path: Path) -> Iterator[tuple[str, bytes]]:
    """The name and content of each JSON and XML file. Nothing is unpacked to the disk."""
    path = path.expanduser()
    if path.is_dir():
        yield from ((str(file), read_bytes(file)) for file in files_in(path, _SUFFIXES, deep=True))
    elif not path.is_file():
        raise PpalError(f"{path}: no such file or folder")
    else:
        with path.open("rb") as file:
            zipped = file.read(2) == b"PK"
        if zipped:
            yield from ((f"{path}: {name!r:.200}", content) for name, content in members(path, _SUFFIXES))
        else:
            yield str(path), read_bytes(path)


def members(path: Path, suffixes: tuple[str, ...]) -> Iterator[tuple[str, bytes]]:
    """The name and content of a zip's files of these kinds."""
    with explained(f"{path}: cannot read the archive"), ZipFile(path) as archive:
        files = [one for one in archive.infolist() if one.filename.lower().endswith(suffixes)]
        files = [one for one in files if not one.filename.replace("\\", "/").rpartition("/")[2].startswith(".")]
        packed = min(path.stat().st_size, sum(one.compress_size for one in files))
        if sum(one.file_size for one in files) > min(MAX_FILE_BYTES, max(2**24, MAX_EXPANSION * packed)):
            limit = f"{MAX_FILE_BYTES // 2**30} GiB, or {MAX_EXPANSION} times their packed size"
            raise PpalError(f"{path}: its annotations would unpack past the limit of {limit}")
        for one in files:
            if one.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile does not bound the others' output
                raise PpalError(f"{path}: {one.filename!r} is not packed with Deflate; unpack the archive first")
            with archive.open(one) as file:
                yield one.filename, file.read(one.file_size + 1)
