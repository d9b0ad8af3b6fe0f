import pytest
from hypothesis import settings

from ppal.datasets.digits import write_digit_folders, write_digit_scenes
from tests.support import ROOT, TINY, ppal_cli, results_of

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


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
