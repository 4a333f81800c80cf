"""The passes that each target needs, and those that make it faster."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from graphopt.analysis.entry_points import select_signature
from graphopt.formats.model import Model
from graphopt.ir import Shape
from graphopt.measure.caveats import recorded_caveats
from graphopt.measure.request import Request
from graphopt.passes import no_xla
from graphopt.passes.no_xla.indexing import lower_dynamic_update
from graphopt.pipelines.catalogue import find_pass
from graphopt.porting import frozen as serving
from graphopt.porting.onnx import forms as onnx_forms
from graphopt.porting.tflite import forms as tflite_forms
from graphopt.rewriting import PassContext, apply_rules
from graphopt.rewriting.context import Settings
from graphopt.rewriting.options import PassSpec
from graphopt.rewriting.pipeline import run_pass
from graphopt.rewriting.registry import Pass
from graphopt.rewriting.results import Caveat, PassReport


def _lower_xla_for_tflite(context: PassContext) -> None:
    """TFLite has an op of its own for XlaDynamicUpdateSlice, and it works in place."""
    apply_rules(context, [rule for rule in no_xla.RULES if rule is not lower_dynamic_update])


_OWN_STEPS: dict[str, Callable[[PassContext], None]] = {
    "lower-xla": _lower_xla_for_tflite,
    "onnx-forms": onnx_forms.spell_out,
    "tflite-forms": tflite_forms.spell_out,
}


@dataclass(frozen=True)
class Plan:
    first: str
    speed: str
    """Left out when a conversion is tried again."""
    last: str


_FOLDING = "narrow-tokens flatten-dense fold-affine fold-pad hoist-strides"
_ERFC = "erfc-to-erf:outputs=false erfc-to-exp"
_PLANS = {
    "onnx": Plan(
        "portable-rnn simplify no-xla",
        f"layer-norm spell-layers {_FOLDING}",
        f"spell-layers {_ERFC} lower-lists simplify onnx-forms",
    ),
    "tflite": Plan(
        "portable-rnn simplify lower-xla channels-last depthwise split-groups",
        f"layer-norm spell-layers hoist-slices {_FOLDING}",
        f"spell-layers {_ERFC} lower-lists simplify tflite-forms",
    ),
    "graphdef": Plan(
        "portable-rnn simplify no-xla", f"layer-norm activations {_FOLDING}", "simplify"
    ),
    "aot": Plan("portable-rnn simplify depthwise", f"layer-norm {_FOLDING}", "simplify"),
}


@dataclass
class Prepared:
    model: Model
    """A serving graph."""
    passes: list[PassReport]
    caveats: list[Caveat]
    notes: list[str] = field(default_factory=list)


def prepare(
    model: Model,
    target: str,
    request: Request,
    shapes: Mapping[str, Shape],
    extra: Sequence[PassSpec] = (),
    tuned: bool = True,
    records_regions: bool = False,
) -> Prepared:
    """`model` stays as it is. The `extra` passes run after the target's own speed passes."""
    request.progress("Freezing the signature")
    signature = select_signature(model.program, request.signature)
    frozen, caveats = serving.serving_model(model, signature, shapes)
    plan = _PLANS[target]
    before = [*plan.first.split(), *(plan.speed.split() if tuned else ())]
    reports, settings = [], Settings(records_regions=records_regions)
    for spec in [*map(PassSpec.parse, before), *extra, *map(PassSpec.parse, plan.last.split())]:
        request.progress(f"Applying {spec.name}")
        definition = _definition(spec.name)
        options = definition.bind(spec.options)
        reports.append(run_pass(frozen.program, definition, options, settings))
        if reports[-1].applied_sites:
            serving.tidy(frozen.program)
    serving.record_known_shapes(frozen.program)
    return Prepared(frozen, reports, [*caveats, *recorded_caveats(reports)])


def _definition(name: str) -> Pass:
    if name in _OWN_STEPS:
        return Pass(name, "exact", "inference", "", {}, _OWN_STEPS[name])
    return find_pass(name)
