"""Watch the process's memory over a pool pass of many JPEG files, with every column and a tiny detector."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from detecting import config_for, learner_for, load, made_up_detector, name_hardware, now, parser_for, photos
from measuring import header, row

from ppal.learners import Request
from ppal.learners.ranks import Ranks
from ppal.loop.store import Store
from ppal.predictions import Shards
from ppal.progress import Progress

SIZES = (64, 48), (48, 64), (64, 40)


class Watch(Progress):
    """Prints a row after each tenth of the images."""

    def __init__(self) -> None:
        self.megabytes: list[float] = []

    @contextmanager
    def task(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        start = now()

        def show(done: int) -> None:
            if 10 * done >= total * (len(self.megabytes) + 1):
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                self.megabytes.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
                on_gpu = torch.cuda.memory_reserved() / 1e6 if torch.cuda.is_initialized() else 0
                row(f"{done:,}", f"{now() - start:.0f} s", f"{self.megabytes[-1]:,.0f} MB", f"{on_gpu:,.0f} MB")

        yield show


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--images", type=int, default=50_000)
    args = parser.parse_args()
    name_hardware(args.device)
    with tempfile.TemporaryDirectory() as scratch:
        folder, watch, config = Path(scratch), Watch(), config_for("ppal::quick/demo.py", args)
        config.val_dataloader.dataset.pipeline[1].scale = SIZES[0]
        data = photos(folder, args.images, args.seed, SIZES, classes=10)
        learner = learner_for(config, data, args.device)
        load(learner, made_up_detector(config, data.images, args.seed), folder)
        header("images", "time", "resident", "reserved on the GPU")
        requests = {"all": Request(learner.columns - {"pretrained"})}
        store = Store(folder, "model", requests, Ranks(device=args.device), watch)
        store.fill(learner.load(folder / "weights.pth"), data.images)
        paths = sorted((folder / "all").iterdir())
        boxes, written = sum(len(shard.labels) for shard in Shards(paths).shards()), sum(map(os.path.getsize, paths))
    print(f"\n{boxes:,} boxes in {written / 1e6:,.0f} MB of shards.")
    change = watch.megabytes[-1] - watch.megabytes[0]
    print(f"From the first tenth to the last, resident memory changed by {change:+.0f} MB.")


if __name__ == "__main__":
    main()
