"""How a first batch is picked from what a pretext task says of each image. These have no names of their own."""

import numpy as np

from ppal.arrays import Floats
from ppal.predictions import Predictions
from ppal.strategies.base import Context, Needs, Picks, Scorer, Selector
from ppal.strategies.clusters import turns


class Hardest(Scorer):
    """The highest `loss`. An image whose `copy` is set scores 0."""

    needs = Needs(columns={"loss", "copy"})

    def __init__(self, name: str) -> None:
        self.name = name

    def score(self, shard: Predictions, context: Context) -> Floats:
        return np.where(shard["copy"], 0, shard["loss"])


class EqualQuotas(Selector):
    """A random image of each `cluster` in turn, so that the others make up for one that runs out. Copies come last."""

    needs = Needs(columns={"cluster", "copy"})

    def __init__(self, name: str) -> None:
        self.name = name

    def select(self, candidates: Predictions, count: int, context: Context) -> Picks:
        clusters, copies = candidates["cluster"], candidates["copy"]
        places = turns(clusters, context.rng.random(len(clusters)) + copies)
        rows = np.lexsort((context.rng.permutation(clusters.max() + 1)[clusters], places, copies))[:count]
        return Picks(rows, {"cluster": clusters[rows], "cluster_size": np.bincount(clusters)[clusters[rows]]})
