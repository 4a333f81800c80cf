"""What a TFLite file holds."""

from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

from graphopt.errors import explained
from graphopt.targets.target import Contents
from graphopt.targets.tflite.converter import schema


def read(path: Path) -> Any:
    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def contents(path: Path) -> Contents:
    ops, foreign = Counter[str](), []
    with explained(f"Cannot read {path}", "Export it again."):
        model = read(path)
        for graph in model.subgraphs:
            for operator in graph.operators or ():
                ops[op := op_of(model, operator)] += 1
                if model.operatorCodes[operator.opcodeIndex].customCode:
                    foreign.append((op, graph.tensors[operator.outputs[0]].name.decode()))
    size = sum(each.size if each.data is None else len(each.data) for each in model.buffers)
    return Contents(ops, size, len(model.subgraphs) - 1, foreign)


def op_of(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return str(code.customCode.decode() if code.customCode else _builtins().get(number, "?"))


@cache
def _builtins() -> dict[int, str]:
    return {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
