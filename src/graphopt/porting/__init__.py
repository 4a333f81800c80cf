"""Takes a model to another runtime: prepare, convert, and say what stands in the way."""
