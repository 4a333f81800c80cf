"""Predicts a model's arithmetic, memory and time without running it."""

from graphopt.cost.device import Device
from graphopt.cost.estimating import estimate_program
from graphopt.cost.profiles import find_device
from graphopt.cost.results import Estimate, OpCost

__all__ = ["Device", "Estimate", "OpCost", "estimate_program", "find_device"]
