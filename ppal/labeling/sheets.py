"""Contact sheets: a batch at a glance."""

from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from ppal.files import atomic
from ppal.labeling.batch import Batch, colour

_COLUMNS, _ROWS = 8, 8
_SIDE, _CAPTION, _GAP = 256, 32, 6


def write_sheets(batch: Batch, files: list[Path], folder: Path) -> None:
    """`contact-sheet.jpg` has the first 64 picks, `contact-sheet-2.jpg` the next, and so on."""
    # Matplotlib's font has far more scripts than Pillow's own.
    package = Path(str(getattr(find_spec("matplotlib"), "origin", ""))).parent
    font = ImageFont.truetype(package / "mpl-data/fonts/ttf/DejaVuSans.ttf", 11, layout_engine=ImageFont.Layout.BASIC)
    for earlier in folder.glob("contact-sheet-[0-9]*.jpg"):  # a larger batch may have been written here
        earlier.unlink()
    across, down = _SIDE + _GAP, _SIDE + _CAPTION + _GAP
    for page, first in enumerate(range(0, len(files), _COLUMNS * _ROWS), 1):
        rows = range(first, min(len(files), first + _COLUMNS * _ROWS))
        size = min(len(rows), _COLUMNS) * across + _GAP, -(-len(rows) // _COLUMNS) * down + _GAP
        sheet = Image.new("RGB", size, "white")
        for at, row in enumerate(rows):
            place = _GAP + at % _COLUMNS * across, _GAP + at // _COLUMNS * down
            sheet.paste(_tile(batch, row, files[row], font), place)
        with atomic(folder / ("contact-sheet.jpg" if page == 1 else f"contact-sheet-{page}.jpg")) as scratch:
            sheet.save(scratch, quality=88)


def _tile(batch: Batch, row: int, file: Path, font: ImageFont.FreeTypeFont) -> Image.Image:
    width, height = batch.images.sizes[row].tolist()
    scale = _SIDE / max(width, height)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    try:
        with Image.open(file) as image:
            image.draft("RGB", size)
            picture = image.convert("RGB").resize(size, reducing_gap=2)
    except OSError, SyntaxError:  # Pillow is stricter than OpenCV and browsers
        picture = Image.fromarray(batch.images.rgb(row)).resize(size, reducing_gap=2)
    draw = ImageDraw.Draw(picture)
    for count, (name, box, _) in enumerate(sorted(batch.suggested[row], key=lambda one: -one[2])):
        x1, y1, x2, y2 = (value * scale for value in box)
        ink = colour(batch.classes.index(name))
        if batch.task == "detection":
            draw.rectangle((x1, y1, x2, y2), outline=ink, width=2)
        if count < 8:  # more names would hide the image
            top = max(0, y1 - 13)
            draw.rectangle((x1, top, x1 + font.getlength(name[:24]) + 4, top + 13), fill=ink)
            draw.text((x1 + 2, top), name[:24], "white", font)
    tile = Image.new("RGB", (_SIDE, _SIDE + _CAPTION), "#f0f0f0")
    tile.paste(picture, ((_SIDE - size[0]) // 2, (_SIDE - size[1]) // 2))
    name = " ".join(batch.images.names[row].split())
    reasons = ", ".join(f"{reason} {value:.3g}" for reason, value in batch.reasons[row].items())
    caption = f"{row + 1}. {name if len(name) <= 32 else '…' + name[-31:]}\n{reasons[:60]}"
    ImageDraw.Draw(tile).text((3, _SIDE + 2), caption, "black", font)
    return tile
