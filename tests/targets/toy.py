"""A whole target in one module: a chain of elementwise functions, as text that NumPy runs."""

import json

import numpy as np

from graphopt.analysis.entry_points import select_signature
from graphopt.ir import Signature, TensorRef
from graphopt.targets import Target, register_target
from graphopt.targets.job import ConversionError
from graphopt.targets.target import Obstacle

FUNCTIONS = {"Tanh": np.tanh, "Neg": np.negative, "Identity": np.asarray}


class Chain:
    def __init__(self, path):
        self.stored = json.loads(path.read_text())

    def run(self, signature, feeds):
        value = feeds[self.stored["input"]]
        for op in self.stored["toy"]:
            value = FUNCTIONS[op](value)
        return {self.stored["output"]: value}

    def close(self):
        pass


@register_target
class Toy(Target):
    name, suffix = "toy", ".toy"

    def lacks(self, facts, node):
        return None if node.op in FUNCTIONS else Obstacle("the toy has no such function")

    def write(self, program, path, job):
        signature, ops = select_signature(program), []
        (source,), (result,) = signature.inputs, signature.outputs
        node = program.main.value(signature.outputs[result].tensor).node
        while node.inputs:
            if node.op not in FUNCTIONS:
                raise ConversionError(f"The toy lacks {node.op}.")
            ops.insert(0, node.op)
            node = node.inputs[0].node
        path.write_text(json.dumps({"toy": ops, "input": source, "output": result}))

    def recognises(self, head):
        return head.startswith(b'{"toy"')

    def describe(self, loader, signature):
        stored = Chain(loader.path).stored
        ends = ({stored[end]: TensorRef("", "float32", None)} for end in ("input", "output"))
        return Signature(signature, *ends)

    def load(self, loader):
        return Chain(loader.path)
