import shutil

import pytest

from tests.project.annotator import QUICK
from tests.support import TINY, ppal_cli


@pytest.fixture
def images(scenes, tmp_path):
    return shutil.copytree(scenes / "train", tmp_path / "images")


@pytest.fixture
def model(finished):
    return ["--detector", TINY, "--checkpoint", finished / "round-2/model.pth"]


@pytest.fixture
def project(images, model, tmp_path):
    """A project with a checkpoint, and a first batch of ten out."""
    folder = tmp_path / "work"
    for command in (["init", folder, "--images", images, *model, *QUICK], ["next", folder, "--budget", 10]):
        done = ppal_cli("project", *command)
        assert done.code == 0, done.err
    return folder
