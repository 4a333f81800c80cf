"""What a caller can observe about a result, beyond its outputs."""

from collections.abc import Iterable

from graphopt.analysis import calls
from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.releases import Age, age_of
from graphopt.formats.model import Model
from graphopt.ir import Program
from graphopt.measure.safety import nodes_run
from graphopt.rewriting.results import Caveat, PassReport

NEEDS_XLA = Caveat(
    "needs-xla",
    "The result uses XLA, which TF Serving turns off by default. For such a server, use "
    "`graphopt optimize --target serving`, or `graphopt rewrite --pass no-xla`.",
)
_KERAS_METADATA = Caveat(
    "keras-metadata",
    "Keras' load_model rebuilds the layers from this model's Keras metadata (keras_metadata.pb) "
    "and ignores graph edits. Load the result with tf.saved_model.load or TF Serving.",
)


def recorded_caveats(reports: Iterable[PassReport]) -> list[Caveat]:
    return list(dict.fromkeys(caveat for report in reports for caveat in report.caveats))


def caveats_of(model: Model, original: Age, reports: Iterable[PassReport] = ()) -> list[Caveat]:
    """For a TensorFlow model that the passes of `reports` have made."""
    reports = list(reports)
    found = recorded_caveats(reports)
    found += [NEEDS_XLA] if needs_xla(model.program) else []
    found += newer_tensorflow(model.program, original)
    return found + ([_KERAS_METADATA] if reports and model.has_keras_metadata else [])


def newer_tensorflow(result: Program, original: Age) -> list[Caveat]:
    need, writer = age_of(result).need, original.writer
    if need.release <= writer or need.release <= original.need.release:
        return []
    source = "was written by {}.{}".format(*writer) if writer else "loads in older ones"
    text = "The result needs TensorFlow {}.{} or later, for {}. The original {}."
    return [Caveat("newer-tensorflow", text.format(*need.release, need.feature, source))]


def needs_xla(program: Program) -> bool:
    if not any(
        calls.header_flag(graph, calls.MUST_COMPILE)
        or any(node.op.startswith("Xla") or calls.MUST_COMPILE in node.attrs for node in graph)
        for graph in program.graphs
    ):
        return False
    return any(
        node.op.startswith("Xla") or calls.must_compile(program, node)
        for signature in program.signatures.values() or [select_signature(program)]
        for node in nodes_run(program, signature)
    )
