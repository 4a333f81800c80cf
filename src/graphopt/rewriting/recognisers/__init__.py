"""Finds idioms, however a library wrote them. Passes and targets choose what to write instead."""
