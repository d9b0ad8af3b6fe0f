import os
import subprocess
import sys

import pytest
import torch

from ppal import PpalError
from ppal.learners.engine.checkpoints import read_checkpoint

STOCK_TRAINING = """
import sys, torch
import ppal.learners.repairs  # without which MMEngine does not start on this Python
from mmengine.model import BaseModel
from mmengine.runner import Runner

class Model(BaseModel):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
    def forward(self, inputs, mode):
        return {"loss": (self.weight * inputs).sum()}

Runner(
    Model(), sys.argv[1], torch.utils.data.DataLoader([{"inputs": 1.0}] * 2),
    train_cfg=dict(by_epoch=True, max_epochs=1), optim_wrapper=dict(optimizer=dict(type="SGD", lr=0.25)),
    param_scheduler=dict(type="MultiStepLR", milestones=[3]),
).train()
"""


def test_a_checkpoint_of_stock_mmengine_loads(tmp_path):
    subprocess.run([sys.executable, "-c", STOCK_TRAINING, tmp_path], check=True, capture_output=True)
    checkpoint = read_checkpoint(tmp_path / "epoch_1.pth")
    assert checkpoint["state_dict"]["weight"].item() == 0.5
    assert checkpoint["message_hub"]["log_scalars"]["train/loss"].current() == 0.75


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_pickled_objects_are_refused_and_not_run(tmp_path):
    from mmengine.logging import HistoryBuffer

    for payload in (Calls(os.mkdir, str(tmp_path / "ran")), Calls(getattr, HistoryBuffer, "__init__"), range(3)):
        torch.save({"state_dict": {}, "meta": {"extra": payload}}, tmp_path / "model.pth")
        with pytest.raises(PpalError, match="refused, since it holds pickled objects"):
            read_checkpoint(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


def test_python_source_that_resuming_would_run_is_dropped(tmp_path):
    torch.save({"state_dict": {}, "meta": {"config": "print(1)"}}, tmp_path / "model.pth")
    assert read_checkpoint(tmp_path / "model.pth")["meta"] == {}


@pytest.mark.parametrize("kept", [0, 10, 600])
def test_a_truncated_checkpoint_is_named(tmp_path, kept):
    path = tmp_path / "model.pth"
    torch.save({"weight": torch.ones(100)}, path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(PpalError, match=r"model\.pth: truncated"):
        read_checkpoint(path)
