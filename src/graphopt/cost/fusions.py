"""The ops that TensorFlow's remapper joins into one kernel."""

from collections.abc import Iterator

from graphopt.analysis import op_kinds
from graphopt.cost.ops import FlatOp, FlatWorkload, Origin

_ACTIVATIONS = {
    "Conv2D": op_kinds.FUSED_ACTIVATIONS,
    "MatMul": op_kinds.FUSED_ACTIVATIONS | {"Tanh", "Sigmoid"},
}
_ONEDNN_ACTIVATIONS = _ACTIVATIONS | {
    op_kinds.DEPTHWISE: op_kinds.ops("Relu Relu6 Elu"),
    "Conv3D": op_kinds.FUSED_ACTIVATIONS,
}
_ADDITIONS = op_kinds.ops("Add AddV2")
_GELU_PARTS = _ADDITIONS | op_kinds.ops("Mul RealDiv Pow Square Erf Tanh")
_LONGEST_GELU = 9


class Fusions:
    def __init__(self, workload: FlatWorkload, onednn: bool) -> None:
        self.readers = workload.readers()
        self.fetched = {*workload.outputs, *(after for _, after in workload.carried)}
        self._onednn = onednn
        self._taken: set[FlatOp] = set()

    def claim(self, op: FlatOp) -> list[FlatOp]:
        """The ops whose work its kernel does too. No op is given out twice."""
        fused = [*self._before(op), *self._after(op)]
        self._taken.update(fused)
        return fused

    def _only_reader(self, op: FlatOp) -> FlatOp | None:
        readers = self.readers.get(op.output, []) if op.outputs else []
        if len(readers) != 1 or op.output in self.fetched or readers[0] in self._taken:
            return None
        return readers[0] if readers[0].cluster == op.cluster else None

    def _before(self, op: FlatOp) -> Iterator[FlatOp]:
        is_product = op.type == "MatMul" or op.type in op_kinds.BATCH_MATMULS
        is_unpadded = op.type == "Conv2D" and op.attr("padding") == "VALID"
        for tensor in op.inputs:
            source, rank = tensor.producer, len(tensor.shape)
            if source is None or self._only_reader(source) is not op:
                continue
            if is_product and source.type == "Transpose":
                if source.inputs[1].integers == [*range(rank - 2), rank - 1, rank - 2]:
                    yield source
            elif self._onednn and source.type == "Pad" and is_unpadded:
                yield source

    def _after(self, op: FlatOp) -> list[FlatOp]:
        reader = self._only_reader(op)
        if reader is None:
            return []
        if op.type in (_ONEDNN_ACTIVATIONS if self._onednn else _ACTIVATIONS):
            return self._epilogue(op, reader)
        if not self._onednn:
            return []
        is_swish = (op.type, reader.type) == ("Sigmoid", "Mul") and _is_gated_by(reader, op)
        is_scaled = op.type in op_kinds.BATCH_MATMULS and _is_scaling(reader, 1)
        is_rectified = op.type in op_kinds.BATCH_NORMS and reader.type == "Relu"
        return [reader] if is_swish or is_scaled or is_rectified else []

    def _epilogue(self, op: FlatOp, reader: FlatOp) -> list[FlatOp]:
        """A bias or a batch norm, with oneDNN perhaps a residual, then perhaps an activation."""
        is_frozen = op.type != "MatMul" and op.inputs[1].origin is Origin.CONSTANT
        if is_frozen and _is_scaling(reader, op.output.shape[-1]):
            return [reader]  # Constant folding moves the scale into the filter.
        if op.type != "MatMul" and reader.type == "Squeeze":
            bias = self._only_reader(reader)
            return [bias] if bias and bias.type == "BiasAdd" else []
        if not self._is_bias(op, reader):
            return []
        fused = [reader]
        if self._onednn and op.type == "MatMul" and (gelu := self._gelu(reader)):
            return [*fused, *gelu]
        last = self._only_reader(reader)
        if last and self._onednn and op.type != op_kinds.DEPTHWISE and _is_residual(last):
            fused.append(last)
            last = self._only_reader(last) if op.type != "MatMul" else None
        return [*fused, last] if last and last.type in _ONEDNN_ACTIVATIONS[op.type] else fused

    def _is_bias(self, op: FlatOp, reader: FlatOp) -> bool:
        if reader.type in op_kinds.BATCH_NORMS:
            return op.type == "Conv2D" and not reader.attr("is_training")
        is_row = any(t.elements == op.output.shape[-1] for t in reader.inputs if t is not op.output)
        return reader.type == "BiasAdd" or (self._onednn and reader.type in _ADDITIONS and is_row)

    def _gelu(self, bias: FlatOp) -> list[FlatOp]:
        """The ops behind it, if they form a function of its result round one Erf or Tanh."""
        inside, region = {bias.output}, list[FlatOp]()
        waiting = list(dict.fromkeys(self.readers.get(bias.output, [])))
        while len(region) < _LONGEST_GELU:
            closed = (r for r in waiting if all(t in inside or t.elements == 1 for t in r.inputs))
            op = next(closed, None)
            if op is None or op.type not in _GELU_PARTS or not inside.isdisjoint(self.fetched):
                break
            if op.cluster != bias.cluster or op in self._taken:
                break
            waiting.remove(op)
            region.append(op)
            inside.add(op.output)
            if not waiting:
                return region if any(each.type in ("Erf", "Tanh") for each in region) else []
            waiting = list(dict.fromkeys([*waiting, *self.readers.get(op.output, [])]))
        return []


def is_neutral(op: FlatOp) -> bool:
    """Constant folding drops a product with 1 and a sum with 0."""
    neutral = 1 if op.type == "Mul" else 0 if op.type in _ADDITIONS else None
    scalars = (t.value for t in op.inputs if t.origin is Origin.CONSTANT and not t.shape)
    return neutral is not None and any(value == neutral for value in scalars)


def _is_gated_by(product: FlatOp, gate: FlatOp) -> bool:
    source = gate.inputs[0].producer
    originals = source.inputs if source and is_neutral(source) else gate.inputs
    return any(tensor in product.inputs for tensor in originals)


def _is_scaling(op: FlatOp, most: int) -> bool:
    constants = (tensor for tensor in op.inputs if tensor.origin is Origin.CONSTANT)
    return op.type == "Mul" and any(tensor.elements <= most for tensor in constants)


def _is_residual(op: FlatOp) -> bool:
    return op.type in _ADDITIONS and op.inputs[0].shape == op.inputs[1].shape
