"""Copies and near copies: resized, compressed again, in another format, or neighbouring frames. They form a group.

An image's signature is the coarse part of its cosine transform, scaled to its contrast. Two images are near copies if
their signatures are within `RADIUS`, and a group holds all that are linked by such pairs.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
lazy import cv2
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from ppal.arrays import Array, Bools, Floats, Ints, in_groups
from ppal.datasets.dataset import Images
from ppal.datasets.decoding import decoded
from ppal.datasets.identity import WORTH_REMEMBERING, Memo, user_memo
from ppal.progress import Progress
from ppal.threads import ahead

RADIUS = 0.25  # of a shift by a fiftieth of the image; resizing and compression move a signature by under 0.1
SIGNATURE_WIDTH = 82
ALL_ALIKE = (
    "nearly all the images look alike, as from a fixed camera or one clip, so only the closest count as near copies; "
    "the held-out score says little about other scenes"
)
_SIDE = 32
_FAINT = 4  # grey levels of contrast, under which an image is mostly noise
_BLOCK_VALUES = 2**23


def signature(pixels: Array) -> Floats:
    """Of an (H, W, 3) RGB image: 8×8 frequencies of brightness and 3×3 of each colour axis, and the mean colour."""
    small = cv2.resize(pixels, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    planes = [cv2.dct(plane) / _SIDE for plane in cv2.split(cv2.cvtColor(small, cv2.COLOR_RGB2YCrCb))]
    pattern = np.concatenate([plane[:n, :n].ravel()[1:] for plane, n in zip(planes, (8, 3, 3), strict=True)])
    means = [plane[0, 0] / 255 for plane in planes]
    return np.concatenate([pattern / np.hypot(np.linalg.norm(pattern), _FAINT), means]).astype(np.float16)


def signatures(images: Images, progress: Progress) -> Floats:
    """(N, SIGNATURE_WIDTH), and NaN for an image that cannot be decoded. A large set's are remembered."""
    rows = np.full((len(images), SIGNATURE_WIDTH), np.nan, np.float16)
    memo = Memo(user_memo("signatures", images.paths), rows)
    unknown = memo.fill(images.digests, rows)

    def compute(part: Ints) -> int:
        for row in part.tolist():
            if (pixels := _coarse(images, row)) is not None:
                rows[row] = signature(pixels)
        return len(part)

    done = 0
    with (progress if len(unknown) >= WORTH_REMEMBERING else Progress()).task("find near copies", len(unknown)) as show:
        for count in ahead(compute, in_groups(unknown, 32), 32):
            show(done := done + count)
    if len(unknown):
        memo.save(np.where(np.isnan(rows[:, 0]), 0, images.digests), rows)
    return rows


def find_groups(rows: Floats) -> tuple[Ints, bool]:
    """Each signature's group, numbered by its first member; and whether the radius had to be narrowed.

    A fixed camera or one long clip would make a single group, which cannot be split. So while one holds over nine
    tenths of ten or more images, the radius is halved, at last down to equal signatures.
    """
    for radius in (*(RADIUS / 2**step for step in range(5)), 0):
        groups = _linked(rows, radius)
        if len(rows) < 10 or np.bincount(groups).max() <= 0.9 * len(rows):
            break
    return groups, radius < RADIUS


def has_near_copy(rows: Floats, others: Floats) -> Bools:
    found = np.zeros(len(rows), bool)
    for first, near in _near_blocks(rows, others, RADIUS):
        found[first : first + len(near)] = near.any(1)
    return found


def draw_groups(sizes: Sequence[int], wanted: int, held: int = 0) -> list[int]:
    """Which groups to hold out, taking each in turn if that brings the `held` images nearer to `wanted`.

    If none would be held out, the smallest is, unless it is the only one.
    """
    drawn = []
    for group, size in enumerate(sizes):
        if abs(held + size - wanted) < abs(held - wanted):
            drawn.append(group)
            held += size
    if wanted and not held and len(sizes) > 1:
        return [int(np.argmin(sizes))]
    return drawn


def _coarse(images: Images, row: int) -> Array | None:
    """A large JPEG is decoded at a fraction of its size, which takes a fraction of the time."""
    factor = max((n for n in (2, 4, 8) if images.sizes[row].min() >= 4 * _SIDE * n), default=1)
    if factor > 1 and images.paths[row].lower().endswith((".jpg", ".jpeg")):
        with suppress(OSError, cv2.error):
            flag = getattr(cv2, f"IMREAD_REDUCED_COLOR_{factor}")
            if (pixels := cv2.imdecode(np.frombuffer(images.content(row), np.uint8), flag)) is not None:
                return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    return decoded(images, row)


def _linked(rows: Floats, radius: float) -> Ints:
    known = np.flatnonzero(~np.isnan(rows[:, 0]))
    as_bytes = np.ascontiguousarray(rows[known]).view(f"V{rows.itemsize * rows.shape[1]}").ravel()
    _, firsts, twins = np.unique(as_bytes, return_index=True, return_inverse=True)
    distinct, labels = rows[known[firsts]], np.arange(len(firsts))
    for first, near in _near_blocks(distinct, None, radius) if radius else ():
        block = np.flatnonzero(near.sum(1) > 1)  # each is near itself
        own = labels[first + block]
        these, those = np.nonzero(near[block] & (own[:, None] != labels[first:]))
        if len(these):
            links = coo_array((np.ones(len(these), bool), (own[these], labels[first + those])), (len(labels),) * 2)
            labels = connected_components(links, directed=False)[1][labels]
    groups, leaders = np.arange(len(rows)), np.full(len(labels), len(rows))
    np.minimum.at(leaders, labels[twins], known)
    groups[known] = leaders[labels[twins]]
    return groups


def _near_blocks(rows: Floats, others: Floats | None, radius: float) -> Iterator[tuple[int, Bools]]:
    """Blocks of `rows`, each with its first row, against `others`; or else against the rows from that one on."""
    rows = rows.astype(np.float32)
    points = rows if others is None else others.astype(np.float32)
    # |a − b|² ≤ r² is a·b − |b|²/2 ≥ (|a|² − r²)/2, of which the left side is one product.
    points = np.column_stack([points, -np.square(points).sum(1) / 2])
    bounds, rows = (
        (np.square(rows).sum(1, keepdims=True) - radius**2) / 2,
        np.pad(rows, [(0, 0), (0, 1)], constant_values=1),
    )
    step = max(256, _BLOCK_VALUES // max(1, len(points)))
    for first in range(0, len(rows), step):
        block = slice(first, first + step)
        yield first, rows[block] @ points[first if others is None else 0 :].T >= bounds[block]
