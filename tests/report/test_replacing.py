"""Reports and the demo's data are whole, and never a mix, wherever their writing stops."""

import itertools
import os
import shutil

import pytest

from ppal import PpalError
from ppal.datasets.digits import write_digit_folders, write_digit_scenes
from ppal.files import write_bytes
from ppal.report import page
from ppal.report.replacing import replacing
from tests.report.made_up import outcome_with


class Killed(BaseException):
    pass


def stopped(monkeypatch, steps, work):
    """Whether `work` was cut short. After `steps` renamings and removals none succeeds, so nothing is cleaned up."""
    count = itertools.count()

    def limited(real):
        def step(*arguments, **options):
            if next(count) >= steps:
                raise Killed
            return real(*arguments, **options)

        return step

    with monkeypatch.context() as patch:
        for name in ("replace", "rename", "unlink"):
            patch.setattr(os, name, limited(getattr(os, name)))
        try:
            work()
        except Killed:
            return True
    return False


def contents(folder):
    files = (path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file())
    return {str(name): (folder / name).read_bytes() for name in files if not name.parts[0].startswith(".")}


def report(tag, *names):
    footer = f"{tag}<footer>Written beside this page: {', '.join(names)}.</footer>"
    return dict.fromkeys(names, tag.encode()) | {"index.html": footer.encode()}


def write(files, out):
    with replacing(out) as scratch:
        for name, content in files.items():
            write_bytes(scratch / name, content)


def test_a_report_stopped_at_any_step(tmp_path, monkeypatch):
    old, new, last = report("old", "a.csv", "b.png"), report("new", "a.csv", "c.pdf"), report("last", "d.csv")
    for steps in itertools.count():
        write(old | {"mine.csv": b"mine"}, out := tmp_path / str(steps))
        killed = stopped(monkeypatch, steps, lambda: write(new, out))
        found = contents(out)
        assert found.pop("mine.csv") == b"mine"
        assert found.items() <= old.items() or found.items() <= new.items()
        assert "index.html" not in found or found in (old, new)
        write(last, out)
        assert contents(out) == last | {"mine.csv": b"mine"} and not list(out.glob(".*"))
        if not killed:
            break
    assert steps > 8 and found == new


def test_a_report_leaves_no_figure_of_the_one_before(tmp_path):
    outcome, out = outcome_with(tmp_path), tmp_path / "report"
    page.write_run("title", "Run", outcome, out)
    assert (out / "learning-curve.png").is_file()
    outcome.results["rounds"].clear()
    page.write_run("title", "Run", outcome, out)
    assert sorted(contents(out)) == ["classes.csv", "index.html", "picks.csv", "rounds.csv"]


def test_the_demos_data_appears_whole(tmp_path, monkeypatch):
    folder = tmp_path / "images"
    write_digit_scenes(tmp_path / "whole", train=2, val=1)
    whole = contents(tmp_path / "whole")
    for steps in range(11):
        assert stopped(monkeypatch, steps, lambda: write_digit_scenes(folder, train=2, val=1)) and not folder.exists()
    write_digit_scenes(folder, train=2, val=1)
    assert contents(folder) == whole and not list(tmp_path.glob(".*"))
    shutil.rmtree(folder / "val")
    write_digit_scenes(folder, train=2, val=1)
    with pytest.raises(PpalError, match="holds another data set"):
        write_digit_folders(folder)
    assert contents(folder) == whole
