"""Quantised results beside the stock quantisers', on real weights."""
