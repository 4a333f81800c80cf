"""The public surface. `graphopt` re-exports exactly these names."""

from graphopt.api.accelerating import accelerate
from graphopt.api.advising import advise
from graphopt.api.checking import bench, verify
from graphopt.api.comparing import diff, to_networkx
from graphopt.api.costing import calibrate, estimate
from graphopt.api.exporting import ExportResult, export
from graphopt.api.inspecting import inspect
from graphopt.api.loading import load
from graphopt.api.optimizing import OptimizeResult, optimize
from graphopt.api.profiling import profile
from graphopt.api.rewriting import RewriteResult, list_passes, rewrite
from graphopt.api.sweeping import sweep
from graphopt.cost import Device, Estimate
from graphopt.errors import CheckError, GraphoptError, InputError, PassError
from graphopt.formats.model import Model
from graphopt.ir import Signature
from graphopt.live.accelerated import Accelerated
from graphopt.measure.quality.tally import Quality
from graphopt.measure.timing.bench import Benchmark, Timing
from graphopt.measure.timing.paired import SpeedUp
from graphopt.measure.timing.profiling import Profile
from graphopt.measure.verification.results import Verification, VerificationError
from graphopt.porting.blockers import Blocker
from graphopt.porting.inspection import Inspection
from graphopt.porting.quantising import Quantization
from graphopt.rewriting import register_pass
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.registry import Pass
from graphopt.rewriting.results import Caveat, PassReport, Site
from graphopt.search.advice.results import Advice
from graphopt.search.outcome import Trial
from graphopt.search.recipes import Recipe
from graphopt.search.sweeping import Sweep
from graphopt.structure.comparing import Diff

__all__ = [
    "Accelerated",
    "Advice",
    "Benchmark",
    "Blocker",
    "Caveat",
    "CheckError",
    "Device",
    "Diff",
    "Estimate",
    "ExportResult",
    "GraphoptError",
    "InputError",
    "Inspection",
    "Model",
    "OptimizeResult",
    "Pass",
    "PassError",
    "PassReport",
    "PassSpec",
    "Profile",
    "Quality",
    "Quantization",
    "Recipe",
    "RewriteResult",
    "Signature",
    "Site",
    "SpeedUp",
    "Sweep",
    "Timing",
    "Trial",
    "Verification",
    "VerificationError",
    "accelerate",
    "advise",
    "bench",
    "calibrate",
    "diff",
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
    "to_networkx",
    "verify",
]
