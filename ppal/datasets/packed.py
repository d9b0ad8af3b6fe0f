"""Classification sets that pack their images into a few files: CIFAR-10 and -100, MNIST, Fashion-MNIST and SVHN."""

import gzip
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy from torchvision.datasets import CIFAR10, CIFAR100, SVHN, FashionMNIST

from ppal.arrays import Array
from ppal.datasets.dataset import Dataset, Images
from ppal.datasets.identity import digest_of
from ppal.datasets.records import Part
from ppal.errors import PpalError, explained

_CIFAR_FOLDERS = ("cifar-10-batches-py", "cifar-100-python")


def read_packed(root: Path) -> list[Part]:
    """The set in `root`, which is the folder of its files or the `root` that torchvision was given; or no parts."""
    places = [root, *(root / inner for inner in (*_CIFAR_FOLDERS, "raw", "MNIST/raw", "FashionMNIST/raw"))]
    marks = {"train-images*idx3-ubyte*": _mnist, "train_32x32.mat": _svhn}
    found = [(place, read) for place in places for mark, read in marks.items() if any(place.glob(mark))]
    found += [(place, _cifar) for place in places if place.name in _CIFAR_FOLDERS and place.is_dir()]
    if len(found) > 1:
        raise PpalError(f"{root}: holds several data sets; name one of {', '.join(str(place) for place, _ in found)}")
    for place, read in found:
        with explained(f"cannot read the data set in {place}"):
            return [_part(place, split, *read(place, split)) for split in ("train", "test")]
    return []


def _cifar(folder: Path, split: str) -> tuple[Array, Any, Sequence[str]]:
    """The files are pickles. torchvision opens them only if their checksums are the published ones."""
    data = (CIFAR10 if folder.name == CIFAR10.base_folder else CIFAR100)(folder.parent, train=split == "train")
    return data.data, data.targets, data.classes


def _svhn(folder: Path, split: str) -> tuple[Array, Any, Sequence[str]]:
    data = SVHN(folder, split)
    return data.data.transpose(0, 2, 3, 1), data.labels, "0123456789"


def _mnist(folder: Path, split: str) -> tuple[Array, Any, Sequence[str]]:
    """The IDX files, gzipped or not. torchvision would read them only unpacked and in its own folders."""

    def read(kind: str) -> Array:
        name = f"{'train' if split == 'train' else 't10k'}-{kind}"
        path = min((path for path in folder.glob(f"{name}*ubyte*") if path.is_file()), default=folder / name)
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape)).reshape(shape.tolist())

    fashion = "fashion" in "".join(folder.parts[-2:]).lower()  # the files of the two sets have the same names
    return read("images"), read("labels"), FashionMNIST.classes if fashion else "0123456789"


def _part(folder: Path, split: str, pixels: Array, labels: Any, classes: Sequence[str]) -> Part:
    labels, pixels = np.asarray(labels, np.int64), np.ascontiguousarray(pixels)
    if labels.shape != pixels.shape[:1] or labels.max() >= len(classes):
        raise PpalError(f"{folder}: the {split} labels do not fit its {len(pixels)} images and {len(classes)} classes")
    names = [f"{split}/{index:06d}" for index in range(len(pixels))]
    sizes = np.tile(pixels.shape[2:0:-1], (len(pixels), 1))
    digests = np.array([digest_of(image.data) for image in pixels], np.int64)
    images = Images(names, [f"{folder}/{name}" for name in names], sizes, digests, pixels)
    frames, ones = np.pad(sizes, [(0, 0), (2, 0)]).astype(np.float64), np.ones(len(pixels), np.int64)
    dataset = Dataset(images, tuple(classes), ones, labels, frames, ones == 0, sizes.prod(1), "classification")
    return Part(split, folder, list(classes), [], task="classification", packed=dataset)
