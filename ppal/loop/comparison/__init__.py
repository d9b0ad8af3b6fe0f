"""Strategies × seeds: ordinary runs that start alike, and what can be concluded from them."""

from ppal.loop.comparison.layout import Comparison, parse_seeds
from ppal.loop.comparison.schedule import compare

__all__ = ["Comparison", "compare", "parse_seeds"]
