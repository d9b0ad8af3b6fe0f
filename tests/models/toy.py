"""A family of models from outside the package: a box around what is bright, classed by the nearest mean colour."""

import json

import numpy as np

import ppal


def look(pixels):
    ys, xs = np.nonzero(pixels.max(2) >= 0.8 * pixels.max())
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], pixels[ys, xs].mean(0) / 255


@ppal.register_model("toy")
class Toy(ppal.Trainer):
    columns = frozenset({"boxes", "probs", "features"})

    def fit(self, training):
        labels = training.labelled
        colours = np.array([look(labels.images.rgb(row))[1] for row in range(len(labels))]).repeat(labels.counts, 0)
        own = (colours[labels.labels == label] for label in range(len(self.classes)))
        training.save(json.dumps([one.mean(0).tolist() if len(one) else [9, 9, 9] for one in own]).encode())

    def load(self, model):
        return NearestColour(np.array(json.loads(model.read_text())))


class NearestColour(ppal.Predictor):
    columns = Toy.columns

    def __init__(self, means):
        self.means = means

    def predict(self, images):
        boxes, colours = map(np.array, zip(*(look(images.rgb(row)) for row in range(len(images))), strict=True))
        probs = np.exp(-5 * np.linalg.norm(colours[:, None] - self.means, axis=2))
        columns = images.names, [1] * len(images), probs.argmax(1), probs.max(1), probs, boxes, colours
        return ppal.Predictions(*columns, num_classes=len(self.means), probs_kind="sigmoid")


@ppal.register_model("untrained-toy")
class FixedColours(NearestColour):
    def __init__(self, classes):
        super().__init__(np.random.default_rng(0).uniform(0.6, 1, (len(classes), 3)))
