"""Picking from predictions that any detector has saved."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ppal.arrays import in_groups, owners
from ppal.datasets import Dataset, Images
from ppal.errors import PpalError, some
from ppal.files import atomic
from ppal.learners.pretrained import Embedder
from ppal.learners.pretrained.cache import fingerprint, image_keys
from ppal.loop.queries import Query, as_predictions
from ppal.predictions import Pool, Predictions, Shards
from ppal.predictions.coco import read_results
from ppal.predictions.pools import Extended, aligned, on_images, rows_of, with_pretrained
from ppal.predictions.shards import DIGEST_COLUMN
from ppal.progress import Progress
from ppal.strategies import Context, Scorer, Strategy
from ppal.strategies.ccms import confident
lazy from ppal.learners.detection.difficulty import matched_difficulty

_IMAGES_A_PART = 256


def read_saved(
    path: Path, images: Images, unreadable: Collection[str], index: Path | None, given: tuple[str, ...]
) -> tuple[Pool, tuple[str, ...]]:
    """Predictions of some of `images`, and their classes, from COCO results or from shards."""
    if not (path.is_dir() or path.suffix == ".safetensors"):
        return read_results(path, images, index, given or None, unreadable)
    files = sorted(path.rglob("[!.]*.safetensors")) if path.is_dir() else [path]
    if not files:
        raise PpalError(f"{path} holds no shards")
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


def saved_query(
    saved: Pool,
    free: Images,
    labels: Dataset,
    strategy: Strategy,
    embedder: Embedder,
    work: Path,
    context: Context,
    progress: Progress,
) -> Query:
    """Where the predictions have no features, crops of the boxes stand in, for the candidates alone.

    Labelled images that the predictions do not cover take part through the crops of their true boxes.
    """
    covered = rows_of(saved, free.names) >= 0
    if not covered.all():
        lacking = free.take(np.flatnonzero(~covered)).names
        progress.note(f"Passed over, since they have no predictions, or have changed: {some(lacking)}")
    free, everything = free.take(np.flatnonzero(covered)), Images.concat([free, labels.images])
    seen, truth = aligned(saved, labels)
    predicted = bool(len(seen.labels)) and len(truth) == len(labels)
    difficulty = _difficulty(seen, truth, labels) if len(labels.labels) else None
    seen = seen if predicted else as_predictions(labels)
    own_features = "features" in next(saved.shards()) and (predicted or not len(labels))

    pools: list[Pool] = []
    known: Pool = seen
    for stage in strategy.stages.values():
        pools.append(saved)
        if {"features", "embedding"} & set(stage.needs.columns) and not own_features:
            add_crops = partial(_add_crops, embedder, everything, work)
            pools[-1] = Extended(saved, add_crops, in_shards=isinstance(stage, Scorer))
            known = Extended(seen, add_crops) if stage.needs.labelled else known
        if "pretrained" in stage.needs.columns:
            embeddings = embedder.images(everything)
            pools[-1], known = with_pretrained(pools[-1], embeddings), with_pretrained(known, embeddings)
    labelled = on_images(known, labels.images.names) if len(labels) else None
    context = replace(context, class_difficulty=difficulty, labelled=labelled, truth=as_predictions(labels))
    return Query(strategy, pools, context, free, progress)


def _add_crops(embedder: Embedder, images: Images, work: Path, table: Predictions) -> None:
    """Only confident boxes get a vector: the others may be most of them. Each part is kept in `work` for a restart."""
    counted = confident(table)
    sure, parts = table.where(counted), []
    own = images.take(images.named([*map(str, table.image_ids)]))
    for rows in in_groups(np.arange(len(table)), _IMAGES_A_PART):
        part, files = sure.take(rows), own.take(rows)
        path = work / f"{fingerprint(image_keys(files), part.counts, part['boxes'])}.npy"
        if not path.exists():
            with atomic(path) as scratch:
                np.save(scratch, embedder.crops(files, part).astype(np.float16))
        parts.append(np.load(path))
    table.instance_columns["features"] = features = np.zeros((len(counted), parts[0].shape[1]), np.float32)
    features[counted] = np.concatenate(parts)


def _difficulty(seen: Predictions, truth: Dataset, labels: Dataset) -> np.ndarray:
    """From the predictions on labelled images; where there are none, rare classes count as hard."""
    if len(seen.labels) and "boxes" in seen:
        return matched_difficulty(seen, truth)
    boxes = np.bincount(labels.labels, minlength=len(labels.classes))
    return 1 - boxes / boxes.max()
