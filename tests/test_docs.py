"""The manual is true: its commands and examples run, its links lead somewhere, and its reference is up to date."""

import doctest
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from mmengine.config import Config
from pycocotools.coco import COCO

import ppal
from ppal.learners import registry as models
from ppal.loop.settings import Settings, settings_for
from ppal.progress import Progress
from ppal.strategies import registry as strategies
from tests.project.annotator import answer, picks_of, status_of, succeeds, true_boxes
from tests.support import ROOT, TINY, TINY_EMBEDDER, results_of
from tools import reference

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    """To work in. Whatever is registered meanwhile is forgotten."""
    monkeypatch.chdir(tmp_path)
    for module, name in ((strategies, "_SCORERS"), (strategies, "_SELECTORS"), (models, "_FAMILIES")):
        monkeypatch.setattr(module, name, dict(getattr(module, name)))


@pytest.fixture
def short(empty_folder):
    """A recipe that trains for two steps, and downloads nothing."""
    settings = "al = dict(strategy='auto', min_epoch_steps=2, rounds=1)\ntrain_cfg = dict(max_epochs=1)"
    Path("detector.py").write_text(f"_base_ = {str(TINY)!r}\n{settings}")
    return "detector.py"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def commands(page, shortened):
    """Each line's arguments after `ppal`, with the replacements of `shortened`."""
    text = "".join(blocks(page, "sh"))
    for old, new in shortened.items():
        assert old in text
        text = text.replace(old, new)
    return [shlex.split(line)[1:] for line in text.splitlines()]


def test_the_quick_start_for_raw_images(short, finished, scenes):
    shutil.copytree(scenes / "train", "images")
    shutil.copy(finished / "round-2/model.pth", "detector.pth")
    shortened = {"helmet,vest": f"0,1,2,3,4,5,6,7,8,9 --config {short}", "--budget 100": "--budget 12"}
    for command in commands("quick-start-labelling.md", shortened):
        if returned := re.fullmatch(r"answers-(\d).json", command[-1]):
            answer(Path(f"work/batches/batch-00{returned[1]}"), true_boxes(scenes), Path(command[-1]))
        succeeds(*command)
    status = status_of("work")
    assert (status["images"]["labelled"], status["held_out"], status["untrained"]) == (24, 4, 0)
    assert [one["images"] for one in status["rounds"]] == [10, 20]
    assert picks_of(Path("batch")) == picks_of(Path("trained/batches/batch-001"))
    exported = {}
    for split in ("train", "val"):
        coco = COCO(f"result/annotations/instances_{split}.json")
        for image in coco.imgs.values():
            assert Path("result", split, image["file_name"]).is_file()
            found = coco.imgToAnns[image["id"]]
            exported[image["file_name"]] = [
                (coco.cats[a["category_id"]]["name"], *map(round, a["bbox"])) for a in found
            ]
    assert len(exported) == 24 and exported.items() <= true_boxes(scenes).items()


def test_the_quick_start_for_a_labelled_set(short, scenes):
    shutil.copytree(scenes, "data/my-set")
    shortened = {"--detector fcos": short, "--rounds 3": "--rounds 1", "--seeds 3": f"--seeds 1 {short}"}
    for command in commands("quick-start-experiments.md", shortened):
        succeeds(*command)
    one = results_of(Path("work_dirs/one"))["rounds"]
    assert [round["images"] for round in one] == [30, 50]
    compared = json.loads(Path("work_dirs/mine/comparison.json").read_text())
    assert compared["strategies"].keys() == {"auto", "ppal", "random"}
    assert Path("work_dirs/mine/report/index.html").is_file()
    (script,), names = blocks("quick-start-experiments.md", "python"), {}
    exec(script.replace("rounds=3", f"rounds=1, config={short!r}"), names)
    assert names["results"]["rounds"][0]["picked"] == one[0]["picked"]


def test_the_examples_of_a_users_strategy_and_model(empty_folder, scenes):
    shutil.copytree(scenes, "data/my-set")
    for code in blocks("extending.md", "python"):
        file = Path(code.splitlines()[0].removeprefix("# "))
        file.write_text(code)
    (command,) = commands("extending.md", {})
    succeeds(*command, "--rounds", 1, "--work-dir", "run", "--cfg-options", *TINY_EMBEDDER)
    # The model gives each image one box with a score of 0.5.
    assert [scores["borderline"] for scores in results_of(Path("run"))["rounds"][0]["scores"]] == [1, 1, 1]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    """As GitHub makes them of the headings."""
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_pages_that_the_code_names_exist():
    sources = [file for top in ("ppal", "configs", "benchmarks", "tools") for file in (ROOT / top).rglob("*.py")]
    named = {page for file in sources for page in re.findall(r"(?:docs|data)/[\w-]+\.md", file.read_text())}
    assert named and not {page for page in named if not (ROOT / page).is_file()}


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES if page != reference.PAGE) < 14_000


def test_each_setting_is_listed_where_it_works():
    listed = {}
    for section in (ROOT / "docs/settings.md").read_text().split("\n## ")[1:]:
        for cell in re.findall(r"^\| (`.*?`) \|", section, re.M):
            listed |= dict.fromkeys(re.findall(r"\w+", cell), section.partition("\n")[0])
    assert listed.keys() == Settings.model_fields.keys()
    refusing = {"Everywhere": [], "In runs and projects": ["selection"], "In runs only": ["project", "selection"]}
    for name, title in listed.items():
        for use in ("project", "selection"):
            arguments = use, Config(), {f"al.{name}": None}, Progress()
            if use in refusing[title]:
                with pytest.raises(ppal.PpalError, match=f"al.{name} has no meaning"):
                    settings_for(*arguments)
            else:
                settings_for(*arguments)


def test_the_reference_is_up_to_date():
    assert reference.PAGE.read_text() == reference.page(), "run `python tools/reference.py`"


@pytest.mark.parametrize("name", ppal.__all__)
def test_a_public_name_documents_its_arguments_and_has_examples_that_run(name, empty_folder):
    public = getattr(ppal, name)
    assert ">>>" in reference.Docstring.of(public).example
    for one in (public, *reference.members(public).values()):
        described = reference.Docstring.of(one)
        if callable(one):
            assert described.arguments.keys() == {parameter.name for parameter in reference.parameters(one)}, one
        example = doctest.DocTestParser().get_doctest(described.example, {"__name__": "example"}, name, None, 0)
        report = []
        assert not doctest.DocTestRunner(verbose=False).run(example, out=report.append).failed, "".join(report)
