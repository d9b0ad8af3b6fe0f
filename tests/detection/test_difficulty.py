import numpy as np
import pytest
import torch

import ppal
from ppal.datasets import Dataset, Images
from ppal.learners.detection.difficulty import matched_difficulty
from ppal.learners.engine.difficulty import RunningDifficulty, sample_difficulty


def test_the_worked_value():
    assert sample_difficulty(torch.tensor(0.8), torch.tensor(0.5)).item() == pytest.approx(0.3371, abs=1e-4)


def test_the_moving_average_is_the_formula():
    rng = np.random.default_rng(0)
    running, value, momentum = RunningDifficulty(4), [1.0] * 4, [0.99] * 4
    for _ in range(300):
        labels = rng.choice(4, rng.integers(0, 6), p=[0.7, 0.25, 0.04, 0.01])
        samples = rng.random(len(labels))
        running.update(torch.tensor(labels), torch.tensor(samples))
        for label in range(4):
            if label in labels:
                value[label] += (1 - momentum[label]) * (samples[labels == label].mean() - value[label])
            momentum[label] = 0.99 if label in labels else 0.99 * momentum[label]
    assert running.value.tolist() == pytest.approx(value)


def test_fault_an_absent_class_does_not_drift_and_catches_up():
    running = RunningDifficulty(2)
    for _ in range(200):
        running.update(torch.tensor([0, 1]), torch.tensor([0.2, 0.2]))
    before = running.value[1].item()
    for _ in range(500):
        running.update(torch.tensor([0]), torch.tensor([0.2]))
    assert running.value[1].item() == before
    running.update(torch.tensor([1]), torch.tensor([0.9]))
    assert running.value[1].item() == pytest.approx(0.9, abs=0.01)


def test_difficulty_from_predictions_matched_to_the_labels():
    images = Images(["a", "b"], ["a", "b"], np.full((2, 2), 50), np.zeros(2, int))
    boxes = np.array([[0, 0, 10, 10]] * 4, float)
    ignored = np.array([False, False, True, False])
    truth = Dataset(images, ("x", "y", "z"), np.array([3, 1]), np.array([0, 1, 0, 0]), boxes, ignored, np.ones(4))
    found = [[0, 0, 10, 5], [0, 0, 10, 10], [0, 0, 10, 10]]
    predictions = ppal.Predictions(["a", "b"], [3, 0], [0, 0, 2], [0.8, 0.1, 0.9], boxes=found, num_classes=3)
    assert matched_difficulty(predictions, truth) == pytest.approx([(0.3371 + 1) / 2, 1, 1], abs=1e-4)
