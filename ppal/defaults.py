"""Defaults that the command line shows before it imports anything slow."""

MIN_SCORE = 0.3  # of a pre-annotation
HOLDOUT = 0.2
