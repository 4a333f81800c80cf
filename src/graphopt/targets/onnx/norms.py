"""Normalisation over the last axis, in the forms that ONNX Runtime runs as one kernel."""

import numpy as np

from graphopt.analysis.facts import Facts, Scope
from graphopt.ir import Node, Value
from graphopt.rewriting import Any, Op
from graphopt.rewriting.patterns import Either, bindings
from graphopt.rewriting.recognisers.layer_norm import whole_norm_at
from graphopt.targets.onnx.cuts import Cut, Inliner
from graphopt.targets.onnx.writer import Writer

_MEAN_SQUARE = Op("Mean", Op("Square", Any("x")), Any("axes"), name="mean")
_UNSCALED = Op("Mul", Any("x"), Op("Rsqrt", Op(["Add", "AddV2"], _MEAN_SQUARE, Any("epsilon"))))
_RMS_NORM = Either(Op("Mul", _UNSCALED, Op("Const", name="scale")), _UNSCALED)


def layer_norm_cut(facts: Facts, node: Node) -> Cut | None:
    if node.output().dtype != "float32":
        return None
    scope = facts.scope(node.graph)
    norm = whole_norm_at(scope, node)
    if norm is None or (width := (scope.shape(norm.x) or (None,))[-1]) is None:
        return None
    scale, offset = _vector(scope, norm.gamma, 1, width), _vector(scope, norm.beta, 0, width)
    if scale is None or offset is None:
        return None

    def write(writer: Writer, _: Inliner, inputs: list[str], outputs: list[str]) -> None:
        affine = writer.weight(scale, "scale"), writer.weight(offset, "offset")
        writer.node("LayerNormalization", [*inputs, *affine], outputs, epsilon=norm.epsilon)

    return Cut([norm.x], [node.output()], write)


def rms_norm_cut(facts: Facts, node: Node) -> Cut | None:
    parts = next(bindings(_RMS_NORM, node.output()), None)
    if parts is None or node.output().dtype != "float32":
        return None
    x, axes, epsilon, mean = (parts[name] for name in ("x", "axes", "epsilon", "mean"))
    scope, gamma = facts.scope(node.graph), parts.get("scale")
    shape, reduced, small = scope.shape(x), scope.constant(axes), scope.constant(epsilon)
    if not shape or shape[-1] is None or reduced is None or small is None or small.ndim:
        return None
    scale = _vector(scope, gamma.output() if gamma else None, 1, shape[-1])
    is_last = reduced.ravel().tolist() in ([-1], [len(shape) - 1]) and mean.attr("keep_dims")
    if scale is None or not is_last or scope.shape(node.output()) != shape:
        return None

    def write(writer: Writer, _: Inliner, inputs: list[str], outputs: list[str]) -> None:
        # ONNX has no op for it at this version. ONNX Runtime fuses exactly this chain.
        squares = writer.op("Pow", inputs[0], writer.constant(2, np.float32))
        spread = writer.op("ReduceMean", squares, axes=[-1])
        root = writer.op("Sqrt", writer.op("Add", spread, writer.constant(small, np.float32)))
        writer.node("Mul", [writer.op("Div", inputs[0], root), writer.weight(scale)], outputs)

    return Cut([x], [node.output()], write)


def _vector(scope: Scope, value: Value | None, neutral: int, width: int) -> np.ndarray | None:
    known = np.full(width, neutral, np.float32) if value is None else scope.constant(value)
    is_vector = known is not None and (known.size, *known.shape[-1:]) == (width, width)
    return known.ravel() if known is not None and is_vector else None
