"""Runs models to compare, time and observe them."""
