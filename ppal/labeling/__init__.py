"""Handing batches to annotation tools, and reading their answers."""

from ppal.datasets.frames import UNKNOWN
from ppal.labeling.answers import Answer, Answers, read_answers
from ppal.labeling.batch import Batch, read_manifest
from ppal.labeling.export import write_batch
from ppal.labeling.results import read_results

__all__ = ["UNKNOWN", "Answer", "Answers", "Batch", "read_answers", "read_manifest", "read_results", "write_batch"]
