"""Newer formats, deep images, and files that the system will not give."""

import errno
import io
import os
import socket
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from ppal import datasets
from ppal.datasets import images
from ppal.datasets.contrast import to_bytes
from ppal.labeling.pictures import for_browsers

COARSE = np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8)
PHOTO = np.asarray(Image.fromarray(COARSE).resize((96, 64), Image.Resampling.BILINEAR))
RAMP = np.tile(np.linspace(0, 1, 96), (64, 1))
COLOURS = np.dstack([RAMP, RAMP[:, ::-1], RAMP / 2])


def tiff(values, planar=False, deflate=False, order="<", **more):
    """A TIFF by the specification, with a strip for each plane. `more` has tags such as t274=6."""
    values = np.atleast_3d(values)
    height, width, bands = values.shape
    stored = values.astype(values.dtype.newbyteorder(order))
    strips = [plane.tobytes() for plane in (stored.transpose(2, 0, 1) if planar else [stored])]
    strips = [zlib.compress(strip) for strip in strips] if deflate else strips
    starts = 8 + np.cumsum([0, *map(len, strips)])
    tags = {256: width, 257: height, 258: [8 * values.itemsize] * bands, 259: 8 if deflate else 1}
    tags |= {262: 2 if bands > 2 else 1, 273: starts[:-1], 277: bands, 278: height, 279: np.diff(starts)}
    tags |= {284: 2 if planar else 1, 339: ["uif".index(values.dtype.kind) + 1] * bands}
    tags |= {int(name[1:]): value for name, value in more.items()}
    entries, rest = b"", b""
    for tag, value in sorted(tags.items()):
        kind, size = (2, 1) if isinstance(value, str) else (4, 4) if tag in (273, 279) else (3, 2)
        body = value.encode() + b"\0" if kind == 2 else np.array(value, f"{order}u{size}").tobytes()
        entries += struct.pack(f"{order}HHI", tag, kind, len(body) // size)
        entries += body.ljust(4, b"\0") if len(body) <= 4 else struct.pack(f"{order}I", starts[-1] + len(rest))
        rest += body if len(body) > 4 else b""
    head = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(f"{order}I", starts[-1] + len(rest))
    return head + b"".join(strips) + rest + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def saved(pixels, kind, orientation=1, **options):
    exif, output = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    if kind == "HEIF":
        pillow_heif.from_pillow(Image.fromarray(pixels)).save(output, exif=exif.tobytes(), quality=90)
    else:
        Image.fromarray(pixels).save(output, kind, exif=exif, quality=90, **options)
    return output.getvalue()


def upright(pixels, orientation):
    image = Image.fromarray(pixels)
    image.getexif()[0x0112] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


def write(folder, content, name="a.png"):
    (folder / name).write_bytes(content)
    return str(folder / name)


def rgb(path):
    return images.decode(path)[..., ::-1].astype(int)


def stock_agrees(path):
    return np.array_equal(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR), images.decode(path))


@pytest.mark.parametrize(("kind", "name"), [("JPEG", "a.jfif"), ("AVIF", "a.AVIF"), ("HEIF", "a.heic")])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_once(tmp_path, kind, name, orientation):
    path = write(tmp_path, saved(PHOTO, kind, orientation), name)
    found, right = datasets.scan(tmp_path).images, upright(PHOTO, orientation)
    assert found.sizes.tolist() == [[right.shape[1], right.shape[0]]]
    assert np.abs(found.rgb(0).astype(int) - right).mean() < 3
    assert images.is_plain(path) == stock_agrees(path)
    shown = Image.open(io.BytesIO(for_browsers(found, 0)[1]))
    assert shown.format == "JPEG" and np.abs(np.asarray(shown, int) - right).mean() < 3


@pytest.mark.parametrize("kind", ["AVIF", "HEIF"])
@pytest.mark.parametrize("pixels", [PHOTO[..., 0], np.dstack([PHOTO, PHOTO[..., 0] * 0 + 200]), PHOTO[:33, :51]])
def test_grey_alpha_and_odd_sizes(tmp_path, kind, pixels):
    right = np.asarray(Image.fromarray(pixels).convert("RGB"))
    assert np.abs(rgb(write(tmp_path, saved(pixels, kind))) - right).mean() < 3


@pytest.mark.parametrize("kind", ["AVIF", "HEIF", "TIFF"])
def test_a_cut_file_is_damaged(tmp_path, kind):
    content = tiff(COLOURS.astype("f4")) if kind == "TIFF" else saved(PHOTO, kind)
    for end in np.linspace(1, len(content) - 40, 40).astype(int):
        with pytest.raises(images.BadImage) as caught:
            images.inspect(write(tmp_path, content[:end]))
        assert caught.value.damaged


@pytest.mark.parametrize(
    ("bands", "layout"),
    [(bands, {}) for bands in (1, 3, 4)]
    + [(bands, {"planar": True}) for bands in (1, 2, 3, 4)]
    + [(3, {"order": ">", "deflate": True, "planar": planar}) for planar in (False, True)]
    + [(bands, {"t262": 1, "t338": [0] * (bands - 1)}) for bands in (3, 4)],  # as GDAL writes them
    ids=str,
)
@pytest.mark.parametrize(
    ("dtype", "low", "span"),
    [
        ("i1", -120, 240),
        ("u2", 30000, 900),
        ("i2", -1000, 3000),
        ("u4", 4e9, 1e3),
        ("i4", -5e4, 1e5),
        ("f4", 0, 1e-6),
        ("f8", 293, 9),
    ],
)
def test_a_tiff_of_any_numbers_keeps_its_contrast(tmp_path, dtype, low, span, bands, layout):
    shades = np.dstack([COLOURS, np.ones_like(RAMP)])[..., {1: [0], 2: [0, 3], 3: [0, 1, 2], 4: [0, 1, 2, 3]}[bands]]
    path = write(tmp_path, tiff((low + span * shades).astype(dtype), **layout))
    assert images.inspect(path) == (96, 64, 8 * np.dtype(dtype).itemsize, 1)
    assert np.abs(rgb(path) - 255 * (COLOURS if bands > 2 else RAMP[..., None])).max() < 2
    assert not images.is_plain(path)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_image_is_turned(tmp_path, orientation):
    grey = PHOTO[..., 0]
    planes = tiff(PHOTO.astype("u2"), planar=True, t274=orientation)
    for content in planes, tiff(grey.astype("f4"), t274=orientation), saved(grey.astype("u2"), "PNG", orientation):
        path, right = write(tmp_path, content), upright(grey, orientation)
        assert images.inspect(path)[:2] == right.shape[::-1]
        assert np.corrcoef(rgb(path)[..., 0].ravel(), right.ravel())[0, 1] > 0.999


def test_a_tiffs_tags_are_heeded(tmp_path):
    values = (1000 * RAMP).astype("u2")
    assert np.abs(rgb(write(tmp_path, tiff(values, t262=0)))[..., 0] - 255 * (1 - RAMP)).max() < 1
    values[:9] = 700
    pixels = rgb(write(tmp_path, tiff(values, t42113="700")))[..., 0]
    assert not pixels[:9].any() and np.abs(pixels - 255 * RAMP)[values != 700].max() < 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (tiff(RAMP.astype("f2")), "16-bit floats"),
        (tiff(np.ones((8, 8, 6))), "6 bands"),
        (tiff(np.ones((8, 8, 4), "u2"), t262=5), "neither grey nor RGB"),
        (tiff(RAMP.astype("f4"), t259=34887), "compression 34887"),
    ],
    ids=["half floats", "bands", "CMYK", "LERC"],
)
def test_a_sound_tiff_that_cannot_be_read_is_not_called_damaged(tmp_path, content, cause):
    with pytest.raises(images.BadImage, match=cause) as caught:
        images.inspect(write(tmp_path, content))
    assert not caught.value.damaged


@pytest.mark.parametrize(
    ("suffix", "bits"), [(".png", 16), (".tif", 16), (".ppm", 16), (".jp2", 16), (".avif", 10), (".avif", 12)]
)
def test_a_narrow_band_reaches_model_and_annotator_alike(tmp_path, suffix, bits):
    values = (2 ** (bits - 1) + 200 * np.dstack([RAMP] * 3)).round().astype("u2")
    options = [cv2.IMWRITE_AVIF_DEPTH, bits, cv2.IMWRITE_AVIF_QUALITY, 100] if suffix == ".avif" else []
    options += [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] if suffix == ".jp2" else []
    path = write(tmp_path, cv2.imencode(suffix, values, options)[1].tobytes())
    assert images.inspect(path).bits == bits and not images.is_plain(path)
    assert np.abs(rgb(path) - 255 * RAMP[..., None]).max() < 3
    shown = Image.open(io.BytesIO(for_browsers(datasets.scan(tmp_path).images, 0)[1]))
    assert np.abs(np.asarray(shown) - rgb(path)).max() <= (0 if shown.format == "PNG" else 2)


def test_a_ten_bit_heic(tmp_path):
    values = (COLOURS * 65535).astype("u2")
    pillow_heif.from_bytes("RGB;16", (96, 64), values.tobytes()).save(path := str(tmp_path / "a.heic"), quality=95)
    assert images.inspect(path).bits == 10 and np.abs(rgb(path) - 255 * COLOURS).mean() < 2


@pytest.mark.parametrize("values", [(COLOURS * 65535).astype("u2"), (PHOTO // 4).astype("u2") * 257])
def test_a_sixteen_bit_photo_is_left_as_opencv_reads_it(tmp_path, values):
    path = write(tmp_path, cv2.imencode(".png", values)[1].tobytes())
    assert stock_agrees(path) and images.is_plain(path)


@settings(derandomize=True, max_examples=60)
@given(st.sampled_from(["u2", "i2", "i4", "f4", "f8"]), st.integers(5000, 20000), st.integers(20, 2000), st.data())
def test_fills_and_hot_pixels_take_no_contrast(dtype, low, span, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 999)))
    values = (low + span * rng.random((40, 50))).astype(dtype)
    limits = np.finfo(dtype) if dtype[0] == "f" else np.iinfo(dtype)
    fills = [limits.min, limits.max, 0, *([np.nan, np.inf, -np.inf, -9999] if dtype[0] == "f" else [])]
    rows = data.draw(st.integers(0, 25))
    values[:rows] = data.draw(st.sampled_from(fills))
    values[-1, :3] = rng.integers(30000, 32000, 3)
    pixels = to_bytes(values)
    shades = pixels[rows:-1].ravel()[np.argsort(values[rows:-1], axis=None)].astype(int)
    assert np.ptp(shades) >= 165 and (np.diff(shades) >= 0).all() and (pixels[-1, :3] == 255).all()


@pytest.mark.parametrize("levels", [[5], [0, 9], [1000, 3000, 65535], [0, 2000, 3000, 4000], [0, 900, 990, 60000]])
@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_small_things_on_a_flat_ground_stay_apart(levels, dtype):
    for ground in levels:
        values = np.full((50, 50), ground, dtype)
        values[0, : len(levels)] = levels
        assert (np.diff(to_bytes(values)[0, : len(levels)].astype(int)) >= 40).all()
    assert not to_bytes(np.full((2, 2), np.nan)).any()


def test_only_regular_files_are_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe.jpg")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket.jpg")
        for path in ("pipe.jpg", "socket.jpg", os.devnull, "."):
            for read in (images.inspect, images.decode, images.is_plain):
                with pytest.raises(images.BadImage, match="not a regular file"):
                    read(path)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("error", [OSError(errno.EIO, "Input/output error"), MemoryError()], ids=repr)
def test_a_read_that_fails_at_any_point_is_no_damage(tmp_path, monkeypatch, kind, error):
    path = write(tmp_path, saved(PHOTO, kind))

    class Failing(io.BytesIO):
        def read(self, *size):
            if next(reads) in failing:
                raise error
            return super().read(*size)

    monkeypatch.setattr(images, "open", lambda *_, **__: Failing((tmp_path / "a.png").read_bytes()), raising=False)
    for first in range(30):
        for failing in (range(first, first + 1), range(first, 999)):  # noqa: B007
            reads = iter(range(999))
            try:
                assert images.inspect(path)[:3] == (96, 64, 8)
            except images.BadImage as fault:
                assert fault.reason.startswith("unreadable") and not fault.damaged


def test_a_decoder_that_runs_out_of_memory_is_no_damage(tmp_path, monkeypatch):
    def full(*_):
        raise MemoryError

    path = write(tmp_path, saved(PHOTO, "PNG"))
    monkeypatch.setattr(cv2, "imdecode", lambda *_: None)
    monkeypatch.setattr(np, "empty", full)
    with pytest.raises(images.BadImage, match="out of memory"):
        images.decode(path)
