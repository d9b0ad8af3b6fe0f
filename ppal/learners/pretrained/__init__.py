"""Embeddings from a pretrained timm model, computed once and kept on disk."""

from ppal.learners.pretrained.embedder import Embedder, check_embedder

__all__ = ["Embedder", "check_embedder"]
