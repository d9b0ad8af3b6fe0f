"""A config that ppal writes is read back equal by MMEngine's own reader."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine.config import Config
from torch import nn

from ppal.learners.engine.configs import SHIPPED, config_text, read_config

TEMPLATES = ["{{ fileBasename }}", "{{fileDirname}}", "{{ $HOME:x }}", "{{'$UNSET:'}}", "{{_base_.x}}", "{", "}"]
PIECES = [*TEMPLATES, "'", '"', "\\", "\n", "\r", "\0", "\u2028", "\udce9", "#", "class", "None", "__debug__", "ﬁ", "a"]
TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=4).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(TEXT | st.integers(), inner),
    max_leaves=12,
)


def read_back(config, folder):
    (folder / "config.py").write_bytes(config_text(config).encode())
    return Config.fromfile(folder / "config.py", import_custom_modules=False).to_dict()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.dictionaries(st.sampled_from(["al", "model", "odd-key", "class", *TEMPLATES]), VALUES, max_size=3))
def test_any_text_stays_text(tmp_path_factory, content):
    assert read_back(Config(content), tmp_path_factory.getbasetemp()) == content


@pytest.mark.parametrize("name", ["quick/faster-rcnn.py", "quick/classifier.py", "voc/ssd.py", "cityscapes/tod.py"])
def test_a_shipped_config_is_whole_and_easy_to_edit(tmp_path, name):
    config = read_config(str(SHIPPED / name))
    assert read_back(config, tmp_path) == config.to_dict()
    lines = config_text(config).splitlines()
    assert any(line.startswith("al = dict(") for line in lines)
    assert all(len(line) <= 100 or "://" in line for line in lines)


def test_values_that_have_no_literal(tmp_path):
    odd = dict(path=Path("a b/c"), mean=np.array([1.5, 2]), count=np.int64(3), type=nn.ReLU, gap=math.nan)
    read = read_back(Config(odd), tmp_path)
    assert math.isnan(read.pop("gap"))
    assert read == dict(path="a b/c", mean=[1.5, 2], count=3, type="torch.nn.modules.activation.ReLU")
