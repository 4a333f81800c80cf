"""Sets the hidden width of a model's MLPs."""

import re
from typing import Annotated

from graphopt.errors import InputError
from graphopt.ir import Program
from graphopt.limits import MAX_CONSTANT_BYTES, MIB
from graphopt.passes.mlp_ratio.blocks import Block, find_blocks
from graphopt.passes.mlp_ratio.calibration import Moments, calibrate
from graphopt.passes.mlp_ratio.parameters import Parameters
from graphopt.passes.mlp_ratio.reshaping import reshape_graphs
from graphopt.passes.mlp_ratio.reweighting import reweight
from graphopt.rewriting import PassContext, Place, register_pass
from graphopt.rewriting.context import Settings
from graphopt.rewriting.options import compile_pattern
from graphopt.rewriting.results import Site

_FEW_SAMPLES_PER_UNIT = 2


@register_pass("mlp-ratio", fidelity="changes-model", place=Place("open"))
def mlp_ratio(
    context: PassContext,
    *,
    ratio: Annotated[float, "the hidden width over the block's input width"],
    scope: Annotated[
        str | None, "a regular expression: only blocks with a node or variable that it matches"
    ] = None,
) -> None:
    """Resize each expand-activation-project block. With --inputs, keep the units that matter on
    them and refit the second layer; without, keep those with the largest weights."""
    if ratio <= 0:
        raise InputError(f"ratio={ratio:g} is not valid. Give a positive number, such as ratio=2.")
    parameters = Parameters(context)
    widths = _new_widths(context, parameters, ratio, compile_pattern("scope", scope))
    narrowed = [block for block, width in widths.items() if width < block.width]
    moments = calibrate(context, narrowed)
    for block, width in widths.items():
        reweight(parameters, block, width, moments.get(block))
        change = f"hidden width {block.width} to {width}"
        context.report.applied_sites.append(_site(block, change))
    if any(isinstance(weight, str) for block in widths for weight in block.weights):
        context.baked_weights()
    if widths:
        with context.editing():
            reshape_graphs(context, parameters, widths)
        _add_notes(context, widths, moments)


def least_ratio(program: Program, signature: str | None) -> float | None:
    """Of the blocks that the pass would resize. A smaller one widens none of them."""
    context = PassContext(program, Settings(signature))
    blocks = find_blocks(context, Parameters(context), accepts_narrow=False)
    return min((b.width / b.input_width for b in blocks if b.problem is None), default=None)


def _new_widths(
    context: PassContext, parameters: Parameters, ratio: float, scope: re.Pattern[str] | None
) -> dict[Block, int]:
    widths: dict[Block, int] = {}
    blocks = find_blocks(context, parameters, accepts_narrow=scope is not None)
    chosen = [b for b in blocks if scope is None or any(map(scope.search, b.names))]
    if blocks and not chosen:
        context.note(f"scope matches none of the blocks. One is named {blocks[0].names[0]}.")
    for block in chosen:
        width = max(round(ratio * block.input_width), 1)
        reason = block.problem or ("it has that width already" if width == block.width else None)
        if reason is not None:
            context.declined(block.node, reason)
            continue
        largest = max(parameters.count(parameter) for parameter in block.units.parameters)
        if 4 * largest * width / block.width > MAX_CONSTANT_BYTES:
            raise InputError(
                f"ratio={ratio:g} would make a weight of {block.node.name} exceed "
                f"{MAX_CONSTANT_BYTES // MIB} MiB. Give a smaller ratio."
            )
        widths[block] = width
    return widths


def _site(block: Block, detail: str) -> Site:
    """One block is one site, however many others share its function."""
    return Site(block.node.graph.name, block.node.name, detail, calls=1)


def _add_notes(
    context: PassContext, widths: dict[Block, int], moments: dict[Block, Moments]
) -> None:
    by_norm = [b for b, width in widths.items() if width < b.width and b not in moments]
    if by_norm:
        why = (
            "Give --inputs to rank them by activation and refit."
            if context.settings.observe is None
            else "They run in a loop, a branch or another signature, or gave no finite values."
        )
        context.note(
            f"{len(by_norm)} block(s) keep the units with the largest weights, so the model "
            f"needs fine-tuning. {why}"
        )
    if moments:
        count = min(found.count for found in moments.values())
        padding = max(found.padding for found in moments.values())
        left_out = f" ({padding:,} padding positions left out)" if padding else ""
        context.note(
            f"{len(moments)} block(s) were ranked by activation and refitted on at least "
            f"{count:,} samples{left_out}. Judge the drift on other inputs too."
        )
        if any(m.count < _FEW_SAMPLES_PER_UNIT * widths[b] for b, m in moments.items()):
            context.note(
                "That is few samples for these widths. Give more inputs, or expect to fine-tune."
            )
    if any(width > block.width for block, width in widths.items()):
        context.note("Widening keeps the function: the new units start with no outgoing weights.")
