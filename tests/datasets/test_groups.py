"""Identity, and groups of near copies."""

import os
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from ppal import datasets
from ppal.datasets import groups, identity
from ppal.datasets.agreement import agree
from ppal.progress import Progress
from tests.project.scenes import assert_no_scene_on_both_sides, frames_of, picture, save, write_labelled


def test_a_second_scan_reads_only_what_was_touched_even_if_length_and_time_are_as_before(tmp_path, monkeypatch):
    folder, memo, read = tmp_path / "images", tmp_path / "memo", []
    for seed in range(4):
        os.utime(save(picture(seed), folder / f"{seed}.bmp"), (1e9, 1e9))
    time.sleep(0.05)
    first = datasets.scan(folder, memo).images.digests
    for old, new in (("0.bmp", "spare"), ("1.bmp", "0.bmp"), ("spare", "1.bmp")):
        (folder / old).rename(folder / new)
    os.utime(save(picture(9), folder / "2.bmp"), (1e9, 1e9))
    read_whole = identity.read_whole
    monkeypatch.setattr(identity, "read_whole", lambda path: read.append(path[-5:]) or read_whole(path))
    second = datasets.scan(folder, memo).images.digests
    assert read == ["0.bmp", "1.bmp", "2.bmp"]
    assert second[[1, 0, 3]].tolist() == first[[0, 1, 3]].tolist() and second[2] not in first
    memo.write_bytes(b"damaged")
    assert datasets.scan(folder, memo).images.digests.tolist() == second.tolist()


@given(st.integers(0, 99), st.integers(1, 600))
def test_groups_are_the_components_of_all_near_pairs(seed, count):
    rng = np.random.default_rng(seed)
    rows = np.pad(rng.integers(0, 24, (count, 3)) * 0.14, [(0, 0), (0, groups.SIGNATURE_WIDTH - 3)]).astype(np.float16)
    rows[rng.random(count) < 0.1] = np.nan
    _, labels = connected_components(cdist(rows.astype(float), rows.astype(float)) <= groups.RADIUS, directed=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(groups, "_BLOCK_VALUES", 1)
        assert groups.find_groups(rows)[0].tolist() == [labels.tolist().index(label) for label in labels]


def test_a_drawn_split_cuts_no_group_and_the_users_own_is_counted(tmp_path):
    files = [
        save(image, tmp_path / f"{seed}-{at}.{('png', 'jpg', 'webp')[at]}")
        for seed in range(15)
        for at, image in enumerate(frames_of(seed))
    ]
    data = datasets.load(write_labelled(tmp_path, files))
    assert_no_scene_on_both_sides([data.train.images.names, data.val.images.names])
    assert (len(data.train), len(data.val), data.problems) == (36, 9, [])
    own = write_labelled(tmp_path, [*files[:2], *files[3:5], *files[-3:]]).rename(tmp_path / "val.json")
    data = datasets.load(write_labelled(tmp_path, files[2:6:3] + files[6:-3]), own)
    assert "4 of the 7 evaluation images have a near copy" in str(data.problems[0])


def test_a_fixed_cameras_images_can_still_be_split(tmp_path):
    files = []
    for at in range(20):
        image = picture(0)
        image.paste((0, 0, 0), (6 * at, 2, 6 * at + 6, 12))
        files.append(save(image, tmp_path / f"{at}.png"))
    data = datasets.load(write_labelled(tmp_path, files))
    assert 2 <= len(data.val) <= 8 and "look alike" in str(data.problems[0])


def test_on_real_photos_copies_are_found_and_others_left_apart(shared, tmp_path):
    from PIL import Image

    for file in sorted((shared / "data/voc-100/images").iterdir()):
        image = Image.open(file)
        save(image, tmp_path / f"{file.stem}-a.png", compress_level=0)
        smaller = image.crop((image.width // 100, 0, *image.size)).resize((image.width // 3, image.height // 3))
        save(smaller, tmp_path / f"{file.stem}-b.jpg", quality=40)
    found, _ = groups.find_groups(groups.signatures(datasets.scan(tmp_path).images, Progress()))
    assert found.tolist() == [row - row % 2 for row in range(200)]


def test_two_people_agree_if_their_boxes_pair_up():
    left, right = ("a", 0, 0, 10, 10), ("a", 3, 0, 13, 10)
    assert agree([left, right], [("a", 1, 0, 11, 10), ("a", -1, 0, 9, 10)]) and agree([], [])
    assert not agree([left, right], [left])
    assert not agree([left, left], [left, ("a", 50, 0, 60, 10)]) and not agree([left], [("b", *left[1:])])
