"""What every registered family of models must do, and saved predictions too."""

from dataclasses import replace

import numpy as np
import pytest
from mmengine.config import Config

import tests.models.toy
from ppal import Needs, PpalError, datasets, register_model
from ppal.learners import Request, Training, registry
from ppal.learners.engine.configs import read_config
from ppal.learners.plugs import Untrained
from ppal.learners.protocol import MODEL_FILE
from ppal.learners.ranks import Ranks
from ppal.learners.saved import SavedPredictions
from ppal.loop.settings import Settings
from ppal.loop.store import Store
from ppal.predictions import Predictions, write_shard
from ppal.progress import Progress
from tests.support import TINY, TINY_CLASSIFIER, TINY_SEGMENTER

DATA = {"detection": "scenes", "classification": "digits", "segmentation": "shapes"}
CONFIGS = {"mmdetection": TINY, "timm-classifier": TINY_CLASSIFIER, "timm-segmenter": TINY_SEGMENTER}
NAMES = [*CONFIGS, "toy", "untrained-toy"]


def test_the_suite_covers_every_family():
    assert {name for name, family in registry.families().items() if family.__module__.startswith("ppal")} == {*CONFIGS}


@pytest.fixture(scope="module", params=[*NAMES, "saved"])
def plug(request, tmp_path_factory):
    name, folder = request.param.replace("saved", "toy"), tmp_path_factory.mktemp("plug")
    task = registry.families()[name].task
    data = datasets.load(request.getfixturevalue(DATA[task]))
    labelled, pool = data.train.take(np.arange(12)), data.train.take(np.arange(12, 24))
    own, short = Config(), {}
    if name in CONFIGS:
        own, short = read_config(str(CONFIGS[name])), {"train_cfg.max_epochs": 2, "al.precision": "float32"}
    config = registry.compose(task, own, None if name in CONFIGS else name, short)
    arguments = config, Settings.parse("al", config.al), labelled, Ranks(), Progress()
    trainer = registry.create_trainer(*arguments)
    trainer.check_training(labelled)
    trainer.prepare([labelled.images, pool.images], folder)
    for place, seed in (("a", 0), ("again", 0), ("b", 1)):
        trainer.fit(Training(labelled.take(np.arange(seed * 4, 12)), pool.images, folder / place, seed))
    if request.param == "saved":
        write_shard(folder / "saved.safetensors", trainer.load(folder / "a" / MODEL_FILE).predict(pool.images))
        saved = SavedPredictions(folder / "saved.safetensors", pool.images, pool.classes, None, (), Progress())
        trainer = Untrained(saved, *arguments)
    return trainer, pool, lambda place="a": trainer.load(folder / place / MODEL_FILE)


def table_of(predictor, images, columns):
    return next(predictor.tables([images], {"all": Request(columns)}))["all"]


def assert_same(one, other):
    assert one.image_ids == other.image_ids and one.counts.tolist() == other.counts.tolist()
    for name in (*one.instance_columns, *one.image_columns):
        np.testing.assert_allclose(one[name], other[name], atol=1e-4)


def test_it_gives_a_row_for_each_image_with_the_columns_that_it_declares(plug):
    trainer, pool, load = plug
    columns = trainer.columns - {"pretrained", "softmax"}
    table = table_of(load(), pool.images, columns)
    assert isinstance(table, Predictions) and table.image_ids == pool.images.names
    assert table.num_classes == len(pool.classes) and all(column in table for column in columns)
    if "boxes" in columns:
        assert len(table.labels) and (table.boxes[:, 2:] <= pool.images.sizes.repeat(table.counts, 0) + 1e-3).all()
    assert set(table_of(load(), pool.images, {"labels"}).instance_columns) == {"labels", "scores"}


def test_the_same_training_gives_the_same_model_and_loading_another_leaves_it_be(plug):
    trainer, pool, load = plug
    first = load()
    expected = table_of(first, pool.images, trainer.truth_columns)
    assert_same(table_of(load("again"), pool.images, trainer.truth_columns), expected)
    table_of(load("b"), pool.images, trainer.truth_columns)
    assert_same(table_of(first, pool.images, trainer.truth_columns), expected)


def test_it_can_be_scored(plug):
    trainer, pool, load = plug
    scores = trainer.evaluate(table_of(load(), pool.images, trainer.truth_columns), pool).metrics
    assert next(iter(scores)) == trainer.metric_names[0] and all(0 <= value <= 1 for value in scores.values())


def test_the_store_predicts_each_content_once_and_leaves_out_a_damaged_file(plug, tmp_path):
    trainer, pool, load = plug
    (tmp_path / "broken.png").write_bytes(b"not an image")
    images = replace(pool.images, paths=[str(tmp_path / "broken.png"), *pool.images.paths[1:]])
    store = Store(tmp_path, "model", {"all": Request(trainer.truth_columns)}, Ranks(), Progress())
    store.fill(load(), images.take(np.arange(8)))
    store.fill(load(), images)
    assert store.open("all", images).image_ids == images.names[1:]
    renamed = replace(images.take(np.arange(1, 12)), names=[f"moved/{at}" for at in range(11)])
    store.fill(None, renamed)
    assert store.open("all", renamed).image_ids == renamed.names


def test_what_is_no_plug_or_no_need_is_refused():
    with pytest.raises(PpalError, match="only a subclass"):
        register_model("plain")(dict)
    with pytest.raises(PpalError, match="is taken"):
        register_model("atss")(tests.models.toy.Toy)
    with pytest.raises(PpalError, match="'typo'"):
        Needs(versus="typo")
