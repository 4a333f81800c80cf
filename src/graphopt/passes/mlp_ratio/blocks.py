"""Finds expand-activation-project blocks by their structure."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from graphopt.analysis import op_kinds
from graphopt.analysis.entry_points import signature_values
from graphopt.ir import Node
from graphopt.ir.traversal import reachable
from graphopt.passes.mlp_ratio import axes
from graphopt.passes.mlp_ratio.frames import CallFrame, Spot
from graphopt.passes.mlp_ratio.parameters import Parameter, Parameters
from graphopt.passes.mlp_ratio.units import Mark, Units
from graphopt.rewriting import PassContext

_NONLINEAR = (op_kinds.UNARY - {"Cast", "Neg"}) | op_kinds.ops(
    "Maximum Minimum Pow Select SelectV2 ClipByValue"
)
_KEEP_ORDER = op_kinds.RESHAPES | {"Identity", "Cast"}
_MAX_EXPANSIONS = 2  # A gate and a value.


class Linear(NamedTuple):
    """A product of activations and a weight, with one summed axis and one new axis."""

    frame: CallFrame
    node: Node
    weight: Parameter
    slot: int
    """Of the activations."""
    source: Mark
    result: Mark
    inputs: int
    outputs: int


@dataclass(eq=False)
class Block:
    units: Units
    expansions: list[Linear]
    projections: list[Linear]
    """One for each place that runs the block."""
    bias: Parameter | None
    """Of the projection."""
    names: list[str]
    problem: str | None = None

    @property
    def width(self) -> int:
        return self.units.width

    @property
    def input_width(self) -> int:
        return self.expansions[0].inputs

    @property
    def node(self) -> Node:
        return self.expansions[0].node

    @property
    def weights(self) -> set[Parameter]:
        return {layer.weight for layer in (*self.expansions, *self.projections)}


def find_blocks(context: PassContext, parameters: Parameters, accepts_narrow: bool) -> list[Block]:
    """With `accepts_narrow`, a block need not be wider than its input."""
    program = context.program
    fetched = {v for s in context.signatures for v in signature_values(program, s.outputs.values())}
    layers = {
        (frame, node): layer
        for frame, node in parameters.frames.served(*sorted(axes.PRODUCTS))
        if (layer := _layer(parameters, frame, node)) is not None
    }
    seen: set[Mark] = set()
    blocks = []
    for layer in layers.values():
        if layer.source in seen or layer.inputs < 2:
            continue
        units = Units(parameters, layer.source, layer.inputs, fetched, only_served=True)
        seen.update(units.marks)
        block = _block(parameters, units, [layers[key] for key in units.products if key in layers])
        if block is None:
            continue
        if not (accepts_narrow or _expands(block)):
            block.problem = "it is no wider than its input; name it in scope to resize it"
        if block.problem is None:
            block.units = Units(parameters, layer.source, layer.inputs, fetched, only_served=False)
            block.problem = next(iter(block.units.problems), None)
        if context.settings.shares_weights and any(isinstance(w, str) for w in block.weights):
            block.problem = "another MetaGraph reads the same checkpoint"
        blocks.append(block)
    _decline_overlaps(blocks)
    return blocks


def _layer(parameters: Parameters, frame: CallFrame, node: Node) -> Linear | None:
    if len(node.inputs) != 2:
        return None
    ends = [*node.inputs, node.output()]
    labels = axes.labels(node, [frame.scope.of(value) for value in ends])
    weights = [parameters.behind(Spot(frame, value)) for value in node.inputs]
    slot = int(weights[0] is not None)
    weight, shape = weights[1 - slot], frame.scope.shape(node.inputs[1 - slot])
    if labels is None or weight is None or weights[slot] is not None or not shape or None in shape:
        return None
    own, kernel, result = (list(labels[end]) for end in (slot, 1 - slot, 2))
    summed = [label for label in kernel if label in own and label not in result]
    new = [label for label in kernel if label in result and label not in own]
    if len(summed) != 1 or len(new) != 1:
        return None
    inputs, outputs = (shape[kernel.index(label)] or 0 for label in (*summed, *new))
    if inputs * outputs != math.prod(size or 0 for size in shape):
        return None  # A window, or a weight for each member of a batch.
    source = Mark(Spot(frame, node.inputs[slot]), own.index(summed[0]))
    output = Mark(Spot(frame, node.output()), result.index(new[0]))
    return Linear(frame, node, weight, slot, source, output, inputs, outputs)


def _block(parameters: Parameters, units: Units, layers: list[Linear]) -> Block | None:
    """None for an axis that is no hidden layer at all, such as a residual stream."""
    expansions = [layer for layer in layers if layer.result in units.marks]
    projections = [layer for layer in layers if layer.source in units.marks]
    first, second = ({layer.weight for layer in group} for group in (expansions, projections))
    if not 0 < len(first) <= _MAX_EXPANSIONS or not second:
        return None

    def after(places: list[Spot]) -> dict[Spot, None]:
        return reachable(places, lambda place: units.flow.get(place, ()))

    hidden = after([layer.result.place for layer in expansions])
    activated = after([place for place in hidden if _is_activation(place, hidden)])
    if not any(layer.source.place in activated for layer in projections):
        return None
    problems = list(units.problems)
    problems += [f"{n.op} {n.name} mixes the units" for p, n in units.mixed.items() if p in hidden]
    if len(second) > 1 or len(layers) < len(units.products):
        problems.append("the hidden units feed more than one dense layer")
    if first & second:
        problems.append("its two layers share a weight")
    if len({layer.inputs for layer in expansions}) > 1:
        problems.append("its first layers read inputs of different widths")
    biases = {_bias(parameters, layer) for layer in projections}
    names = [
        "/".join(node.name for node in (*layer.frame.path[1:], layer.node))
        for layer in (*expansions, *projections)
    ]
    names += [parameters.name(parameter) for parameter in units.parameters]
    bias = biases.pop() if len(biases) == 1 else None
    return Block(units, expansions, projections, bias, names, next(iter(problems), None))


def _is_activation(place: Spot, hidden: dict[Spot, None]) -> bool:
    node = place.value.node
    is_gate = node.op == "Mul" and all(Spot(place.frame, v) in hidden for v in node.inputs)
    return is_gate or node.op in _NONLINEAR


def _expands(block: Block) -> bool:
    """A block of ratio 1 counts when it returns to its input's width, as a classifier does not."""
    returns = block.projections[0].outputs == block.input_width
    return block.width > block.input_width or (block.width == block.input_width and returns)


def _bias(parameters: Parameters, layer: Linear) -> Parameter | None:
    """The vector that is added straight to the layer's result, if there is one."""
    frame, value = layer.result.place
    is_last = layer.result.axis == len(layer.result.place.shape or ()) - 1
    while is_last and len(readers := [n for n in value.readers if n.op != "Shape"]) == 1:
        node = readers[0]
        if (frame.scope.shape(value) or (None,))[-1] != layer.outputs:
            break
        if node.op in ("BiasAdd", "Add", "AddV2") and node.attr("data_format") != "NCHW":
            other = Spot(frame, node.inputs[node.inputs[0] == value])
            bias = parameters.behind(other)
            is_vector = (other.shape or (None,))[-1] == layer.outputs
            return bias if bias and is_vector and parameters.count(bias) == layer.outputs else None
        if node.op not in _KEEP_ORDER:
            break
        value = node.output()
    return None


def _decline_overlaps(blocks: list[Block]) -> None:
    """In a plain stack of layers, one block's projection is the next one's expansion."""
    taken: set[Parameter] = set()
    for block in sorted(blocks, key=lambda block: block.width <= block.input_width):
        if block.problem is None and not taken.isdisjoint(block.weights):
            block.problem = "it shares a layer with another block"
        elif block.problem is None:
            taken |= block.weights
