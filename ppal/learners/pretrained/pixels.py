"""Images as small squares, decoded on threads."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
lazy import cv2

from ppal.arrays import Array, Floats, Ints
from ppal.datasets import Images
from ppal.datasets.decoding import decoded
from ppal.threads import ahead


def square(pixels: Array, size: int) -> Array:
    """All of an (H, W, 3) image as (size, size, 3). Nothing is cut off, since objects may lie at the edges."""
    shrinks = pixels.shape[0] * pixels.shape[1] > size * size
    return cv2.resize(pixels, (size, size), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)


def squares(images: Images, size: int, batch_size: int) -> Iterator[tuple[Ints, Array]]:
    """Batches of rows, and their (B, size, size, 3) pixels. Images that cannot be decoded are passed over."""

    def load(row: int) -> Array | None:
        pixels = decoded(images, row)
        return None if pixels is None else square(pixels, size)

    everyone = range(len(images))
    tiny = images.sizes.prod(1).max(initial=0) <= 64 * 64  # threads would cost more than they save
    loaded = map(load, everyone) if tiny and size <= 64 else ahead(load, everyone, 2 * batch_size)
    return batched(((row, pixels) for row, pixels in enumerate(loaded) if pixels is not None), batch_size)


def batched(items: Iterator[tuple[int, Array]], size: int) -> Iterator[tuple[Ints, Array]]:
    while batch := [item for _, item in zip(range(size), items, strict=False)]:
        yield np.array([row for row, _ in batch]), np.stack([pixels for _, pixels in batch])


def in_full_batches(
    network: Callable[[Array], torch.Tensor], images: Images, size: int, batch_size: int
) -> tuple[Ints, Floats]:
    """The rows that can be decoded, and the network's outputs for them.

    A short batch is filled up. Kernels are chosen by shape, and an output must not depend on what came with its image.
    """
    kept: list[Ints] = [np.zeros(0, np.int64)]
    outputs = []
    for rows, pixels in squares(images, size, batch_size):
        kept.append(rows)
        full = pixels if len(rows) == batch_size else np.resize(pixels, (batch_size, *pixels.shape[1:]))
        outputs.append(network(full)[: len(rows)])
    return np.concatenate(kept), torch.cat(outputs).cpu().numpy() if outputs else np.zeros((0, 0))
