"""Time the statistics and the report at a usual size and at ten times that, on made-up results."""

import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

from ppal.datasets import Dataset, Images
from ppal.loop.comparison.summary import summarise
from ppal.report import page

STRATEGIES, ROUNDS, CLASSES, BOXES = ("random", "a", "b", "c", "d", "e"), 5, 80, 7


def made_up(rng: np.random.Generator, picks: int, classes: int) -> dict:
    names = [f"{index}.jpg" for index in range(picks * ROUNDS)]
    rounds = []
    for at in range(1, ROUNDS + 1):
        by_class = {f"class {index}": value for index, value in enumerate(rng.random(classes).tolist())}
        picked = names[at * picks : (at + 1) * picks]
        rounds.append(
            {
                "images": at * picks,
                "boxes": at * picks * BOXES + int(rng.integers(picks)),
                "metrics": {"AP": 0.1 * at**0.5 + rng.normal(0, 0.01)},
                "per_class": by_class,
                "class_difficulty": by_class,
                "picked": picked,
                "scores": [{"score": rng.random(), "rank": rank} for rank in range(len(picked))],
                "seconds": {"train": 60.0, "evaluate": 5.0, "predict": 9.0, "select": 1.0},
            }
        )
    return {"version": 1, "initial": names[:picks], "rounds": rounds}


def labelled(rng: np.random.Generator, count: int, classes: int, photo: Path) -> Dataset:
    """Every image is one 640×480 file, which is decoded anew for each thumbnail."""
    names, total = [f"{index}.jpg" for index in range(count)], count * BOXES
    images = Images(names, [str(photo)] * count, np.tile([640, 480], (count, 1)), np.zeros(count, int))
    corners = rng.random((total, 2)) * 380
    columns = rng.integers(classes, size=total), np.hstack([corners, corners + 90]), np.zeros(total, bool)
    return Dataset(images, tuple(f"class {i}" for i in range(classes)), np.full(count, BOXES), *columns, np.ones(total))


def measure(scale: int, folder: Path) -> dict[str, tuple[str, float]]:
    rng = np.random.default_rng(0)
    photo = folder / "photo.jpg"
    Image.fromarray(rng.integers(0, 256, (30, 40, 3), np.uint8)).resize((640, 480)).save(photo)
    runs = {(label, seed): made_up(rng, 40, CLASSES) for label in STRATEGIES for seed in range(5 * scale)}
    start = time.perf_counter()
    summarise(runs)
    rows = {"statistics": (f"{len(runs)} runs", time.perf_counter() - start)}
    picks, classes = 2000 * scale, CLASSES * scale
    run = SimpleNamespace(results=made_up(rng, picks, classes), labelled=labelled(rng, picks * ROUNDS, classes, photo))
    start = time.perf_counter()
    size = page.write_run("made up", "Run", run, folder).stat().st_size / 1e6
    rows["report"] = (
        f"{picks * ROUNDS:,} picks, {classes} classes, a page of {size:.1f} MB",
        time.perf_counter() - start,
    )
    return rows


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _, usual, large = (measure(scale, Path(folder)) for scale in (1, 1, 10))  # the first loads the fonts
    print("| work | usual size | time | ten times that | time | ratio |\n|---|---|---|---|---|---|")
    for work, (size, seconds) in usual.items():
        print(f"| {work} | {size} | {seconds:.3f} s | {large[work][0]} | {large[work][1]:.3f} s |", end=" ")
        print(f"{large[work][1] / seconds:.1f}× |")


if __name__ == "__main__":
    main()
