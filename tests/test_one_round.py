"""An experiment, a project and a single selection are one round."""

import json
import sys

import numpy as np
import pytest

import ppal
import tests.models.toy  # noqa: F401
from ppal.labeling import read_manifest
from ppal.loop.settings import Settings
from tests.project.annotator import answer, true_boxes
from tests.support import ROOT, TINY, TINY_CLASSIFIER, ppal_cli

CLASSES = list("0123456789")
EMBEDDER = {"al.embedder": "test_resnet", "al.embedder_options": dict(pretrained=False, size=32)}


@pytest.fixture
def first(scenes, tmp_path):
    """The first twelve images' labels, beside a link to all the images."""
    content = json.loads((scenes / "annotations/instances_train.json").read_text())
    content["images"] = content["images"][:12]
    content["annotations"] = [one for one in content["annotations"] if one["image_id"] < 12]
    (tmp_path / "train").symlink_to(scenes / "train")
    (tmp_path / "instances_train.json").write_text(json.dumps(content))
    return tmp_path / "instances_train.json"


def three_ways(scenes, first, place, options, budget=5, **model):
    """The picks of each. The model is `detector`, with its `checkpoint` if it has one; or `predictions`."""
    results = ppal.Experiment(
        scenes, initial=first, budget=budget, rounds=1, work_dir=place / "run", options=options, **model
    ).run()
    saved = {"predictions": model.pop("predictions")} if "predictions" in model else {}
    project = ppal.Project.create(
        place / "work", scenes / "train", CLASSES, labelled=first, holdout=0, options=options, **model
    )
    selection = ppal.select(
        scenes / "train",
        budget,
        out=place / "batch",
        labelled=first,
        classes=CLASSES,
        options=options,
        **model,
        **saved,
    )
    return results["rounds"][0]["picked"], project.next(budget, **saved).images, selection.image_ids


@pytest.mark.parametrize(
    ("options", "budget"),
    [
        ({"al.strategy": "auto", "al.seed": 3}, 5),
        ({"al.strategy": "ppal", "al.strategy_options": dict(ccms=dict(avoid_labelled=False))}, "10%"),
        ({"al.strategy": "entropy", "al.subset": 20, "al.scoring.max_per_img": 2}, 5),
        ({"al.strategy": "random", "al.seed": 1}, "25%"),
    ],
)
def test_the_same_data_and_seed_give_the_same_picks(scenes, finished, first, tmp_path, options, budget):
    (tmp_path / "short.py").write_text(
        f"_base_ = {str(TINY)!r}\ntrain_cfg = dict(max_epochs=1)\nal = dict(min_epoch_steps=1)"
    )
    model = dict(detector=tmp_path / "short.py", checkpoint=finished / "round-2/model.pth")
    run, project, selection = three_ways(scenes, first, tmp_path, options, budget, **model)
    assert run == project == selection and len(run) == {5: 5, "10%": 6, "25%": 15}[budget]


def test_a_model_from_outside_runs_in_all_three(scenes, first, tmp_path):
    assert len((ROOT / "tests/models/toy.py").read_text().splitlines()) < 60
    trained = ppal.Experiment(scenes, "toy", initial=first, budget=5, rounds=1, work_dir=tmp_path / "run").run()
    project = ppal.Project.create(tmp_path / "work", scenes / "train", detector="toy", labelled=first, holdout=0)
    batch = project.next(5)
    model = dict(detector="toy", checkpoint=tmp_path / "run/round-0/model.pth")
    selection = ppal.select(scenes / "train", 5, out=tmp_path / "batch", labelled=first, **model)
    assert trained["rounds"][0]["picked"] == batch.images == selection.image_ids
    assert len(read_manifest(tmp_path / "batch", scenes).suggestions.labels) > 2
    project.import_answers(answer(batch.folder, true_boxes(scenes), tmp_path / "a.json"))
    project.train()
    project.export(tmp_path / "out")
    means = (json.loads((tmp_path / folder / "model.pth").read_text()) for folder in ("out", "run/round-1"))
    np.testing.assert_allclose(*means, rtol=1e-12)


def test_a_predictor_that_needs_no_training_runs_in_all_three(scenes, first, tmp_path):
    run, project, selection = three_ways(scenes, first, tmp_path, {}, detector="untrained-toy")
    assert run == project == selection and len(run) == 5


def test_saved_predictions_run_in_all_three_and_heed_the_settings(scenes, first, tmp_path):
    boxes = [(name, at, box) for name, own in true_boxes(scenes).items() for at, box in enumerate(own)]
    found = [
        dict(image_id=name, category_id=int(box[0]), bbox=box[1:], score=0.5 + 0.1 * at) for name, at, box in boxes
    ]
    (tmp_path / "found.json").write_text(json.dumps(found))
    picks = []
    for place, more in enumerate([{}, {"al.subset": 8}, {"al.scoring.max_per_img": 1}]):
        (tmp_path / str(place)).mkdir()
        options = EMBEDDER | {"al.strategy": "entropy+coreset"} | more
        run, project, selection = three_ways(
            scenes, first, tmp_path / str(place), options, predictions=tmp_path / "found.json"
        )
        assert run == project == selection and run not in picks
        picks.append(run)


REFUSED = {
    "project": {"data", "initial", "unlabelled", "rounds", "ignore", "known"},
    "selection": {
        "val_data",
        "holdout",
        "target",
        "target_metric",
        "initial_strategy",
        "initial_options",
        "warm_start",
    },
}
REFUSED["selection"] |= REFUSED["project"] | {
    "flip",
    "ignore_crowds",
    "min_epoch_steps",
    "checkpoint_seconds",
    "metric",
    "addons",
}
SHARED = {
    "seed",
    "precision",
    "scoring",
    "strategy",
    "strategy_options",
    "budget",
    "subset",
    "checkpoint",
    "predictions",
}
SHARED |= {"index", "keep_predictions", "embedder", "embedder_options", "embedding_cache"}


def test_each_setting_is_shared_or_refused_by_name(scenes, tmp_path):
    assert REFUSED["selection"] | SHARED == set(Settings.model_fields)
    for name in REFUSED["selection"]:
        with pytest.raises(ppal.PpalError, match=f"al.{name} has no meaning in a selection"):
            ppal.select(scenes / "train", 1, out=tmp_path / "out", detector="untrained-toy", options={f"al.{name}": 1})
    for name in REFUSED["project"]:
        with pytest.raises(ppal.PpalError, match=f"al.{name} has no meaning in a project"):
            ppal.Project.create(tmp_path / "out", scenes / "train", CLASSES, detector="toy", options={f"al.{name}": 1})
    assert not (tmp_path / "out").exists()


def test_a_project_heeds_its_validation_set_its_budget_and_its_target(scenes, first, tmp_path):
    own = ppal.Project.create(tmp_path / "a", scenes / "val", detector="toy", labelled=scenes)
    assert own.status()["held_out"] == 12
    options = {"al.val_data": scenes, "al.budget": 3, "al.target": 1}
    project = ppal.Project.create(tmp_path / "b", scenes / "train", detector="toy", labelled=first, options=options)
    batch = project.next()
    project.import_answers(answer(batch.folder, true_boxes(scenes), tmp_path / "a.json"))
    project.train()
    status = project.status()
    assert (len(batch.images), status["held_out"], status["rounds"][-1]["images"]) == (3, 12, 15)
    with (tmp_path / "b/config.py").open("a") as config:
        config.write(f"al.update(target={status['rounds'][-1]['metrics']['AP50']}, target_metric='AP50')\n")
    assert project.next() is None


def test_a_frozen_classifier_with_labels_from_elsewhere_and_a_change_to_tod(digits, tmp_path):
    recipe = dict(config=TINY_CLASSIFIER, frozen=True, strategy="margin", options={"train_cfg.max_epochs": 1})
    project = ppal.Project.create(tmp_path / "work", digits / "val", labelled=digits / "train", **recipe)
    assert "margin" in project.next(3).batch.reasons[0]
    assert "tod" in project.next(3, strategy="tod").batch.reasons[0]


def test_the_command_line_finds_a_model_in_the_users_module_and_leaves_the_path_as_it_was(scenes, tmp_path):
    (tmp_path / "my_model.py").write_text((ROOT / "tests/models/toy.py").read_text().replace('toy")', 'mine")'))
    (tmp_path / "mine.py").write_text("custom_imports = dict(imports=['my_model'])")
    path = list(sys.path)
    done = ppal_cli(
        "run",
        tmp_path / "mine.py",
        "--detector",
        "mine",
        "--data",
        scenes,
        "--rounds",
        1,
        "--work-dir",
        tmp_path / "run",
    )
    assert (done.code, sys.path) == (0, path), done.err


def test_wrong_kinds_of_value_are_named():
    for call, cause in [
        (lambda: ppal.Experiment(["a"]), "data="),
        (lambda: ppal.Experiment("a", budgt=3).run(), "did you mean 'budget'"),
        (lambda: ppal.select("images", 3), "out="),
        (lambda: ppal.select(["a.jpg"], 3), "must be a ppal.Predictions or a folder"),
        (lambda: ppal.select("images", 3, out="o", costs=[1]), "costs: only for a table"),
    ]:
        with pytest.raises(ppal.PpalError, match=cause):
            call()
