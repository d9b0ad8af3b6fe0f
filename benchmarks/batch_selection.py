"""Time `coreset` and `badge` against scikit-activeml on the same features and probabilities, in one process.

scikit-activeml's BADGE forms every gradient, twice over: 41 GB at the default size. So it is given a tenth of the pool
and a tenth of the budget, and the ratio is printed as measured, with ppal doing a hundred times its work.
"""

import argparse

import numpy as np
from measuring import hardware, seconds
from scipy.special import softmax
from skactiveml.base import SkactivemlClassifier
from skactiveml.pool import Badge, CoreSet

import ppal


class FixedClassifier(SkactivemlClassifier):
    """Hands scikit-activeml the probabilities that ppal is given, so that neither side pays for a model."""

    def __init__(self, probs: np.ndarray) -> None:
        super().__init__(classes=np.arange(probs.shape[1]))
        self.probs = probs

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: None = None) -> FixedClassifier:
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return self.probs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=50_000)
    parser.add_argument("--labelled", type=int, default=1000)
    parser.add_argument("--budget", type=int, default=1000)
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--classes", type=int, default=100)
    args = parser.parse_args()
    rng, total = np.random.default_rng(0), args.images + args.labelled
    centres, truth = rng.standard_normal((args.classes, args.width), np.float32), rng.integers(args.classes, size=total)
    features = centres[truth] + 2 * rng.standard_normal((total, args.width), np.float32)
    probs = softmax(features @ centres.T / args.width * 5, axis=1)
    known = np.where(np.arange(total) < args.images, np.nan, truth)

    def ours(name: str) -> list:
        columns = np.ones(total, int), probs.argmax(1), probs.max(1), probs
        table = ppal.Predictions(range(total), *columns, features=features, num_classes=args.classes)
        pool, labelled = table.take(np.arange(args.images)), table.take(np.arange(args.images, total))
        return ppal.select(pool, args.budget, name, labelled=labelled).image_ids

    tenth = args.images // 10
    theirs = {
        "coreset": lambda: CoreSet(random_state=0).query(features, known, batch_size=args.budget),
        "badge": lambda: Badge(random_state=0).query(
            features[:tenth], known[:tenth], FixedClassifier(probs[:tenth]), fit_clf=False, batch_size=args.budget // 10
        ),
    }
    print(hardware())
    print(f"{args.budget} of {args.images} images, {args.width} features, {args.classes} classes")
    for name, job in theirs.items():
        ours(name)  # imports torch
        fast, slow = seconds(lambda name=name: ours(name)), seconds(job)
        print(f"{name}: scikit-activeml {slow:.1f} s, ppal {fast:.2f} s, ratio {slow / fast:.0f}×")


if __name__ == "__main__":
    main()
