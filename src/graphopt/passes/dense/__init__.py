"""Passes for dense layers and transformers: products, their activations and their norms."""
