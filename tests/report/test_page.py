import csv
import os
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from rich.console import Console

from ppal.loop.comparison.summary import summarise
from ppal.report import figures, grids, page, tables, thumbnails
from tests.report.made_up import CLASSES, FORMULAS, GREEN, MARKUP, outcome_with, results_with


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.pieces = [], []
        self.feed(html)
        self.text = " ".join(self.pieces)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.pieces.append(data.strip())

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]

    def thumbnails(self):
        return [one for one in self.all("img") if one["src"].startswith("data:image/jpeg")]


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    return page.write_run(MARKUP, "Run", outcome_with(folder), folder)


@pytest.fixture
def render(tmp_path, monkeypatch):
    """A page with blank figures, since drawing them takes most of the time."""
    monkeypatch.setattr(figures, "save", lambda *_: None)
    monkeypatch.setattr(figures, "as_svg", lambda _: b"")
    return lambda outcome: Parsed(page.write_run("title", "Run", outcome, tmp_path).read_text(encoding="utf-8"))


def assert_names_stay_text(parsed):
    assert all(name.strip() in parsed.pieces for name in CLASSES)
    assert f"{MARKUP} 10.png" in parsed.pieces
    assert not parsed.all("b") and not parsed.all("script") and not parsed.all("link")
    for _, attributes in parsed.tags:
        assert "onerror" not in attributes and "href" not in attributes
        assert attributes.get("src", "data:").startswith("data:")


def test_the_page_holds_everything_and_names_stay_text(written):
    parsed = Parsed(written.read_text(encoding="utf-8"))
    assert_names_stay_text(parsed)
    assert len(parsed.thumbnails()) == len(parsed.all("rect")) == 6 + 10 + 10
    assert {"AP by class", "Difficulty by class", "Time by phase", "dcus", "-0.25", "0.500"} <= set(parsed.pieces)
    for name in ("learning-curve", "per-class", "difficulty", "time"):
        pdf = written.with_name(f"{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
        with Image.open(written.with_name(f"{name}.png")) as image:
            assert image.width > 600


def test_names_stay_text_in_figures(tmp_path):
    grid = grids.class_grids(outcome_with(tmp_path, classes=(*CLASSES, "a\0\udcff")).results["rounds"])["per-class"]
    drawn = Parsed(figures.as_svg(figures.heat_map(grid)).decode())
    assert {r"$\frac{1$ and $x^2$", f"{MARKUP[:31]}…", "a??"} <= set(drawn.pieces) and not drawn.all("img")


def test_formulas_stay_text_in_csv_and_numbers_stay_numbers(written):
    classes, picks = (rows_of(written.with_name(name)) for name in ("classes.csv", "picks.csv"))
    expected = [f"'{name}" if name in FORMULAS else name for name in CLASSES]
    assert [row["class"] for row in classes] == expected * 3
    assert [row["image"] for row in picks] == [f"{name} {at}.png" for at, name in enumerate(expected * 3)]
    assert picks[-1]["score_dcus"] == "-0.25" and picks[-1]["query"] == "2"
    assert [float(row["AP"]) for row in rows_of(written.with_name("rounds.csv"))] == pytest.approx([0.2, 0.35, 0.5])


def test_chromium_shows_the_page_with_no_network(written, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    alone, shot = shutil.copy(written, tmp_path / "alone.html"), tmp_path / "shot.png"
    quiet = "gpu quic background-networking component-update sync"
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet.split())]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
    flags += ["--enable-logging=stderr", "--window-size=1200,3200", f"--screenshot={shot}", "--dump-dom"]
    done = subprocess.run([chromium, *flags, alone.as_uri()], capture_output=True, encoding="utf-8", timeout=240)
    assert done.returncode == 0 and "CONSOLE" not in done.stderr  # a refused request or script would be logged there
    assert_names_stay_text(Parsed(done.stdout))

    with Image.open(shot) as image:
        pixels = np.asarray(image.convert("RGB")).astype(np.int16)
    green, red, blue = (np.abs(pixels - one).max(2) < 30 for one in (GREEN, (255, 77, 77), (0, 114, 178)))
    assert blue[250:600].sum() > 500, "no learning curve"
    top = green.sum(1).clip(max=300).argmax()
    left = green[top].argmax()
    width, height = green[top, left:].argmin(), green[top:, left + 3].argmin()
    rows, columns = np.nonzero(red[top : top + height, left : left + width])
    corners = columns.min() / width, rows.min() / height, columns.max() / width, rows.max() / height
    assert corners == pytest.approx((0.25, 0.25, 0.75, 0.75), abs=0.03), "the box is not where its label is"


def test_the_page_is_bounded_and_the_csv_is_whole(render, tmp_path):
    outcome = outcome_with(tmp_path, picks=30, rounds=100, classes=[f"class {at}" for at in range(300)])
    parsed = render(outcome)
    assert len(parsed.thumbnails()) == thumbnails.MAX_CARDS and (tmp_path / "index.html").stat().st_size < 2e6
    assert "200 more classes" in parsed.text and "40 more queries" in parsed.text and "after round 98" in parsed.text
    assert len(rows_of(tmp_path / "picks.csv")) == 3000 and len(rows_of(tmp_path / "classes.csv")) == 30_000


def test_lost_images_are_said_to_be_lost(render, tmp_path):
    outcome = outcome_with(tmp_path)
    (tmp_path / "empty.png").touch()
    outcome.labelled.images.paths[10:12] = str(tmp_path / "gone.png"), str(tmp_path / "empty.png")
    assert "have no thumbnail: 2 of the 26" in render(outcome).text
    parsed = render(SimpleNamespace(results=outcome.results, labelled=None))
    assert "The images cannot be found" in parsed.text and not parsed.thumbnails() and "dcus" in parsed.pieces


def test_a_project_may_lack_metrics_labels_classes_and_rounds(render, tmp_path):
    outcome = outcome_with(tmp_path, classes=("cat", "dog\udcff"))
    first, second, _ = outcome.results["rounds"]
    first |= dict(metrics={}, per_class={}, class_difficulty=None, seconds={})
    second |= dict(per_class={"cat": 0.5})
    outcome.labelled.counts[20:] = 0
    parsed = render(outcome)
    assert parsed.pieces.count("no labels") == 10 and len(parsed.all("rect")) == 16 and r"dog\udcff" in parsed.pieces
    for rounds in ([first], []):
        outcome.results["rounds"] = rounds
        assert "No round has been evaluated" in render(outcome).text
        assert tables.rounds_table(outcome.results).row_count == len(rounds)
    outcome.results["initial"] = []
    assert "Nothing has been picked" in render(outcome).text


@pytest.mark.parametrize(("task", "metric"), [("classification", "accuracy"), ("segmentation", "mIoU")])
def test_other_tasks_have_no_boxes_and_open_sets_show_their_rates(render, tmp_path, task, metric):
    outcome = outcome_with(tmp_path)
    outcome.labelled = replace(outcome.labelled, task=task)
    for one in outcome.results["rounds"]:
        one["metrics"] = {metric: 0.5}
    first = outcome.results["rounds"][0]
    first |= dict(query_precision=0.8, query_recall=0.125, unknown=first["picked"][:2])
    parsed = render(outcome)
    assert not parsed.all("rect") and "boxes" not in parsed.pieces and {"0.800", "0.125"} <= set(parsed.pieces)
    assert parsed.all("span").count({"class": "unknown"}) == 2
    assert [row["unknown"] for row in rows_of(tmp_path / "picks.csv")][10:13] == ["1", "1", "0"]
    console = Console(width=80)
    with console.capture() as shown:
        console.print(tables.rounds_table(outcome.results))
    assert {"precision", "0.800", "0.125", "unknown"} <= set(shown.get().split())


@pytest.mark.usefixtures("render")
def test_a_comparison_names_what_is_missing(tmp_path):
    scores = np.random.default_rng(0).random((2, 3, 3))
    runs = {
        (label, seed): results_with(scores[at, seed]) for at, label in enumerate(["random", "a"]) for seed in (0, 1)
    }
    states = [dict(strategy="b", seed=0, state="failed", error=MARKUP), dict(strategy="a", seed=2, state="waiting")]
    for finished, expected in (({}, "No run has finished"), (runs, "cannot be told apart")):
        summary, examples = summarise(finished) | dict(runs=states), [(("a", 0), outcome_with(tmp_path))]
        parsed = Parsed(page.write_comparison("title", summary, finished, examples, tmp_path).read_text("utf-8"))
        assert expected in parsed.text and f"b with seed 0: {MARKUP}" in parsed.text and "a with seed 2" in parsed.text
    assert_names_stay_text(parsed)
    gain = (scores[1, :2, 1:] - scores[0, :2, 1:]).mean()
    assert float(rows_of(tmp_path / "strategies.csv")[1]["gain_mean"]) == pytest.approx(gain)
    assert len(rows_of(tmp_path / "curves.csv")) == 6 and len(rows_of(tmp_path / "rounds.csv")) == 12
