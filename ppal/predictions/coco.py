"""Saved detections in COCO's results format, from any detector."""

import codecs
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize

import msgspec
import numpy as np

from ppal.arrays import Floats, Ints
from ppal.datasets import Images, tidy
from ppal.datasets.assemble import mend
from ppal.datasets.coco import Index, id_key, parse_index
from ppal.datasets.dataset import base_name
from ppal.datasets.documents import parse_json
from ppal.datasets.records import Corners, read_bytes
from ppal.errors import PpalError, some
from ppal.predictions.gone import pass_over_gone
from ppal.predictions.table import Predictions
from ppal.progress import Progress

_ANY_SIZE = (2**31, 2**31)


class _Detection(msgspec.Struct, gc=False):
    bbox: Corners
    score: float
    category_id: Any = None
    category_name: str | None = None
    image_id: int | float | str | None = None
    file_name: str | None = None
    # Left as text, and decoded row by row: as Python's floats they would take eight times the table's memory.
    features: msgspec.Raw = msgspec.Raw()
    probs: msgspec.Raw = msgspec.Raw()


class _Whole(msgspec.Struct):
    annotations: list[_Detection]
    images: Any = None
    categories: Any = None


def read_results(
    path: Path,
    images: Images | None,
    index: Path | None = None,
    classes: Sequence[str] | None = None,
    left_out: Collection[str] = (),
    progress: Progress | None = None,
) -> tuple[Predictions, tuple[str, ...]]:
    """The detections in `images`, in their order, and the names of the classes.

    The file is a list of detections, or a COCO file with scores. Its ids stand for the `images` and `categories` of
    `index`, or else its own. With neither, an `image_id` is a file's name or stem. A detection's own `file_name`
    counts before any id. Detections in the images that `left_out` names are dropped, and so are those of a few images
    that are gone. Without `images`, the table has those that are listed, or else those that have a detection.
    """
    source = str(path)
    found, listing = _decode(read_bytes(path), source)
    if index:
        listing = parse_index(parse_json(read_bytes(index), index), str(index))
    ids: Sequence[str | int]
    if images is None:
        ids, sizes, rows = _own_images(found, listing, source)
    else:
        ids, sizes, rows = images.names, images.sizes, _image_rows(found, listing, images, left_out, source, progress)
    names, labels = _labels(found, listing, classes, source)
    at = np.flatnonzero(rows < len(ids))
    written = np.array([one.bbox for one in found], np.float64).reshape(-1, 4)[at]
    written[:, 2:] += written[:, :2]
    if len(at) and 0 < written.max() <= 1.01 and sizes.min() > 4:
        raise PpalError(f"{source}: the boxes look like fractions of the image; COCO wants pixels")
    boxes, kept, _ = mend(written, sizes[rows[at]])
    order = np.argsort(rows[at][kept], kind="stable")
    boxes, at = boxes[kept][order], at[kept][order]
    scores = np.array([one.score for one in found])[at]
    counts = np.bincount(rows[at], minlength=len(ids))
    try:
        probs, features = (_vectors(found, at, key) for key in ("probs", "features"))
        return Predictions(ids, counts, labels[at], scores, probs, boxes, features, num_classes=len(names)), names
    except PpalError as error:
        raise PpalError(f"{source}: {error}") from error


def _decode(data: bytes, source: str) -> tuple[list[_Detection], Index]:
    text = memoryview(data)[3 * data.startswith(codecs.BOM_UTF8) :]
    try:
        content: Any = msgspec.json.decode(text, type=list[_Detection] | _Whole, strict=False)
    except RecursionError as error:
        raise PpalError(f"{source}: nested too deeply to be an annotation file") from error
    except (msgspec.MsgspecError, ValueError) as error:
        hint = "; it holds NaN or Infinity" if b"NaN" in data or b"Infinity" in data else ""
        raise PpalError(f"{source}: not COCO results: {error}{hint}") from error
    whole = _Whole(content) if isinstance(content, list) else content
    return whole.annotations, parse_index({"images": whole.images or [], "categories": whole.categories or []}, source)


class _Finder:
    """Finds an image by its name, by the end of its path, by its stem, or by the number that its stem is."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = [normalize("NFC", name) for name in names]
        self._exact = {name: row for row, name in enumerate(self.names)}
        self._by_stem: dict[str, list[int]] = {}
        for row, name in enumerate(self.names):
            self._by_stem.setdefault(self._key(base_name(name).rpartition(".")[0]), []).append(row)

    @staticmethod
    def _key(stem: str) -> str:
        return stem.lstrip("0") if stem.isdigit() else stem

    def rows(self, written: str, is_number: bool) -> list[int]:
        name = normalize("NFC", written).replace("\\", "/")
        if name in self._exact:
            return [self._exact[name]]
        base = base_name(name)
        alike = self._by_stem.get(self._key(base.rpartition(".")[0]), []) if "." in base else []
        paths = {row: self.names[row] for row in alike if base_name(self.names[row]) == base}
        if not paths:
            alike = self._by_stem.get(self._key(base), [])
            paths = {row: stem for row in alike if base_name(stem := self.names[row].rpartition(".")[0]) == base}
            if is_number or not paths:
                return alike
        if within := [row for row, path in paths.items() if f"/{name}".endswith(f"/{path}")]:
            longest = max(len(paths[row]) for row in within)
            return [row for row in within if len(paths[row]) == longest]
        return [row for row, path in paths.items() if path.endswith(f"/{name}")] or list(paths)


def _own_images(found: list[_Detection], listing: Index, source: str) -> tuple[Sequence[str | int], Ints, Ints]:
    """With no folder to look in: the images' ids, their sizes where they are stated, and each detection's row."""
    if listing.names:
        names = list(listing.names.values())
        sizes = np.array([size or _ANY_SIZE for size in listing.sizes], np.int64)
        listed = Images(names, names, sizes, np.zeros(len(names), np.int64))
        return names, sizes, _image_rows(found, listing, listed, (), source, None, may_be_gone=False)
    ids: dict[str, str | int] = {}
    keys = []
    for one in found:
        if (written := one.file_name or one.image_id) is None:
            raise PpalError(f"{source}: a detection has neither image_id nor file_name")
        keys.append(key := id_key(written))
        ids.setdefault(key, written if isinstance(written, int) else key)
    rows = {key: row for row, key in enumerate(ids)}
    return list(ids.values()), np.tile(_ANY_SIZE, (len(ids), 1)), np.array([rows[key] for key in keys], np.int64)


def _image_rows(
    found: list[_Detection],
    listing: Index,
    images: Images,
    left_out: Collection[str],
    source: str,
    progress: Progress | None,
    may_be_gone: bool = True,
) -> Ints:
    """Each detection's row in `images`, or a row past their end if its image is left out or gone."""
    finder = _Finder(dict.fromkeys([*images.names, *left_out]))
    sizes = dict(zip(listing.names, listing.sizes, strict=True))
    rows: dict[tuple[Any, str | None], int] = {}
    taken: dict[int, str] = {}
    gone: dict[str, None] = {}
    for image_id, file_name in dict.fromkeys((one.image_id, one.file_name) for one in found):
        key, listed = id_key(image_id), bool(listing.names) and image_id is not None
        if image_id is None and not file_name:
            raise PpalError(f"{source}: a detection has neither image_id nor file_name")
        if listed and file_name:
            # Ultralytics makes its ids from the files' names, so they need not be the index's. The name is surer.
            by_id = finder.rows(listing.names[key], is_number=False) if key in listing.names else []
            listed = len(by_id) == 1 and by_id[0] in finder.rows(file_name, is_number=False)
        if listed and key not in listing.names:
            raise PpalError(f"{source}: image_id {key} is not among the index's images")
        name = listing.names[key] if listed else file_name or key
        matches = finder.rows(name, is_number=not (listed or file_name or isinstance(image_id, str)))
        # A bare number that matches no file shows that the ids are not names, and that any match is by chance.
        if not matches and may_be_gone and (listed or file_name or not key.isdecimal()):
            gone[name], rows[image_id, file_name] = None, len(finder.names)
            continue
        if len(matches) != 1:
            fault = f"could be any of {some(finder.names[row] for row in matches)}" if matches else "matches no image"
            advice = "" if listed or file_name else "; give an index, a COCO file that lists the images and their ids"
            raise PpalError(f"{source}: the image {name!r} {fault}{advice}")
        row = rows[image_id, file_name] = matches[0]
        if taken.setdefault(row, name) != name:
            raise PpalError(f"{source}: both {taken[row]!r} and {name!r} match the image {finder.names[row]}")
        if listed and row < len(images) and sizes[key] not in (None, tuple(images.sizes[row].tolist())):
            stated, real = ("×".join(map(str, size or ())) for size in (sizes[key], images.sizes[row].tolist()))
            raise PpalError(f"{source}: {name} is stated to be {stated}, but the image is {real} after EXIF rotation")
    pass_over_gone(gone, len(gone) + len(taken), source, progress)
    return np.array([rows[one.image_id, one.file_name] for one in found], np.int64)


def _labels(
    found: list[_Detection], listing: Index, given: Sequence[str] | None, source: str
) -> tuple[tuple[str, ...], Ints]:
    keys = [one.category_name if one.category_id is None else id_key(one.category_id) for one in found]
    if None in keys:
        raise PpalError(f"{source}: detection {keys.index(None)} has no category_id")
    classes = tuple(map(tidy, given or ()))
    named = listing.categories or {str(key): one.category_name or "" for key, one in zip(keys, found, strict=True)}
    has_probs, ordered = any(one.probs for one in found[:1]), bool(listing.categories)
    if not ordered and not all(named.values()):
        named, ordered = _unnamed(list(named), classes, source), bool(classes)
    if strays := sorted({str(key) for key in keys} - set(named)):
        raise PpalError(f"{source}: category_id {some(strays)} is not among the categories")
    # As in MMDetection, the columns of probs are in the order of the ids.
    own = tuple(dict.fromkeys(tidy(named[key]) for key in sorted(named, key=lambda key: (len(key), key))))
    classes = classes or own or ("object",)
    if has_probs and (own != classes if ordered else not given):
        raise PpalError(
            f"{source}: has probs, so it needs all the classes, in the order of its columns and of their ids"
        )
    if strays := sorted({tidy(named[str(key)]) for key in set(keys)} - set(classes)):
        raise PpalError(f"{source}: its classes {some(strays)} are not among {some(classes)}")
    numbers = {key: classes.index(tidy(named[str(key)])) for key in set(keys)}
    return classes, np.array([numbers[key] for key in keys], np.int64)


def _unnamed(ids: list[str], classes: tuple[str, ...], source: str) -> dict[str, str]:
    """Names for bare ids: `classes` counted from 0 or from 1, if only one of those fits; or else the ids."""
    if not classes or not all(key.isdecimal() for key in ids):
        return {key: key for key in ids}
    fits = [{str(at): name for at, name in enumerate(classes, first)} for first in (0, 1)]
    fits = [named for named in fits if set(ids) <= set(named)]
    if len(fits) != 1:
        fault = "could count from 0 or from 1" if fits else f"do not fit {len(classes)} classes"
        raise PpalError(f"{source}: the category ids {fault}; give an index, a COCO file that lists the categories")
    return fits[0]


def _vectors(found: list[_Detection], at: Ints, key: str) -> Floats | None:
    if not any(getattr(one, key) and memoryview(getattr(one, key)) != b"null" for one in found):
        return None
    decoder, table = msgspec.json.Decoder(list[float], strict=False), None
    for row, number in enumerate(at.tolist()):
        try:
            values = decoder.decode(getattr(found[number], key))
            table = np.empty((len(at), len(values)), np.float32) if table is None else table
            table[row] = np.reshape(values, table.shape[1])
        except (msgspec.MsgspecError, ValueError) as error:
            raise PpalError(f"detection {number}: {key} must be a list of numbers, as long as the others") from error
    return table
