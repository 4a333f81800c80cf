"""Applies sequences of passes, and searches for the best one."""
