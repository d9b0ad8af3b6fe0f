"""Bad input gets one line that names the cause."""

import shutil

import pytest
import torch

from tests.support import TINY, ppal_cli


def assert_one_line(done, cause):
    assert done.code == 1
    assert done.err.count("\n") == 1 and cause in done.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--data nowhere", "nowhere: no such file or folder"),
        ("--val-data nowhere.json", "nowhere.json: no such file"),
        ("--detector yolo", "unknown detector 'yolo'; choose from atss, ddod"),
        ("--detector nowhere.py", "nowhere.py: no such config file"),
        ("--strategy entrophy", "unknown strategy 'entrophy' (did you mean 'entropy'?)"),
        ("--checkpoint nowhere.pth", "nowhere.pth: no such checkpoint"),
        ("--initial 61", "the pool has 60"),
        ("--initial nowhere.json", "nowhere.json: no such file"),
        ("--budget 0", "--budget must be a positive amount"),
        ("--budget 0.1", "such as 100, 2.5% or 500boxes"),
        ("--rounds -1", "al.rounds=-1"),
        ("--target 50", "al.target=50"),
        ("--cfg-options al.budgt=3", "did you mean 'budget'"),
        ("--cfg-options al.target_metric=mAP", "unknown al.target_metric"),
        ("--cfg-options lr", "takes key=value"),
        ("--cfg-options load_from=nowhere.pth", "nowhere.pth: no such checkpoint"),
        ("--cfg-options model.bbox_head.num_classes=80", "num_classes=80, but the data has 10 classes"),
        ("--cfg-options train_dataloader.dataset.metainfo.classes=0,cat", "only in the config: cat"),
        ("--cfg-options model.neck.in_channels=[7]", "does not give a working detector"),
        ("--cfg-options model.type=Nothing", "Nothing is not in the"),
        ("--cfg-options optim_wrapper.optimizer.type=Nothing", "cannot be trained"),
        ("--cfg-options train_cfg.max_epochs=0", "train_cfg.max_epochs must be"),
        ("--cfg-options custom_imports.imports=nowhere", "cannot import nowhere"),
    ],
)
def test_before_anything_is_trained_or_written(scenes, tmp_path, arguments, cause):
    assert_one_line(ppal_cli("run", TINY, "--data", scenes, "--work-dir", tmp_path / "run", *arguments.split()), cause)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model = dict(bbox_head=dict(num_classes=3))", "num_classes=3, but the data has 10 classes"),
        ("metainfo = dict(classes=['cat', 'dog'])", "classes disagree with the data"),
        ("model = dict(", "cannot read the config"),
    ],
)
def test_a_faulty_config_file(scenes, tmp_path, text, cause):
    (tmp_path / "mine.py").write_text(f"_base_ = {str(TINY)!r}\n{text}\n")
    assert_one_line(ppal_cli("run", tmp_path / "mine.py", "--data", scenes, "--work-dir", tmp_path / "run"), cause)


def test_a_missing_image(scenes, tmp_path):
    shutil.copytree(scenes, tmp_path / "data")
    (tmp_path / "data/train/train-0007.png").unlink()
    assert_one_line(
        ppal_cli("run", TINY, "--data", tmp_path / "data", "--work-dir", tmp_path / "run"), "0007.png is missing"
    )


def test_a_folder_of_other_files_is_left_alone(scenes, tmp_path):
    (tmp_path / "config.py").write_text("mine")
    assert_one_line(ppal_cli("run", TINY, "--data", scenes, "--work-dir", tmp_path), "no run of ppal")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_loss_of_nan_stops_the_round(scenes, tmp_path):
    done = ppal_cli(
        "run", TINY, "--data", scenes, "--work-dir", tmp_path, "--cfg-options", "optim_wrapper.optimizer.lr=1e30"
    )
    assert_one_line(done, "the loss is NaN or infinite at step")
    assert not list(tmp_path.glob("round-*/*.pth"))


def test_first_weights_of_another_model(scenes, tmp_path):
    torch.save({"conv1.weight": torch.ones(1)}, tmp_path / "other.pth")
    options = "--cfg-options", f"load_from={tmp_path / 'other.pth'}"
    assert_one_line(ppal_cli("run", TINY, "--data", scenes, "--work-dir", tmp_path / "run", *options), "has only 0 of")
