"""A run folder of format 1, as release 0.1.0 wrote it for the tiny classifier."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from ppal import datasets
from ppal.datasets import released
from ppal.loop.ledger import Ledger
from tests.support import TINY_CLASSIFIER, ppal_cli, results_of

RELEASED = Path(__file__).parent / "released"


def test_it_opens_whole_and_is_extended(digits, tmp_path):
    command = ["run", TINY_CLASSIFIER, "--data", digits, "--work-dir"]
    (old := tmp_path / "old").mkdir()
    with closing(sqlite3.connect(old / "ledger.sqlite")) as db:
        db.executescript((RELEASED / "ledger-1.sql").read_text())
    results = json.loads((RELEASED / "results-1.json").read_text())
    assert Ledger(old).results() == results
    data = datasets.load(digits)  # the generated images' bytes depend on the PNG library
    Ledger(old).record_setup({"pool": released.fingerprints(data.train), "evaluation": released.fingerprints(data.val)})
    done = ppal_cli(*command, old, "--rounds", 2)
    assert done.code == 0, done.err
    assert results_of(old)["rounds"][0] == results["rounds"][0]
    assert [one["images"] for one in results_of(old)["rounds"]] == [20, 25, 30]


def test_a_run_keeps_its_strategy_when_none_is_named(digits, tmp_path):
    config = tmp_path / "config.py"
    config.write_text(f"_base_ = {str(TINY_CLASSIFIER)!r}\n_base_.al.pop('strategy')")
    command = ["run", config, "--data", digits, "--work-dir", tmp_path / "run"]
    assert ppal_cli(*command, "--strategy", "ppal", "--rounds", 0).code == 0
    assert ppal_cli(*command, "--rounds", 1).code == 0
    assert "dcus" in results_of(tmp_path / "run")["rounds"][0]["scores"][0]
