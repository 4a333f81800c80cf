"""The lists of each v1 loop's and branch's tensors, by which TensorFlow differentiates them."""

from collections.abc import Mapping

from graphopt.ir.node import Node
from graphopt.ir.program import Program
from graphopt.tfapi.lazy import control_flow_pb2

_MESSAGES = {"while_context": "WhileContextDef", "cond_context": "CondContextDef"}


def forget_contexts(program: Program) -> None:
    for key in _MESSAGES:
        program.meta.collection_def.pop(key, None)


def enrol(program: Program, newcomers: Mapping[Node, str]) -> None:
    """List each new node of the main graph wherever the node of the given name is listed."""
    for key in _MESSAGES.keys() & program.meta.collection_def.keys() if newcomers else ():
        blobs = program.meta.collection_def[key].bytes_list.value
        for index, blob in enumerate(blobs):
            outermost = getattr(control_flow_pb2, _MESSAGES[key]).FromString(blob)
            contexts = [outermost]
            for context in contexts:
                contexts += [getattr(c, c.WhichOneof("ctxt")) for c in context.nested_contexts]
                listed = context.values_def
                tensors = set(listed.values)
                members = {t.partition(":")[0] for t in tensors - listed.external_values.keys()}
                for node in (node for node, beside in newcomers.items() if beside in members):
                    listed.values.extend(v.name for v in node.outputs if v.name not in tensors)
                    program.main.pinned.add(node.name)  # A loader fails on a name that is gone.
            blobs[index] = outermost.SerializeToString()
