"""The public surface. `graphopt` re-exports exactly these names."""

from graphopt.api.accelerating import accelerate
from graphopt.api.advising import advise
from graphopt.api.checking import bench, verify
from graphopt.api.costing import calibrate, estimate, profile
from graphopt.api.loading import load
from graphopt.api.optimizing import OptimizeResult, optimize
from graphopt.api.porting import ExportResult, export, inspect
from graphopt.api.rewriting import RewriteResult, list_passes, rewrite
from graphopt.api.sweeping import sweep
from graphopt.cost import Device, Estimate
from graphopt.errors import CheckError, GraphoptError, InputError, PassError
from graphopt.formats.model import Model
from graphopt.live.accelerated import Accelerated
from graphopt.measure.timing.bench import Benchmark
from graphopt.measure.timing.profiling import Profile
from graphopt.measure.verification.results import Verification, VerificationError
from graphopt.porting.inspection import Inspection
from graphopt.rewriting import register_pass
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.results import PassReport
from graphopt.search.advice.results import Advice
from graphopt.search.recipes import Recipe
from graphopt.search.sweeping import Sweep

__all__ = [
    "Accelerated",
    "Advice",
    "Benchmark",
    "CheckError",
    "Device",
    "Estimate",
    "ExportResult",
    "GraphoptError",
    "InputError",
    "Inspection",
    "Model",
    "OptimizeResult",
    "PassError",
    "PassReport",
    "PassSpec",
    "Profile",
    "Recipe",
    "RewriteResult",
    "Sweep",
    "Verification",
    "VerificationError",
    "accelerate",
    "advise",
    "bench",
    "calibrate",
    "estimate",
    "export",
    "inspect",
    "list_passes",
    "load",
    "optimize",
    "profile",
    "register_pass",
    "rewrite",
    "sweep",
    "verify",
]
