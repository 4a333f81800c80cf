"""Runs two models on many inputs, and judges whether they compute the same."""
