"""Passes that change what a signature takes and returns."""
