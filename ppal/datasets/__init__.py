"""Images and their labels: one `Dataset` type, a reader for each format, and a scan of raw images."""

from ppal.datasets.assemble import tidy
from ppal.datasets.coco import write_coco
from ppal.datasets.dataset import IGNORED, Dataset, Images, copies
from ppal.datasets.folders import IGNORE_MARK
from ppal.datasets.layouts import read
from ppal.datasets.records import Problem
from ppal.datasets.scanning import Scan, scan
from ppal.datasets.splits import Data, load, load_all, load_with_splits, summarise

__all__ = [
    "IGNORED",
    "IGNORE_MARK",
    "Data",
    "Dataset",
    "Images",
    "Problem",
    "Scan",
    "copies",
    "load",
    "load_all",
    "load_with_splits",
    "read",
    "scan",
    "summarise",
    "tidy",
    "write_coco",
]
