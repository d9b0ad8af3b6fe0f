"""Time every strategy through `ppal.select`, at a usual size and with ten times the pool, the labels and the budget.

A scorer's job then grows 10×. A selector compares each pick with each candidate, so its job grows up to 100×.
"""

import argparse
from functools import partial

import numpy as np
from measuring import full_pool, hardware, header, row, seconds

import ppal
from ppal import strategies

WIDTH = 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=strategies.names())
    parser.add_argument("--images", type=int, default=5000)
    args = parser.parse_args()
    rng, sizes, jobs = np.random.default_rng(0), (args.images, 10 * args.images), []
    for images in sizes:
        pool, labelled = (full_pool(0, rng.integers(0, 21, count), WIDTH) for count in (images, images // 10))
        jobs.append(partial(ppal.select, pool, images // 50, labelled=labelled, class_difficulty=rng.random(20)))
    print(
        f"{hardware()}\n0 to 20 boxes an image, 20 classes, {WIDTH} features; the labelled set is a tenth of the pool"
    )
    header("strategy", *(f"{images // 50:,} of {images:,}" for images in sizes), "growth", "the job's growth")
    for name in args.names:
        jobs[0](name)  # imports what it needs
        usual, large = (seconds(partial(job, name)) for job in jobs)
        needed = "up to 100×" if strategies.create(name).selector and name != "random" else "10×"
        row(f"`{name}`", f"{usual:.3f} s", f"{large:.3f} s", f"{large / usual:.0f}×", needed)


if __name__ == "__main__":
    main()
