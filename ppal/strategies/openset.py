"""Entropic open-set active learning (Safaei et al., AAAI 2024)."""
