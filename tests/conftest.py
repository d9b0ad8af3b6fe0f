import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

from ppal.datasets.digits import write_digit_folders, write_digit_scenes
from tests.support import ROOT, TINY, ppal_cli, results_of

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the real data sets in ../shared, which are not part of the project")
    return folder


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_digit_scenes(folder, train=60, val=12)
    return folder


@pytest.fixture(scope="session")
def finished(scenes, tmp_path_factory):
    """The folder of an undisturbed run of the tiny experiment."""
    folder = tmp_path_factory.mktemp("finished")
    assert ppal_cli("run", TINY, "--data", scenes, "--work-dir", folder).code == 0
    assert all(score["dcus"] > 0 for score in results_of(folder)["rounds"][0]["scores"]), "the model detects nothing"
    return folder


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    write_digit_folders(folder, train=120)
    return folder


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Segmentation data of mixed sizes: a red and a green patch on a dark ground, under an ignored top edge."""
    folder, rng = tmp_path_factory.mktemp("shapes"), np.random.default_rng(0)
    (folder / "classes.txt").write_text("ground\nred\ngreen\n")
    for index in range(38):
        mask = np.zeros((48, 64 - 14 * (index % 3)), np.uint8)
        for label in (1, 2):
            top, left = rng.integers(0, 24, 2)
            mask[top : top + 20, left : left + 20] = label
        pixels = np.uint8(np.array([[0, 0, 0], [150, 0, 0], [0, 150, 0]])[mask] + rng.integers(0, 90, (*mask.shape, 3)))
        mask[:3] = 255
        for kind, content in (("images", pixels), ("masks", mask)):
            (place := folder / ("train" if index < 30 else "val") / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(content).save(place / f"{index}.png")
    return folder
