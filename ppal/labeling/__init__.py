"""Handing batches to annotation tools, and reading their answers."""
