"""Trades accuracy for speed or size, within the limit of a metric on the user's data."""
