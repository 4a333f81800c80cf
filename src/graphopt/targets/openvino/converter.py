"""Has OpenVINO read a SavedModel or an ONNX file, and writes what it makes of that."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from graphopt.analysis.shape_branches import Sizes
from graphopt.errors import RunError
from graphopt.ir import Signature
from graphopt.scratch import Folder
from graphopt.targets.openvino import library
from graphopt.targets.openvino.branching import with_fixed_copy
from graphopt.tfapi.lazy import graph_pb2

_NO_RULE = "No conversion rule found"


def with_distinct_names(signature: Signature) -> Signature:
    """As in ONNX, an output cannot share its name with an input."""
    outputs = {f"{k}:0" if k in signature.inputs else k: r for k, r in signature.outputs.items()}
    return replace(signature, outputs=outputs)


def write_ir(source: Path, signature: Signature, path: Path, usual_shapes: Sizes | None) -> None:
    """Runs in a worker. Each input and output keeps one name, that of the signature."""
    openvino = library.imported()
    with library.reported("OpenVINO cannot read the model"):
        read = openvino.Core().read_model(str(source))
        names = list(with_distinct_names(signature).outputs)
        # Two outputs may be one tensor, which keeps one name. A cast to its own type costs nothing.
        ends = [read.output(name).node.input_value(0) for name in names]
        copies = [openvino.opset13.convert(end, end.get_element_type()) for end in ends]
        results = [openvino.op.Result(copy.output(0)) for copy in copies]
        inputs = [read.input(key).node for key in signature.inputs]
        model = openvino.Model(results, inputs, signature.name)
        for node in model.get_ops():
            if node.get_type_name() == "TopK":
                _keep_ties_in_order(node)
        if usual_shapes is not None:
            model = with_fixed_copy(model, [usual_shapes[key] for key in signature.inputs])
        ports = [*model.inputs, *model.outputs]
        for port, name in zip(ports, [*signature.inputs, *names], strict=True):
            port.set_names({name})
        openvino.save_model(model, str(path), compress_to_fp16=False)


def _keep_ties_in_order(top_k: Any) -> None:
    """Of equal values, TensorFlow gives the first one first."""
    top_k.set_attribute("stable", True)


@cache
def reads_op(op: str) -> bool:
    """OpenVINO does not list TensorFlow's ops, but it says so when it has no rule for one."""
    graph = graph_pb2.GraphDef()
    graph.node.add(name="probe", op=op)
    with Folder() as scratch:
        Path(scratch, "probe.pb").write_bytes(graph.SerializeToString())
        try:
            with library.reported("Probing"):
                library.imported().Core().read_model(str(Path(scratch, "probe.pb")))
        except RunError as error:
            return _NO_RULE not in str(error)
    return True
