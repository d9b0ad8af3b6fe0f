import gzip
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from torchvision import datasets as torchvision_sets

from ppal import PpalError, datasets

PIXELS = np.random.default_rng(0).integers(0, 255, (8, 32, 32, 3), np.uint8)


def draw(root, names):
    for name, pixels in zip(names, PIXELS, strict=False):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / name)


def labels(part):
    assert part.task == "classification" and (part.counts == 1).all()
    return dict(zip(part.images.names, (part.classes[label] for label in part.labels), strict=True))


def test_class_folders_with_splits(tmp_path):
    draw(
        tmp_path,
        ["train/car/1.png", "train/train/deep/1.PNG", "train/.hidden/1.png", "valid/train/2.jpg", "test/3.jpg"],
    )
    data = datasets.load(tmp_path)
    assert labels(data.train) == {"car/1.png": "car", "train/deep/1.PNG": "train"}
    assert labels(data.val) == {"train/2.jpg": "train"}


def test_class_folders_without_splits_get_a_hold_out(tmp_path):
    draw(tmp_path, [f"{name}/{index}.png" for name in ("train", "car") for index in range(4)])
    data = datasets.load(tmp_path)
    assert (len(data.train), len(data.val), data.train.classes) == (6, 2, ("car", "train"))


@pytest.mark.parametrize(
    "folders", [("images", "masks"), ("train2017", "val2017"), ("train/images", "val/images"), ("cat",)]
)
def test_other_folders_of_images_are_not_taken_for_classes(tmp_path, folders):
    draw(tmp_path, [f"{folder}/1.png" for folder in folders])
    with pytest.raises(PpalError, match=r"found no labels|holds masks, but no classes\.txt"):
        datasets.load(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        'path,label\nim/a.png,"cat, big"\nim/b.png,007\n',
        "\ufeffMy labels;;\r\n\r\nID;Class ; File Name\r\n1;cat, big;im\\a.png\r\n;;\r\n2; 007 ;im\\b.png",
        "im/b.png\t007\nim/a.png\tcat, big",
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    draw(tmp_path, ["im/a.png", "im/b.png"])
    (tmp_path / "labels.csv").write_text(text)
    data = datasets.load(tmp_path)
    assert labels(data.train) | labels(data.val) == {"im/a.png": "cat, big", "im/b.png": "007"}


def test_csv_with_a_split_column(tmp_path):
    draw(tmp_path, ["a.png", "b.png"])
    (tmp_path / "all.csv").write_text("file,label,split\na.png,cat,Training\nb.png,cat,val")
    data = datasets.load(tmp_path / "all.csv")
    assert (labels(data.train), labels(data.val)) == ({"a.png": "cat"}, {"b.png": "cat"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label\na.png,cat\nb.png,\n", "line 3: no label"),
        ("path,label\na.png,cat\nc.png,dog\n", "c.png is missing"),
        ("path,label\na.png,cat\na.png,dog\n", "annotated twice"),
        ("path,label,split\na.png,cat,train\nb.png,cat,other\n", "line 3: the split 'other'"),
        ("path,label\na.png,cat, big\n", "line 2: more values than columns"),
        ('path,label\na.png,"cat\nb.png,dog\n', "is a quote left open"),
        ("filename,class,xmin\na.png,cat,3\n", "holds boxes"),
        ("one,two\n1,2\n", "found no header"),
    ],
)
def test_csv_faults(tmp_path, text, cause):
    draw(tmp_path, ["a.png", "b.png"])
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(PpalError, match=cause):
        datasets.load(tmp_path / "labels.csv").require_usable()


def test_tiny_imagenet(tmp_path):
    draw(
        tmp_path,
        ["train/n01/images/n01_0.JPEG", "train/n02/images/n02_0.JPEG", "val/images/val_0.JPEG", "test/images/t.JPEG"],
    )
    (tmp_path / "val/val_annotations.txt").write_text("val_0.JPEG\tn02\t0\t32\t44\t62\n")
    data = datasets.load(tmp_path)
    assert list(labels(data.train).values()) == ["n01", "n02"] and labels(data.val) == {"val_0.JPEG": "n02"}


@pytest.mark.parametrize(("folder", "suffix", "second"), [("MNIST/raw", "", "1"), ("fashion-mnist", ".gz", "Trouser")])
def test_mnist_files(tmp_path, folder, suffix, second):
    (tmp_path / folder).mkdir(parents=True)
    for prefix, rows in (("train", slice(6)), ("t10k", slice(6, 8))):
        for kind, array in (
            ("images-idx3", PIXELS[rows, :28, :28, 0]),
            ("labels-idx1", np.arange(8, dtype=np.uint8)[rows]),
        ):
            content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
            (tmp_path / folder / f"{prefix}-{kind}-ubyte{suffix}").write_bytes(
                gzip.compress(content) if suffix else content
            )
    data = datasets.load(tmp_path / folder.partition("/")[0])
    assert np.array_equal(data.val.images.pixels, PIXELS[6:, :28, :28, 0]) and data.val.labels.tolist() == [6, 7]
    assert labels(data.train)["train/000001"] == second


def test_the_real_fashion_mnist():
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    summary = datasets.summarise(folder)
    assert summary.images == 70_000 and set(summary.classes.values()) == {7000}


@pytest.mark.parametrize("kind", [torchvision_sets.CIFAR10, torchvision_sets.CIFAR100])
def test_cifar_files_are_unpickled_only_with_the_published_checksums(tmp_path, monkeypatch, kind):
    folder = tmp_path / kind.base_folder
    folder.mkdir()
    (folder / kind.meta["filename"]).write_bytes(pickle.dumps({kind.meta["key"]: ["plane", "car"]}))
    for index, (name, _) in enumerate([*kind.test_list, *kind.train_list]):
        rows = PIXELS[index, None].transpose(0, 3, 1, 2).reshape(1, -1)
        key = "labels" if kind is torchvision_sets.CIFAR10 else "fine_labels"
        (folder / name).write_bytes(pickle.dumps({"data": rows, key: [index % 2]}))
    with pytest.raises(PpalError, match="corrupted"):
        datasets.load(tmp_path)
    monkeypatch.setattr(torchvision_sets.cifar, "check_integrity", lambda *_: True)
    data = datasets.load(tmp_path)
    assert labels(data.val) == {"test/000000": "plane"} and np.array_equal(data.train.images.pixels[0], PIXELS[1])


def test_svhn_files(tmp_path, monkeypatch):
    for split, rows in (("train", slice(6)), ("test", slice(6, 8))):
        savemat(
            tmp_path / f"{split}_32x32.mat",
            {"X": PIXELS[rows].transpose(1, 2, 3, 0), "y": np.arange(3, 11)[rows, None]},
        )
    monkeypatch.setattr(torchvision_sets.svhn, "check_integrity", lambda *_: True)
    data = datasets.load(tmp_path)
    assert list(labels(data.val).values()) == ["9", "0"] and np.array_equal(data.val.images.pixels, PIXELS[6:])


def test_a_table_of_labels_wins_over_folders_and_other_tables_do_not(tmp_path):
    draw(tmp_path, ["day1/a.png", "day2/b.png"])
    (tmp_path / "notes.csv").write_text("day,weather\n1,rain")
    assert datasets.load(tmp_path).train.classes == ("day1", "day2")
    (tmp_path / "labels.csv").write_text("path,label\nday1/a.png,cat\nday2/b.png,dog")
    assert datasets.load(tmp_path).train.classes == ("cat", "dog")


def test_neither_the_order_nor_the_hold_out_depends_on_the_class_folder(tmp_path):
    def own_names(root, classes):
        draw(root, [f"{label}/{index}.png" for index, label in enumerate(classes)])
        data = datasets.load(root)
        return [[name[2:] for name in part.images.names] for part in (data.train, data.val)]

    assert own_names(tmp_path / "one", "aaaabbbb") == own_names(tmp_path / "other", "babbaaba")


def test_class_names_that_look_alike_are_one_class(tmp_path):
    draw(tmp_path, ["a.png", "b.png", "c.png"])
    (tmp_path / "labels.csv").write_text("path,label\na.png,le café\nb.png,le\u00a0 cafe\u0301\nc.png,Le café", "utf-8")
    summary = datasets.summarise(tmp_path)
    assert summary.classes == {"le café": 2, "Le café": 1} and "differ only in case" in summary.problems[0].message
