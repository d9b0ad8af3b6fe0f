from math import exp, log
from signal import SIGKILL
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import ppal
from ppal.learners.addons import Host, Pass
from ppal.learners.addons.open_set import OpenSet, entropy_loss, one_vs_all_loss, tuplet_loss
from ppal.strategies.openset import closed_set_entropy, distance_entropy
from tests.loop import victim
from tests.support import TINY, TINY_CLASSIFIER, classified, outcome_of, ppal_cli, results_of


def test_the_losses_against_their_formulas():
    logits = torch.tensor([[0.8, 0.3, 0.1]]).logit()
    assert one_vs_all_loss(logits, torch.tensor([0])).item() == pytest.approx(-log(0.8) - log(0.7))
    assert one_vs_all_loss(logits, torch.tensor([2])).item() == pytest.approx(-log(0.1) - log(0.2))
    assert one_vs_all_loss(logits[:, :1], torch.tensor([0])).item() == pytest.approx(-log(0.8))
    assert entropy_loss(logits).item() == pytest.approx(-(log(0.16) + log(0.21) + log(0.09)) / 6)
    expected = -log(exp(-3) / (exp(-1) + exp(-3))) + 0.3
    assert tuplet_loss(torch.tensor([[1.0, 3.0]]), torch.tensor([1])).item() == pytest.approx(expected)


def test_the_add_on_weighs_them_and_does_without_unknowns():
    addon = OpenSet(Host("classification", [], SimpleNamespace(fc=torch.nn.Linear(2, 3))))
    addon.heads.load_state_dict(dict(weight=torch.zeros(2, 2), bias=torch.zeros(2)))
    features = torch.tensor([[5.0, 5], [0, 0], [3, 4]])
    addon.renew(features[:0], torch.arange(0), 3)
    alone = addon.losses(Pass([], features=features[:1], labels=torch.tensor([0]), rows=torch.tensor([0])), None)
    assert {name: loss.item() for name, loss in alone.items()} == pytest.approx({"loss_one_vs_all": log(2)})
    addon.renew(features[1:], torch.tensor([1, 2]), 3)
    losses = addon.losses(Pass([], features=features, labels=torch.tensor([0, 2, 2]), rows=torch.arange(3)), None)
    expected = [0.1 * 2 * log(2), 0.8 * log(2), 0.1 * log(1 + exp(-5))]
    assert [loss.item() for loss in losses.values()] == pytest.approx(expected, rel=1e-4)
    for few in (features[:1], features[[0, 0, 0]]):  # fewer points than clusters, and duplicates
        addon.renew(few, torch.arange(len(few)), 3)
        assert addon.predict(Pass([], features=features))["centre_distances"][0, 0] == 0


def test_the_entropies_against_their_formulas():
    assert closed_set_entropy(np.array([[0.5, 1]]))[0] == pytest.approx(0.5)
    assert distance_entropy(np.array([[2, 2], [0, log(3)]])) == pytest.approx([1, 0.811278])
    assert distance_entropy(np.ones((2, 1))).tolist() == [0, 0]


def test_the_query_takes_the_lowest_of_each_cluster_in_turn_and_then_the_rest():
    probs = np.eye(3)[[0, 0, 0, 1, 1, 2, 2]]
    heads = np.repeat([[0.01], [0.02], [0.03], [0.3], [0.2], [0.002], [0.001]], 2, axis=1)
    columns = dict(one_vs_all=heads, centre_distances=np.zeros((7, 0)), embedding=probs)
    assert ppal.select(
        classified(probs, image_columns=columns), 7, "eoal", options={"eoal": dict(clusters=2)}
    ).image_ids == [0, 4, 1, 3, 2, 6, 5]


@pytest.mark.parametrize(
    ("strategy", "known"), [("eoal", "20%"), ("eoal", "1"), ("entropy", "2,0"), ("coreset", "30%")]
)
def test_the_protocol_counts_what_the_oracle_answered(digits, tmp_path, strategy, known):
    arguments = ["--data", digits, "--strategy", strategy, "--known", known, "--initial", 10, "--budget", 20]
    done = ppal_cli("run", TINY_CLASSIFIER, *arguments, "--work-dir", tmp_path)
    assert done.code == 0, done.err
    results, classes = results_of(tmp_path), {"20%": "01", "1": "1", "2,0": "02", "30%": "012"}[known]
    found, in_pool = 10, len(list(digits.glob(f"train/[{classes}]/*")))
    assert all(name[0] in classes for name in results["initial"])
    for number, one in enumerate(results["rounds"][:2]):
        assert (one["images"], one["boxes"], "".join(one["per_class"])) == (10 + 20 * number, found, classes)
        assert one["unknown"] == [name for name in one["picked"] if name[0] not in classes]
        found += 20 - len(one["unknown"])
        assert one["query_precision"] == pytest.approx(1 - len(one["unknown"]) / 20)
        assert one["query_recall"] == pytest.approx(found / in_pool)
    assert len({name for one in results["rounds"] for name in one["picked"]}) == 40


def test_eoal_resumes_and_reports_a_plain_classifier(digits, tmp_path):
    command = ["run", TINY_CLASSIFIER, "--data", digits, "--known", "20%", "--budget", 20, "--work-dir"]
    for strategy in ("eoal", "random"):
        assert ppal_cli(*command, tmp_path / strategy, "--strategy", strategy).code == 0
    ours, plain = (outcome_of(tmp_path / name)["rounds"][0] for name in ("eoal", "random"))
    assert (ours["metrics"], ours["class_difficulty"]) == (plain["metrics"], plain["class_difficulty"])
    again = [*command, tmp_path / "again", "--strategy", "eoal"]
    moment = "ppal.learners.addons.open_set", "OpenSet.renew", 6, SIGKILL  # in the second query model
    assert victim.finish(again, tmp_path / "log", moment) == -SIGKILL
    assert (tmp_path / "again/round-1/query/resume.pth").exists() and ppal_cli(*again).code == 0
    assert outcome_of(tmp_path / "again") == outcome_of(tmp_path / "eoal")


def test_refusals(digits, scenes):
    assert "choose from 0, 1" in ppal_cli("run", TINY_CLASSIFIER, "--data", digits, "--known", "cat").err
    assert "is for classification" in ppal_cli("run", TINY, "--data", scenes, "--known", "20%").err
