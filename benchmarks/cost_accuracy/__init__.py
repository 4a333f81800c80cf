"""How well the cost model predicts the clock: `python -m benchmarks.cost_accuracy`."""
