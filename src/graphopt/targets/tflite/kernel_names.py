"""Which of a file's ops each kernel stands for. XNNPACK only numbers its own."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from graphopt.grouping import grouped
from graphopt.targets.tflite.contents import op_of

UNNAMED = "XNNPACK"
_PRODUCT = "product"
# A kernel and an op are of one kind if they have the same name, or stand in one row here. XNNPACK
# chooses among the kernels for products by the shapes, so that they are all one kind.
_KINDS = {
    _PRODUCT: "Convolution Deconvolution FullyConnected DynamicFullyConnected BatchMatrixMultiply "
    "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV BATCH_MATMUL",
    "clamp": "RELU RELU6 RELU_N1_TO_1",
    "convert": "QUANTIZE DEQUANTIZE",
    "divide": "DIV",
    "multiply": "MUL",
    "subtract": "SUB",
    "sigmoid": "LOGISTIC",
    "squareroot": "SQRT",
    "reciprocalsquareroot": "RSQRT",
    "maxpooling": "MAX_POOL_2D",
    "averagepooling": "AVERAGE_POOL_2D",
    "constantpad": "PAD",
    "staticreshape": "RESHAPE",
    "slice": "STRIDED_SLICE",
}
_WORKING_OP = re.compile(r"(conv|depthwise|matmul|einsum)[^/]*$", re.IGNORECASE)


class Step(NamedTuple):
    """A kernel of a subgraph."""

    subgraph: int
    partition: int | None
    """Which of the subgraph's runs of XNNPACK it is in. None for a built-in op."""
    place: int
    tag: str

    def is_in(self, model: Any) -> bool:
        count = len(model.subgraphs[self.subgraph].operators or ())
        return self.partition is not None or self.place < count


def names_of(model: Any, steps: Sequence[Step]) -> dict[Step, str]:
    """`steps` are in the order in which they ran."""
    names = {s: f"{UNNAMED}/{s.subgraph}.{s.partition}.{s.place}" for s in steps}
    for index, inside in grouped(names, lambda step: step.subgraph).items():
        graph = model.subgraphs[index]
        for step, operator in _paired(model, graph.operators or [], inside):
            names[step] = _name(model, graph, operator)
    return names


def _paired(model: Any, operators: list[Any], steps: list[Step]) -> Iterator[tuple[Step, Any]]:
    """LiteRT gives each partition every delegated op whose inputs are ready by then."""
    built_in = {step.place for step in steps if step.partition is None}
    waiting = [operator for place, operator in enumerate(operators) if place not in built_in]
    missing = {tensor for operator in operators for tensor in _listed(operator.outputs)}
    for partition, run in groupby(steps, lambda step: step.partition):
        if partition is None:
            for step in run:
                missing.difference_update(_listed(operators[step.place].outputs))
                yield step, operators[step.place]
            continue
        ready, later = [], []
        for operator in waiting:
            if missing.isdisjoint(_listed(operator.inputs)):
                missing.difference_update(_listed(operator.outputs))
                ready.append(operator)
            else:
                later.append(operator)
        waiting, ops = later, grouped(ready, lambda operator: _kind(op_of(model, operator)))
        for kind, kernels in grouped(run, lambda step: _kind(step.tag)).items():
            # Where XNNPACK has fused or added some, the order no longer tells which is which.
            if len(kernels) == len(ops.get(kind, ())):
                yield from zip(kernels, ops[kind], strict=True)


def _name(model: Any, graph: Any, operator: Any) -> str:
    """A tensor's name lists the TensorFlow ops that were fused into it, the last one first."""

    def sources(tensors: list[int]) -> list[str]:
        names = [(graph.tensors[tensor].name or b"").decode(errors="replace") for tensor in tensors]
        return [part for name in names for part in name.split(";") if part]

    op = op_of(model, operator)
    names = sources(_listed(operator.outputs)[:1])
    if _kind(op) == _PRODUCT:
        # A result of the model has lost those names, but its weights may have one.
        for found in (names, sources(_listed(operator.inputs)[1:2])):
            if working := [name for name in found if "/" in name and _WORKING_OP.search(name)]:
                outer = working[-1].rpartition("/")[0]
                return outer if outer in found else working[-1]
    return re.sub(r":\d+$", "", names[0]) if names else op


def _kind(op: str) -> str:
    return _ALIASES.get(_spelled(op), _spelled(op))


def _spelled(op: str) -> str:
    """XNNPACK adds the layout and the type in brackets."""
    return re.sub(r"\(.*|[ _]", "", op).lower()


def _listed(tensors: Any) -> list[int]:
    return [] if tensors is None else list(map(int, tensors))


_ALIASES = {_spelled(op): kind for kind, ops in _KINDS.items() for op in ops.split()}
