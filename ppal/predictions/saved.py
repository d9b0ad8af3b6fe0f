"""Reading the predictions that any detector has saved, whatever their format."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from ppal.arrays import owners
from ppal.datasets import Images
from ppal.datasets.kinds import Kind, kind_of
from ppal.errors import PpalError, some
from ppal.predictions.coco import read_results
from ppal.predictions.pools import rows_of
from ppal.predictions.shards import DIGEST_COLUMN, Pool, Shards
from ppal.predictions.yolo import is_yolo, read_yolo
from ppal.progress import Progress


def read_saved(
    path: Path,
    images: Images,
    unreadable: Collection[str],
    index: Path | None,
    given: tuple[str, ...],
    progress: Progress | None = None,
) -> tuple[Pool, tuple[str, ...]]:
    """Predictions of some of `images`, and their classes, from COCO results, a folder of YOLO files, or shards.

    Shards list the images that were predicted on, and the pool has only those. The other formats do not mention an
    image in which nothing was found, so the pool has all `images`, and any of them can be picked. The predictions
    of `unreadable` images are dropped. So are those of images that are gone, with a note to `progress`.
    """
    if path.suffix.lower() == ".txt" and kind_of(str(path)) is Kind.YOLO:
        raise PpalError(f"{path}: a YOLO file describes one image; name the folder")
    if not (path.is_dir() or path.suffix == ".safetensors"):
        return read_results(path, images, index, given or None, unreadable, progress)
    files = sorted(path.rglob("[!.]*.safetensors")) if path.is_dir() else [path]
    if not files and is_yolo(path):
        return read_yolo(path, images, index, given or None, unreadable, progress)
    if not files:
        raise PpalError(f"{path} holds no shards and no YOLO .txt files; for COCO results, name the file")
    pool = Shards(files)
    if len(set(pool.image_ids)) < len(pool):
        raise PpalError(f"{path} holds several tables of the same images; name one's folder, such as pool/selector")
    if DIGEST_COLUMN in pool:
        _follow_pixels(pool, images, path)
    else:
        _require_within_frames(pool, images, path)
    if (rows_of(pool, images.names) < 0).all():
        raise PpalError(
            f"{path} names other images ({some(pool.image_ids, 2)}) than the folder ({some(images.names, 2)})"
        )
    count = next(pool.shards()).num_classes
    if given and len(given) != count:
        raise PpalError(f"--classes names {len(given)} classes, and the shards have {count}")
    return pool, given or tuple(map(str, range(count)))


def _follow_pixels(pool: Shards, images: Images, path: Path) -> None:
    """Name each row after the file that has its pixels now. One whose pixels are gone names no image."""
    digests = images.digests.tolist()
    held, holder = dict(zip(images.names, digests, strict=True)), dict(zip(digests, images.names, strict=True))
    rows = zip(map(str, pool.image_ids), pool.digests().tolist(), strict=True)
    names = [name if held.get(name) == digest else holder.get(digest, f"/{name}") for name, digest in rows]
    if held.keys().isdisjoint(names) and (changed := [name for name in pool.image_ids if name in held]):
        raise PpalError(f"the images have changed, in size or content, since {path} was predicted: {some(changed, 3)}")
    pool.rename(names)


def _require_within_frames(pool: Shards, images: Images, path: Path) -> None:
    """Shards with no digests cannot show that a file was replaced, unless their boxes no longer fit it."""
    sizes = dict(zip(images.names, images.sizes.tolist(), strict=True))
    for shard in pool.shards():
        if "boxes" in shard and len(shard):
            frames = np.array([sizes.get(str(name), [np.inf, np.inf]) for name in shard.image_ids])
            rows = owners(shard.counts)
            if len(outside := rows[(shard["boxes"][:, 2:] > 1.1 * frames[rows] + 2).any(1)]):
                name = shard.image_ids[outside[0]]
                raise PpalError(f"{path}: boxes lie far outside {name}; has its size changed since it was predicted?")
