"""Covering the pool in the space of a pretrained embedding."""
