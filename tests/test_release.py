"""What release 0.2.1 stored opens whole. That release is taken from the repository's history, and run."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from io import BytesIO

import pytest

from ppal.loop.ledger import Ledger
from tests.project.annotator import picks_of, status_of, succeeds
from tests.project.scenes import (
    RECIPE,
    assert_no_scene_on_both_sides,
    counts,
    exported,
    frames_of,
    on_their_squares,
    picture,
    save,
    studio_export,
    write_labelled,
)
from tests.support import ROOT, outcome_of, ppal_cli, results_of

RELEASE = "422c0b9"
SHORT = [RECIPE[1], "--initial", 4, "--budget", 2, "--cfg-options", "train_cfg.max_epochs=1", "al.min_epoch_steps=1"]
RELEASED_CLI = """
import importlib.util, json, pkgutil, sys
pkgutil.find_loader = lambda name: getattr(importlib.util.find_spec(name), "loader", None)
from ppal.cli import main
for line in sys.stdin:
    try:
        main(json.loads(line))
    except SystemExit as end:
        print("ended", end.code, flush=True)
"""


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    place = tmp_path_factory.mktemp("release")
    history = subprocess.run(["git", "archive", RELEASE, "ppal", "configs"], cwd=ROOT, capture_output=True, check=False)
    if history.returncode:
        pytest.skip("needs the repository's history")
    with tarfile.open(fileobj=BytesIO(history.stdout)) as archive:
        archive.extractall(place / "code")
    place /= "user"
    clips = [
        save(image, place / f"clips/{seed}-{at}.png") for seed in range(10) for at, image in enumerate(frames_of(seed))
    ]
    write_labelled(place / "clips", clips)
    write_labelled(place / "earlier", [save(picture(seed), place / f"earlier/{seed}.png") for seed in range(20, 35)])
    for seed in range(40, 50):
        save(picture(seed), place / f"images/{seed}.bmp")
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=place)
    environment = os.environ | {"PYTHONPATH": str(place.parent / "code")}
    with subprocess.Popen([sys.executable, "-c", RELEASED_CLI], env=environment, **pipes) as old:

        def run(*arguments):
            print(json.dumps([*map(str, arguments)]), file=old.stdin, flush=True)
            said = []
            while not (line := old.stdout.readline() or "ended early").startswith("ended"):
                said.append(line)
            assert line == "ended 0\n", said
            return "".join(said)

        run("project", "init", "work", "--images", "images", "--labelled", "earlier", *RECIPE)
        run("project", "next", "work", "--budget", 4)
        run("project", "import", "work", studio_export(place / "work/batches/batch-001", place / "a.json"))
        run("project", "next", "work", "--budget", 3)
        (place / "status.json").write_text(run("project", "status", "work", "--json"))
        run("project", "init", "leaky", "--images", "clips", "--labelled", "clips", *RECIPE)
        run("project", "train", "leaky")
        run("run", *SHORT, "--data", "earlier", "--rounds", 1, "--work-dir", "run")
        run(
            "compare",
            *SHORT,
            "--data",
            "clips",
            "--rounds",
            1,
            "--strategies",
            "random",
            "--seeds",
            2,
            "--work-dir",
            "c",
        )
        old.stdin.close()
    return place


@pytest.fixture
def place(stored, tmp_path, monkeypatch):
    """A copy, in the first one's place."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(stored, tmp_path / "spare")
    monkeypatch.chdir(stored)
    yield stored
    shutil.rmtree(stored)
    shutil.move(tmp_path / "spare", stored)


def test_a_project_opens_as_it_was_and_goes_on(place):
    work, before, results = place / "work", json.loads((place / "status.json").read_text()), results_of(place / "work")
    now = status_of(work)
    assert now["images"] == before.pop("images") | dict(disputed=0) and now.items() >= before.items()
    assert Ledger(work).version() == 3 and "no new labels" in succeeds("project", "train", work)
    assert "4 unchanged" in succeeds("project", "import", work, place / "a.json")
    succeeds("project", "import", work, studio_export(work / "batches/batch-002", place / "b.json"))
    assert "training on" in succeeds("project", "next", work, "--budget", 1)
    assert [one["metrics"] for one in results_of(work)["rounds"][:2]] == [one["metrics"] for one in results["rounds"]]
    assert on_their_squares(exported(work, place / "out")) == 22


def test_a_project_finds_files_that_moved_before_it_was_opened_and_a_recipe_that_was_edited(place):
    work = place / "work"
    one, other, replaced, away = (place / "images" / name for name in picks_of(work / "batches/batch-001"))
    for old, new in ((one, place / "spare"), (other, one), (place / "spare", other), (away, place / "away.bmp")):
        old.rename(new)
    save(picture(99), replaced)
    with (work / "config.py").open("a") as config:
        config.write("\noptim_wrapper['optimizer']['lr'] /= 2\n")
    assert counts(work) == dict(labelled=17, pending=3, pool=4, missing=1)
    (place / "away.bmp").rename(place / "images/back.bmp")
    assert "training on" in succeeds("project", "train", work)
    assert on_their_squares(exported(work, place / "out")) == 18


def test_a_projects_hold_out_is_mended(place):
    assert "is mended" in succeeds("project", "train", place / "leaky")
    labels = exported(place / "leaky", place / "out")
    assert_no_scene_on_both_sides(
        [file.name for split, file, _ in labels if split == side] for side in ("train", "val")
    )
    status = status_of(place / "leaky")
    assert (len(labels), len(status["rounds"]), status["gain"]) == (30, 2, None) and "ran high" in status["notes"][0]


def test_a_run_is_extended_unless_its_data_has_changed(place):
    command, before = ["run", *SHORT, "--data", "earlier", "--work-dir", "run"], outcome_of(place / "run")
    save(picture(99), place / "earlier/20.png")
    assert "20.png" in ppal_cli(*command).err and Ledger(place / "run").version() == 2
    save(picture(20), place / "earlier/20.png")
    succeeds(*command, "--rounds", 1)
    assert outcome_of(place / "run") == before and Ledger(place / "run").version() == 3
    succeeds(*command, "--rounds", 2)
    assert len(results_of(place / "run")["rounds"]) == 3


def test_a_comparisons_hold_out_is_mended_alike_in_all_its_runs(place):
    folders = [place / f"c/random/seed-{seed}" for seed in range(3)]
    before = [results_of(folder) for folder in folders[:2]]
    succeeds("report", "c")
    command = "compare", *SHORT, "--data", "clips", "--rounds", 1, "--strategies", "random", "--work-dir", "c"
    assert "hold-out is mended" in succeeds(*command, "--seeds", 3)
    setups = [Ledger(folder).setup() for folder in folders]
    assert_no_scene_on_both_sides([setups[0]["pool"], setups[0]["evaluation"]])
    assert setups[0]["evaluation"] == setups[1]["evaluation"] == setups[2]["evaluation"]
    for folder, old, setup in zip(folders, before, setups, strict=False):
        new = results_of(folder)
        assert (new["initial"], new["rounds"][0]["picked"], len(new["rounds"])) == (
            old["initial"],
            old["rounds"][0]["picked"],
            2,
        )
        assert setup["earlier_scores"][0]["AP"] == old["rounds"][0]["metrics"]["AP"]
    assert "Runs to make: 0" in succeeds(*command, "--seeds", 3)
