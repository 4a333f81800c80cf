"""Passes for dense layers and transformers: products, their activations and their norms."""

from graphopt.passes.dense import (
    activations,
    embeddings,
    flattening,
    layouts,
    merging,
    narrowing,
    norms,
)

__all__ = ["activations", "embeddings", "flattening", "layouts", "merging", "narrowing", "norms"]
