"""Small data sets made from scikit-learn's handwritten digits, for the demo.

The digits are the UCI set of E. Alpaydin and C. Kaynak. Training and evaluation scenes use different samples.
"""

import io
import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
lazy from sklearn.datasets import load_digits

from ppal.arrays import Array
from ppal.errors import PpalError, explained
from ppal.files import SCRATCH_PREFIX, write_bytes

WIDTH, HEIGHT = 128, 96
_CELL = 32
_SHARES = np.array([30, 25, 20, 10, 5, 3, 2, 2, 1.5, 1.5]) / 100  # of the digits 0 to 9 in the pool


def write_digit_scenes(folder: Path, train: int = 800, val: int = 160, seed: int = 0) -> None:
    """Write a COCO-format set. The higher digits are rare in the pool, and as common as any in the evaluation."""
    digits = load_digits()
    rng = np.random.default_rng(seed)
    held_out = np.arange(len(digits.target)) % 4 == 0
    files = {}
    for split, count, usable, shares in (("train", train, ~held_out, _SHARES), ("val", val, held_out, None)):
        glyphs = [digits.images[usable & (digits.target == digit)] / 16 for digit in range(10)]
        images = []
        annotations: list[dict[str, object]] = []
        for image_id in range(count):
            labels = rng.choice(10, rng.integers(1, 6), p=shares).tolist()
            scene, boxes = _scene([rng.choice(glyphs[label]) for label in labels], rng)
            name = f"{split}-{image_id:04d}.png"
            files[f"{split}/{name}"] = _png(scene)
            images.append({"id": image_id, "file_name": name, "width": WIDTH, "height": HEIGHT})
            for label, box in zip(labels, boxes, strict=True):
                ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": label}
                annotations.append(ids | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0})
        categories = [{"id": digit, "name": str(digit)} for digit in range(10)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        files[f"annotations/instances_{split}.json"] = json.dumps(content).encode()
    _write_set(files, folder)


def write_digit_folders(folder: Path, train: int = 600, seed: int = 0) -> None:
    """Write class folders of single digits. The higher ones are rare in the pool, as in the scenes."""
    digits = load_digits()
    held_out = np.arange(len(digits.target)) % 4 == 0
    chances = _SHARES[digits.target] * ~held_out
    pool = np.random.default_rng(seed).choice(len(chances), train, replace=False, p=chances / chances.sum())
    files = {}
    for split, rows in (("train", pool), ("val", np.flatnonzero(held_out))):
        for row in rows:
            glyph = Image.fromarray((digits.images[row] / 16 * 255).astype(np.uint8))
            glyph = glyph.resize((_CELL, _CELL), Image.Resampling.BICUBIC)
            files[f"{split}/{digits.target[row]}/{row:04d}.png"] = _png(glyph)
    _write_set(files, folder)


def _png(image: Image.Image) -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, "png", compress_level=1)
    return encoded.getvalue()


def _write_set(files: dict[str, bytes], folder: Path) -> None:
    """A new folder appears whole. One that exists is mended, unless it holds another data set."""
    with explained(f"cannot write the digits to {folder}"):
        present = (path for part in ("train", "val", "annotations") for path in (folder / part).rglob("[!.]*"))
        for path in present:
            if path.is_file() and path.relative_to(folder).as_posix() not in files:
                raise PpalError(f"{folder} holds another data set, with {path.name}; choose another folder")
        place = folder if folder.exists() else folder.with_name(f"{SCRATCH_PREFIX}{folder.name}")
        if place != folder:
            shutil.rmtree(place, ignore_errors=True)  # what a kill left
        for name, content in files.items():
            if not (place / name).is_file() or (place / name).read_bytes() != content:
                write_bytes(place / name, content)
        if place != folder:
            place.rename(folder)


def _scene(glyphs: list[Array], rng: np.random.Generator) -> tuple[Image.Image, list[list[int]]]:
    """Light digits on a dark, mottled ground, each in its own cell of a grid. Boxes are x, y, width, height."""
    ground = rng.integers(10, 90, (3, 4, 3), np.uint8)
    scene = Image.fromarray(ground).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
    columns, boxes = WIDTH // _CELL, []
    for glyph, cell in zip(glyphs, rng.permutation(columns * (HEIGHT // _CELL)).tolist(), strict=False):
        side = int(rng.integers(20, _CELL + 1))
        inked = np.flatnonzero(glyph.max(0) > 0.2)
        glyph = glyph[:, inked[0] : inked[-1] + 1]
        width = side * glyph.shape[1] // 8
        mask = Image.fromarray((glyph * 255).astype(np.uint8)).resize((width, side), Image.Resampling.BICUBIC)
        x = cell % columns * _CELL + int(rng.integers(_CELL - width + 1))
        y = cell // columns * _CELL + int(rng.integers(_CELL - side + 1))
        scene.paste(tuple(rng.integers(160, 256, 3).tolist()), (x, y), mask)
        boxes.append([x, y, width, side])
    return scene, boxes
