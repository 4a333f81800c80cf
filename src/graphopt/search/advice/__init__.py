"""Measures whether XLA or mixed precision helps a model, and says why."""
