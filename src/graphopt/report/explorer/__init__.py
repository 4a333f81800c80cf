"""Hands graphs to Model Explorer's web app."""
