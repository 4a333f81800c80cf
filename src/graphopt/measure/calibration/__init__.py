"""Measures this machine on synthetic ops, for the cost model."""

from graphopt.measure.calibration.fitting import fit
from graphopt.measure.calibration.running import measure_machine

__all__ = ["fit", "measure_machine"]
