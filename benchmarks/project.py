"""The commands of a project on a folder of many image files, each in a process of its own.

The detector is the demo's, and it scores a sample of the pool (`al.subset`), so the times are those of the ledger and
the folder. `pass_memory.py` measures the pass itself.
"""

import argparse
import io
import json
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


def command(*arguments: object) -> str:
    def call() -> None:
        try:
            ppal([str(argument) for argument in arguments])
        except SystemExit as end:
            assert not end.code

    with redirect_stdout(io.StringIO()):
        return f"{seconds(call):.1f} s, {peak_gb():.1f} GB"


def measure(folder: Path, count: int) -> dict[str, str]:
    write_images(folder, count)
    work, images, answers = folder / "work", ["--images", folder / "images"], folder / "answers.json"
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
    sizes, columns = parser.parse_args().images, []
    for count in sizes:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(measure(Path(folder), count))
    print(hardware())
    header("command, with batches of 200", *(f"{count:,} images" for count in sizes))
    for name in columns[0]:
        row(f"`{name}`", *(times[name] for times in columns))


if __name__ == "__main__":
    main()
