import hashlib
import io
import os
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ppal import PpalError, datasets
from ppal.datasets import images
from tests.datasets.test_readers import TRUTH, contents, write_coco

NOISE = np.random.default_rng(0).integers(0, 255, (90, 160, 3), np.uint8)


def encoded(kind="JPEG", mode="RGB", orientation=None, **options):
    image = Image.fromarray(NOISE[..., 0].astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(NOISE)
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    output = io.BytesIO()
    image.convert(mode).save(output, kind, **options)
    return output.getvalue()


def segment(marker, body):
    return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body


def with_late_exif(png):
    start = png.index(b"eXIf") - 4
    end = start + int.from_bytes(png[start : start + 4]) + 12
    return png[:start] + png[end:-12] + png[start:end] + png[-12:]


JPEG, TURNED = encoded(), encoded(orientation=6)
WHOLE = {
    **{
        f"{kind}-{turn}": encoded(kind, orientation=turn)
        for kind in ("JPEG", "PNG", "WEBP", "TIFF")
        for turn in (3, 5, 8)
    },
    **{f"{kind}-{mode}": encoded(kind, mode) for kind in ("PNG", "TIFF") for mode in ("L", "RGBA", "I;16", "P", "1")},
    "BMP": encoded("BMP"),
    "GIF": encoded("GIF"),
    "CMYK": encoded(mode="CMYK"),
    "progressive": encoded(progressive=True),
    "late EXIF": with_late_exif(encoded("PNG", orientation=6)),
    "XMP": encoded(xmp=b'<x tiff:Orientation="6"/>'),
    "XMP before EXIF": TURNED[:2] + segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0<x/>") + TURNED[2:],
    "broken EXIF": JPEG[:2] + segment(0xE1, b"Exif\0\0nonsense") + JPEG[2:],
    "filler": JPEG[:20] + b"\xff\xff\xff" + JPEG[20:],
    "JPEG with a trailer": JPEG + b"video" * 3000,
    "PNG with a trailer": encoded("PNG") + bytes(99_000),
}
CUT = {kind: encoded(kind) for kind in ("JPEG", "PNG", "WEBP", "TIFF", "BMP")}
CUT["thumbnail"] = JPEG[:2] + segment(0xE2, JPEG[-50:]) + JPEG[2:]


@pytest.mark.parametrize("name", WHOLE)
def test_the_listed_size_is_the_decoded_one(tmp_path, name):
    data = WHOLE[name]
    (tmp_path / "a.JPG").write_bytes(data)
    found = datasets.scan(tmp_path).images
    seen = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    assert found.sizes.tolist() == [[seen.shape[1], seen.shape[0]]]
    assert np.array_equal(found.rgb(0), seen[..., ::-1])
    assert found.digests.astype(">i8").tobytes() == hashlib.sha256(data).digest()[:8]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("orientation", range(9))
def test_the_header_has_the_orientation(tmp_path, kind, orientation):
    (tmp_path / "a.jpg").write_bytes(encoded(kind, orientation=orientation))
    assert images.inspect(str(tmp_path / "a.jpg")).orientation == max(1, orientation)


@given(st.sampled_from(sorted(CUT)), st.floats(0, 0.95))
def test_a_file_cut_anywhere_is_unreadable(tmp_path_factory, kind, share):
    path = tmp_path_factory.getbasetemp() / "cut.jpg"
    path.write_bytes(CUT[kind][: int(share * len(CUT[kind]))])
    with pytest.raises(images.BadImage) as caught:
        images.inspect(str(path))
    assert caught.value.damaged


def test_a_scan_names_what_it_passes_over(tmp_path, monkeypatch):
    frame = JPEG.index(b"\xff\xc0") + 5
    files = {
        "b/猫 1.JPEG": JPEG,
        "a.png": encoded("PNG"),
        "cut.jpg": JPEG[:-3000],
        "unfilled.jpg": JPEG[:-3000] + bytes(3000),
        "empty.jpg": b"",
        "text.png": b"404 Not Found",
        "vast.jpg": JPEG[:frame] + b"\xf0\x00\xf0\x00" + JPEG[frame + 4 :],
        "long.jpg": JPEG + bytes(100_000),
        os.fsdecode(b"caf\xe9.jpg"): JPEG,
        **dict.fromkeys(["._a.jpg", ".cache/a.jpg", "notes.txt", "batch/a.jpg", f"batch/{datasets.IGNORE_MARK}"], JPEG),
    }
    for name, data in files.items():
        (tmp_path / "pool" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pool" / name).write_bytes(data)
    (tmp_path / "beside").mkdir()
    (tmp_path / "beside/c.jpg").write_bytes(JPEG)
    for name, target in {"a": "b", "b/loop": "..", "up": "..", "linked": "../beside", "gone.jpg": "no"}.items():
        (tmp_path / "pool" / name).symlink_to(target)
    monkeypatch.setattr(images, "MAX_IMAGE_BYTES", 100_000)
    found = datasets.scan(tmp_path / "pool")
    assert found.images.names == ["a.png", "b/猫 1.JPEG", "linked/c.jpg"]
    assert found.images.paths == [str(tmp_path / "pool" / name) for name in found.images.names]
    causes = {"cut.jpg": "truncated", "unfilled.jpg": "truncated", "empty.jpg": "empty", "text.png": "corrupt"}
    causes |= {"vast.jpg": "pixels", "long.jpg": "GiB", "caf\\xe9.jpg": "UTF-8", "gone.jpg": "missing"}
    assert {name: causes[name] for name, reason in found.unreadable.items() if causes[name] in reason} == causes
    assert datasets.copies(found.images, found.images.take(np.array([2]))) == {1: 0, 2: 0}


@pytest.mark.parametrize("content", [None, b"", JPEG[:-3000], TURNED], ids=["gone", "empty", "cut", "replaced"])
def test_an_image_that_spoils_after_the_scan_is_an_error(tmp_path, content):
    (path := tmp_path / "a.jpg").write_bytes(JPEG)
    found = datasets.scan(tmp_path).images
    path.unlink() if content is None else path.write_bytes(content)
    with pytest.raises(PpalError, match=r"the image .*a\.jpg"):
        found.rgb(0)


def test_a_damaged_image_is_passed_over_unless_none_is_left(tmp_path):
    write_coco(tmp_path)
    (tmp_path / "images/b é.jpg").write_bytes(JPEG[:900])
    data = datasets.load(tmp_path)
    data.require_usable()
    assert contents(data) == {name: TRUTH[name] for name in ("a.jpg", "c.JPG")}
    assert [problem.message[-35:] for problem in data.problems] == ["s/b é.jpg is truncated; passed over"]
    for name in TRUTH:
        (tmp_path / "images" / name).write_bytes(b"")
    with pytest.raises(PpalError, match="none of the images can be read"):
        datasets.load(tmp_path).require_usable()
