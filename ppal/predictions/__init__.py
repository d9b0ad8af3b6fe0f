"""What a model saw in each image: the table that strategies read, in memory or in shards on disk."""

from ppal.predictions.members import Compared, compare, distributions
from ppal.predictions.shards import Pool, Shards, write_shard
from ppal.predictions.table import Predictions, ProbsKind

__all__ = ["Compared", "Pool", "Predictions", "ProbsKind", "Shards", "compare", "distributions", "write_shard"]
