"""The ways to read a folder, the likeliest first. A folder may hold the same labels in several formats."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import partial
from pathlib import Path

from ppal.datasets.coco import read_coco
from ppal.datasets.create_ml import parse_create_ml_image, read_create_ml
from ppal.datasets.cvat import read_cvat
from ppal.datasets.gallery import stem_of
from ppal.datasets.inventory import Inventory
from ppal.datasets.kinds import SIDECARS, Kind, has_scores
from ppal.datasets.label_studio_tasks import read_label_studio
from ppal.datasets.labelme import parse_labelme
from ppal.datasets.masks import read_masks
from ppal.datasets.pairing import read_sidecars
from ppal.datasets.records import Part
from ppal.datasets.split_names import split_of
from ppal.datasets.table_labels import read_csv
from ppal.datasets.voc import YEARS, read_voc
from ppal.datasets.yolo import read_yaml, read_yolo_folder
from ppal.errors import PpalError, some

# For each kind of file that describes many images: (inventory, path, split) to parts.
READERS: dict[Kind, Callable[[Inventory, Path, str], list[Part]]] = {
    Kind.COCO: read_coco,
    Kind.LABEL_STUDIO: read_label_studio,
    Kind.CVAT: read_cvat,
    Kind.CREATE_ML: read_create_ml,
    Kind.BOX_TABLE: read_csv,
    Kind.CLASS_TABLE: read_csv,
}
# For each kind of file that describes one image: (inventory, paths) to parts.
SIDECAR_READERS: dict[Kind, Callable[[Inventory, list[str]], list[Part]]] = {
    Kind.VOC: read_voc,
    Kind.LABELME: partial(read_sidecars, parse=parse_labelme),
    Kind.CREATE_ML_IMAGE: partial(read_sidecars, parse=parse_create_ml_image),
}


class Tier(IntEnum):
    """A format in its usual place comes before one that is not."""

    YOLO_DATA = auto()
    VOC_ANNOTATIONS = auto()
    JSON = auto()
    YOLO_WITH_NAMES = auto()
    XML = auto()
    COCO_ELSEWHERE = auto()
    CLASS_TABLE = auto()
    MASKS = auto()
    OTHER_BOXES = auto()
    LAST_RESORT = auto()


@dataclass(frozen=True)
class Source:
    """Files that are read together."""

    kind: Kind
    files: list[str]
    tier: Tier
    place: int  # within a tier, lower is likelier
    read: Callable[[], list[Part]]
    split: str = ""
    scored: bool = False  # its boxes seem to be a model's


def sources_of(inventory: Inventory) -> list[Source]:
    sources = [*_yolo_sources(inventory), *_listings(inventory), *_sidecars(inventory)]
    sources.append(Source(Kind.OTHER, [], Tier.MASKS, 0, partial(read_masks, inventory)))
    return sorted(sources, key=_precedence)


def _precedence(source: Source) -> tuple[int, ...]:
    return source.scored, source.tier, source.place, not source.split, list(Kind).index(source.kind)


def _rank(kind: Kind, folders: list[str]) -> tuple[Tier, int]:
    depth, in_split = len(folders), bool(split_of(*folders[:1]))
    if kind in (Kind.COCO, Kind.LABEL_STUDIO):
        usual = [folders == ["annotations"], depth == 1 and in_split, depth == 0]
        if any(usual):
            return Tier.JSON, usual.index(True)
    if kind is Kind.COCO and depth <= 2:
        return Tier.COCO_ELSEWHERE, depth
    if kind is Kind.VOC and [name for name in folders if name not in ("VOCdevkit", *YEARS)][:1] == ["Annotations"]:
        return Tier.VOC_ANNOTATIONS, 0
    if kind in (Kind.VOC, Kind.CVAT) and (depth <= 1 or (depth == 2 and in_split)):
        return Tier.XML, depth
    if kind is Kind.CLASS_TABLE:
        return Tier.LAST_RESORT if depth else Tier.CLASS_TABLE, depth
    return Tier.OTHER_BOXES, depth


def _listings(inventory: Inventory) -> list[Source]:
    paths = inventory.of_kind(*READERS)
    splits = {path: split_of(stem_of(path)) or inventory.split(path) for path in paths}
    # Beside COCO's `instances` files lie those of its other tasks, for the same images.
    instances = {(Path(path).parent, splits[path]) for path in paths if stem_of(path).startswith("instances")}
    sources = []
    for path, split in splits.items():
        kind = inventory.documents[path]
        if (
            kind is not Kind.COCO
            or stem_of(path).startswith("instances")
            or (Path(path).parent, split) not in instances
        ):
            read = partial(READERS[kind], inventory, Path(path), split)
            scored = has_scores(path, kind)
            sources.append(Source(kind, [path], *_rank(kind, inventory.folders_of(path)), read, split, scored))
    return sources


def _sidecars(inventory: Inventory) -> list[Source]:
    """A file that is named after an image, and lies among others of its suffix, is theirs even if it is damaged."""
    folders: dict[tuple[str, str], dict[Kind, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in inventory.of_kind(*SIDECARS, Kind.OTHER, Kind.FOREIGN):
        folders[path.rpartition("/")[0], path.rpartition(".")[2].lower()][inventory.documents[path]].append(path)
    groups: dict[tuple[Kind, Tier, int], list[str]] = defaultdict(list)
    for kinds in folders.values():
        for kind in [kind for kind in kinds if kind in SIDECARS]:
            damaged = filter(inventory.is_sidecar, kinds.pop(Kind.OTHER, []) + kinds.pop(Kind.FOREIGN, []))
            groups[kind, *_rank(kind, inventory.folders_of(kinds[kind][0]))] += [*kinds[kind], *damaged]
    return [
        Source(kind, files, tier, place, partial(SIDECAR_READERS[kind], inventory, files))
        for (kind, tier, place), files in groups.items()
    ]


def _yolo_sources(inventory: Inventory) -> list[Source]:
    rows, lists = inventory.of_kind(Kind.YOLO), inventory.of_kind(Kind.CLASS_NAMES)
    texts = [path for path in inventory.of_kind(Kind.YOLO, Kind.OTHER) if path.lower().endswith(".txt")]
    paired = list(filter(inventory.is_sidecar, texts))
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for path in map(Path, inventory.of_kind(Kind.YOLO_DATA)):
        by_folder[path.parent].append(path)
    sources = []
    for folder, paths in by_folder.items():
        depth = len(folder.relative_to(inventory.root).parts)
        # With no label file here, it may have been left by a conversion that never ran.
        tier = Tier.LAST_RESORT if not (rows or paired) else Tier.OTHER_BOXES if depth else Tier.YOLO_DATA
        paths = [path for path in paths if path.stem == "data"] or paths
        if tier is not Tier.LAST_RESORT or not depth:
            read = partial(_read_only_yaml, inventory, paths)
            sources.append(Source(Kind.YOLO_DATA, list(map(str, paths)), tier, depth, read))
    at_top = any(inventory.folders_of(path) in ([], ["labels"]) for path in lists)
    in_labels = any("labels" in inventory.folders_of(path) for path in rows)
    has_labels = bool(rows or paired) if lists else in_labels or not set(rows).isdisjoint(paired)
    if has_labels and (not sources or (at_top and inventory.root not in by_folder)):
        tier = Tier.YOLO_WITH_NAMES if at_top else Tier.OTHER_BOXES
        sources.append(Source(Kind.YOLO, rows, tier, 0 if lists else 99, partial(read_yolo_folder, inventory)))
    return sources


def _read_only_yaml(inventory: Inventory, paths: list[Path]) -> list[Part]:
    if len(paths) > 1:
        raise PpalError(f"{paths[0].parent}: holds {some(path.name for path in paths)}; name the one to read")
    return read_yaml(inventory, paths[0])
