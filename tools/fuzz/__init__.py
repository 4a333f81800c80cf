"""A differential fuzzer: random graphs, run before and after random sequences of passes."""
