"""The commands of a project on a folder of many image files, each in a process of its own.

The detector is the demo's, and it scores a sample of the pool (`al.subset`), so the times are those of the ledger and
the folder. `pass_memory.py` measures the pass itself. `--beside` times another checkout's code on the same files.
"""

import argparse
import io
import json
import os
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from measuring import hardware, header, in_child, peak_gb, row, seconds

from ppal.cli import main as ppal
from ppal.datasets.digits import write_digit_scenes

OPTIONS = ["al.subset=2000", "train_cfg.max_epochs=2", "al.min_epoch_steps=20"]


def write_images(folder: Path, count: int) -> None:
    """Copies of a few small scenes, each made distinct by a comment."""
    from PIL import Image

    write_digit_scenes(folder / "scenes", train=50, val=1)
    sources = []
    for path in sorted((folder / "scenes/train").iterdir()):
        Image.open(path).save(content := io.BytesIO(), "JPEG")
        sources.append(content.getvalue())
    for index in range(count):
        if not index % 1000:
            (place := folder / f"images/{index // 1000:04d}").mkdir(parents=True)
        source, comment = sources[index % len(sources)], b"\xff\xfe\x00\x0a%08d" % index
        (place / f"{index:07d}.jpg").write_bytes(source[:-2] + comment + source[-2:])


def write_answers(batch: Path, file: Path) -> None:
    """The same box in every image."""
    tasks = json.loads((batch / "label-studio/tasks.json").read_bytes())
    value = {"x": 10, "y": 10, "width": 20, "height": 30, "rectanglelabels": ["digit"]}
    result = [{"id": "a", "type": "rectanglelabels", "from_name": "label", "to_name": "image", "value": value}]
    file.write_text(json.dumps([task | {"annotations": [{"id": 1, "result": result}]} for task in tasks]))


def read_all(folder: Path) -> str:
    """What the disk allows a first scan."""

    def read() -> None:
        for place, _, names in os.walk(folder):
            for name in names:
                with open(f"{place}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                    file.read()

    return f"{seconds(read):.1f} s"


def command(*arguments: object) -> str:
    def call() -> None:
        try:
            ppal([str(argument) for argument in arguments])
        except SystemExit as end:
            assert not end.code

    with redirect_stdout(io.StringIO()):
        return f"{seconds(call):.1f} s, {peak_gb():.1f} GB"


def measure(folder: Path) -> dict[str, str]:
    folder.mkdir()
    work, images, answers = folder / "work", ["--images", folder.parent / "images"], folder / "answers.json"
    recipe = ["--classes", "digit", "--config", "ppal::quick/demo.py", "--cfg-options", *OPTIONS]
    times = {"project init": in_child(command, "project", "init", work, *images, *recipe)}
    times["project next, with no model"] = in_child(command, "project", "next", work, "--budget", 200)
    write_answers(work / "batches/batch-001", answers)
    times["project import"] = in_child(command, "project", "import", work, answers)
    times["project next, with training"] = in_child(command, "project", "next", work, "--budget", 200)
    times["project status"] = in_child(command, "project", "status", work)
    times["project export"] = in_child(command, "project", "export", work, folder / "out")
    model = ["--detector", folder / "out/config.py", "--checkpoint", folder / "out/model.pth", "--budget", 200]
    times["select"] = in_child(
        command, "select", *images, *model, "--out", folder / "batch", "--cfg-options", OPTIONS[0]
    )
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT")
    args, columns = parser.parse_args(), {}
    for count in args.images:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            os.environ["XDG_CACHE_HOME"] = scratch
            write_images(folder, count)
            bare = {"a bare read of every file": read_all(folder / "images")}
            columns[f"{count:,} images"] = bare | measure(folder / "own")
            if args.beside:
                sys.path.insert(0, str(args.beside))  # which the commands' processes inherit
                columns[f"{count:,}, the other checkout"] = bare | measure(folder / "other")
                sys.path.pop(0)
    print(hardware())
    header("command, with batches of 200", *columns)
    for name in next(iter(columns.values())):
        row(name, *(times[name] for times in columns.values()))


if __name__ == "__main__":
    main()
