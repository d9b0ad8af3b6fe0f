import pytest

from ppal import datasets


@pytest.fixture(scope="session")
def images(digits):
    return datasets.load(digits).train.images
