"""Labelled images: one `Dataset` type, and a reader for each of COCO, VOC and YOLO."""

from ppal.datasets.dataset import Dataset, Images
from ppal.datasets.layouts import read
from ppal.datasets.records import Problem
from ppal.datasets.splits import Data, load, summarise

__all__ = ["Data", "Dataset", "Images", "Problem", "load", "read", "summarise"]
