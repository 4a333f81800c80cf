"""Attention as ONNX Runtime's one op for it, which needs no transposes."""

from graphopt.analysis.facts import Facts
from graphopt.ir import Node
from graphopt.rewriting.recognisers.attention import attention_at
from graphopt.targets.onnx.cuts import Cut, Inliner
from graphopt.targets.onnx.writer import Writer

RUNTIME_OPSET = ("com.microsoft", 1)


def attention_cut(facts: Facts, node: Node) -> Cut | None:
    scope = facts.scope(node.graph)
    found = attention_at(scope, node) if node.output().dtype == "float32" else None
    if found is None or (found.shift and len(scope.shape(found.shift) or range(5)) > 4):
        return None
    operands = [found.queries, found.keys, found.values]
    heads = [[size or 0 for size in (scope.shape(value) or ())[2:]] for value in operands]

    def write(writer: Writer, _: Inliner, inputs: list[str], outputs: list[str]) -> None:
        flat = [
            writer.op("Reshape", name, writer.constant([0, 0, count * width]))
            for name, (count, width) in zip(inputs, heads, strict=False)
        ]
        if found.shift:  # The op broadcasts it over the batch and the heads only.
            lengths = [writer.op("Shape", name, start=1, end=2) for name in inputs[:2]]
            shape = writer.op("Concat", writer.constant([1, 1]), *lengths, axis=0)
            shift = inputs[3] if found.sign > 0 else writer.op("Neg", inputs[3])
            flat += ["", "", writer.op("Expand", shift, shape)]
        options = {
            "domain": RUNTIME_OPSET[0],
            "num_heads": heads[0][0],
            "scale": float(found.scale),
        }
        mixed = writer.op("MultiHeadAttention", *flat, **options)
        writer.node("Reshape", [mixed, writer.constant([0, 0, *heads[2]])], outputs)

    return Cut([*operands, *filter(None, [found.shift])], [node.output()], write)
