"""Select from a million images in shards on disk: DCUS against a read of its columns, and then whole strategies.

The shards have 256 images each, as a run's do. Their boxes are drawn from a bank of made-up ones, and features are
stored in float16, which makes about 6 GB in a temporary folder. Every time includes opening the shards.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measuring import full_pool, hardware, header, in_child, peak_gb, row, seconds
from safetensors import safe_open

import ppal
from ppal import strategies
from ppal.arrays import in_groups
from ppal.predictions import Shards, write_shard

CLASSES, WIDTH, SHARD, BANK = 20, 256, 256, 200_000


def write_pool(folder: Path, images: int, boxes: int, columns: set[str]) -> list[Path]:
    rng, bank = np.random.default_rng(0), full_pool(0, np.full(BANK // 10, 10), WIDTH).only(columns)
    wide = {name: column.astype(np.float16) for name, column in bank.instance_columns.items() if name == "features"}
    paths = []
    for rows in in_groups(np.arange(images), SHARD):
        drawn = rng.integers(BANK, size=len(rows) * boxes)
        table = bank.take(rng.integers(len(bank), size=len(rows)))
        table.image_ids, table.counts = [f"images/{at:07d}.jpg" for at in rows], np.full(len(rows), boxes)
        table.instance_columns = {name: column[drawn] for name, column in (bank.instance_columns | wide).items()}
        paths.append(folder / f"{len(paths):06d}.safetensors")
        write_shard(paths[-1], table)
    return paths


def select(name: str, paths: list[Path], budget: int, labelled: ppal.Predictions | None = None) -> None:
    context = ppal.Context(np.random.default_rng(0), np.linspace(0, 1, CLASSES), labelled, labelled)
    assert len(set(strategies.create(name).select(Shards(paths), budget, context).image_ids)) == budget


def bare_read(paths: list[Path]) -> None:
    """The ids and the three columns, by safetensors alone."""
    ids = []
    for path in paths:
        with safe_open(path, "np") as file:
            ids += json.loads(file.metadata()["ppal"])["image_ids"]
            for name in ("counts", "instance/labels", "instance/scores"):
                file.get_tensor(name)


def checked_read(paths: list[Path]) -> None:
    for shard in Shards(paths).shards():
        shard.only(())


def from_disk(job: Callable[[], None], paths: list[Path]) -> float:
    """The time of `job` once the files have left the page cache."""
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return seconds(job)


def scoring(paths: list[Path], budget: int, cold: bool) -> list[str]:
    jobs = lambda: bare_read(paths), lambda: checked_read(paths), lambda: select("dcus", paths, budget)
    bare, checked, ours = (from_disk(job, paths) if cold else seconds(job, 3) for job in jobs)
    times = [f"{took:.2f} s" for took in (bare, checked, ours)]
    return [*times, f"**{ours / bare:.1f}×**, {ours / checked:.1f}×", f"{peak_gb():.2f} GB"]


def selecting(name: str, paths: list[Path], budget: int) -> list[str]:
    labelled = full_pool(1, np.full(budget, 10), WIDTH)
    return [f"{seconds(lambda: select(name, paths, budget, labelled)):.0f} s", f"{peak_gb():.1f} GB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=1_000_000)
    parser.add_argument("--strategies", nargs="*", default=["ppal", "auto"])
    parser.add_argument("--folder", type=Path, help="where to put the temporary folder; it should be on a disk")
    args = parser.parse_args()
    budget, columns = args.images // 100, {"features"}
    for name in args.strategies:
        columns = columns.union(
            *({*s.needs.columns, *s.needs.optional} for s in strategies.create(name).stages.values())
        )
    print(hardware())

    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        header(f"DCUS over {args.images:,} images", "from", "bare read", "`Shards` read", "DCUS", "ratios", "peak")
        for name, boxes, stored in [("30 boxes", 30, set()), (f"10 boxes, beside {WIDTH} features", 10, columns)]:
            paths = in_child(write_pool, Path(folder) / str(boxes), args.images, boxes, stored)
            row(name, "the page cache", *in_child(scoring, paths, budget, False))
            if not stored and hasattr(os, "posix_fadvise"):
                row(name, "the disk", *in_child(scoring, paths, budget, True))
        header(f"{budget:,} of {args.images:,} images × 10 boxes × {WIDTH}", "time", "peak memory")
        for name in args.strategies:
            if (meant := strategies.resolve(name)) != name and meant in args.strategies:
                row(f"`{name}`", f"is `{meant}`", "")
            else:
                row(f"`{name}`", *in_child(selecting, name, paths, budget))


if __name__ == "__main__":
    main()
