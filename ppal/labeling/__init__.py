"""Handing batches to annotation tools, and reading their answers."""

from ppal.datasets.frames import UNKNOWN
from ppal.labeling.answers import Answers, read_answers
from ppal.labeling.authors import Answer
from ppal.labeling.batch import Batch, read_manifest
from ppal.labeling.export import write_batch

__all__ = ["UNKNOWN", "Answer", "Answers", "Batch", "read_answers", "read_manifest", "write_batch"]
