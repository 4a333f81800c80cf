"""Rewrites the functions and Keras models of the running program, on their own variables."""
