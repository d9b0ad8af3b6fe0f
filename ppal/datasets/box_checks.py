"""What all the boxes of a split show together: the frame and the units that they are in, and repeats."""

import numpy as np

from ppal.arrays import Bools, Floats, Ints
from ppal.datasets.frames import MAX_FRACTION
from ppal.datasets.records import Boxes, Part, Problem

SLACK = 1.5  # pixels past the frame that rounding and one-based corners explain


def check_frames(part: Part, boxes: Boxes, sizes: Ints) -> list[Problem]:
    """`sizes` are the images' own, (N, 2), or 0 where unknown. A stated size that the boxes prove wrong is dropped."""
    in_pixels = np.array([not record.relative for record in part.records], bool) & (sizes.min(1, initial=2**31) > 4)
    at = np.flatnonzero(in_pixels[boxes.images])
    if not len(at):
        return []
    images, corners = boxes.images[at], boxes.corners[at]
    frames, source = sizes[images], str(part.source)
    if corners.max() <= MAX_FRACTION and (corners[:, 2:] > corners[:, :2]).any():
        message = "the boxes look like fractions of the image (normalised); this format wants pixels"
        return [Problem(source, "", message, fatal=True)]
    runs_off = (corners[:, 2:] > frames + SLACK).any(1)
    if part.boxes and np.count_nonzero(runs_off) > max(2, len(at) / 4):
        far = corners[:, 2:] - corners[:, :2]
        if ((far > corners[:, :2]) & (far <= frames + SLACK)).all():
            message = "each bbox looks like [x1, y1, x2, y2]; COCO wants [x, y, width, height]"
            return [Problem(source, "", message, fatal=True)]
    # Some tools state a turned photo's size as it is stored, and its boxes as it is shown.
    stated = np.array([record.size or (0, 0) for record in part.records], np.int64)
    swapped = (stated == sizes[:, ::-1]).all(1) & (sizes[:, 0] != sizes[:, 1])
    doubted = swapped[images]
    if (corners[doubted, 2:] > stated[images[doubted]] + SLACK).any() and not runs_off[doubted].any():
        for row in np.flatnonzero(swapped).tolist():
            part.records[row].size = None
        message = f"{np.count_nonzero(swapped):,} images are stated with their sides swapped, but their boxes fit only"
        return [Problem(source, "", f"{message} the images as they are shown; read so")]
    return []


def repeats(rows: Floats) -> Bools:
    """Which of the (M, K) rows equal an earlier one."""
    sums = (rows * np.sqrt(np.arange(2, rows.shape[1] + 2) + np.pi)).sum(1)  # equal rows have equal sums; few others do
    order = np.argsort(sums)
    same = np.flatnonzero(np.diff(sums[order]) == 0)
    suspects = np.union1d(order[same], order[same + 1])
    repeated = np.zeros(len(rows), bool)
    if len(suspects):
        repeated[np.delete(suspects, np.unique(rows[suspects], axis=0, return_index=True)[1])] = True
    return repeated
