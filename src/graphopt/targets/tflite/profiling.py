"""The kernels that LiteRT's profiler sees, XNNPACK's among them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from graphopt.analysis.entry_points import DEFAULT_SIGNATURE
from graphopt.errors import RunError
from graphopt.ir import Signature
from graphopt.scratch import Folder
from graphopt.targets.runner import Arrays, Loader, Recording
from graphopt.targets.tflite.compiled_model import CompiledModel, Event
from graphopt.targets.tflite.contents import read
from graphopt.targets.tflite.converter import flatbuffer_utils, schema
from graphopt.targets.tflite.kernel_names import UNNAMED, Step, names_of
from graphopt.tfapi.profiler import KernelEvent

# The kinds of event: a subgraph's start among others, a built-in op, and a kernel of a delegate.
_GENERAL, _BUILT_IN, _DELEGATED = 1, 2, (4, 8)
_NESTING = ("WHILE", "IF", "CALL_ONCE", "STABLEHLO_WHILE", "STABLEHLO_COMPOSITE")
_NESTING_NOTE = "Loops and branches show only their kernels: their own time is the profiler's."
_DELEGATE_NOTE = (
    "XNNPACK gives its kernels neither names nor start times. They are matched with the file's "
    f"ops by kind and order, and the rest is under the scope {UNNAMED}."
)


def record(loader: Loader, signature: Signature, feeds: Arrays, calls: int) -> Recording:
    dtypes = {key: ref.dtype.replace("string", "object") for key, ref in signature.inputs.items()}
    inputs = {key: np.asarray(array, dtypes[key]) for key, array in feeds.items()}
    with loader.opened() as runner:
        outputs = runner.run(signature, inputs)
    model, entries = read(loader.path), [signature.name, DEFAULT_SIGNATURE]
    compiled = CompiledModel(loader.path, entries)
    try:
        seen = compiled.profile(inputs, outputs, calls)
    except RunError:
        # It takes no output whose size depends on the data, such as a list of detections.
        with Folder() as folder:
            (copy := Path(folder, "model.tflite")).write_bytes(_without_results(loader.path))
            outputs = dict.fromkeys(outputs, np.zeros(1, np.float32))
            seen = CompiledModel(copy, entries).profile(inputs, outputs, calls)
    timed = [run for run in _timed(seen) if run[0].is_in(model)]
    names = names_of(model, [step for step, _, _ in timed])
    events = [
        KernelEvent(names[step], step.tag, "LiteRT", start * 1e-6, length * 1e-6)
        for step, start, length in timed
        if step.tag not in _NESTING
    ]
    notes = [_DELEGATE_NOTE] * any(step.partition is not None for step in names)
    return Recording(events, notes=notes + [_NESTING_NOTE] * (len(events) < len(timed)))


def _without_results(path: Path) -> bytes:
    """Each result gives way to an empty stand-in, and gains a reader so that it is computed."""
    model = read(path)
    model.operatorCodes.append(code := schema.OperatorCodeT())
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.RANK
    for entry in model.signatureDefs or [None]:
        graph = model.subgraphs[entry.subgraphIndex if entry else 0]
        stand_ins = {}
        for result in dict.fromkeys(map(int, graph.outputs)):
            stand_in, rank, reader = schema.TensorT(), schema.TensorT(), schema.OperatorT()
            stand_in.name, stand_in.shape = graph.tensors[result].name, [1]
            rank.shape, rank.type = [], schema.TensorType.INT32
            stand_ins[result] = len(graph.tensors)
            reader.opcodeIndex = len(model.operatorCodes) - 1
            reader.inputs, reader.outputs = [result], [len(graph.tensors) + 1]
            graph.tensors += [stand_in, rank]
            graph.operators.append(reader)
        graph.outputs = [stand_ins[result] for result in graph.outputs]
        for output in entry.outputs if entry else ():
            output.tensorIndex = stand_ins[output.tensorIndex]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _timed(events: Sequence[Event]) -> Iterator[tuple[Step, int, int]]:
    """With their starts and lengths. A delegate's kernel starts where the one before it ended."""
    clocks: dict[int, int] = {}
    partitions: dict[int, int] = {}
    before = None
    for event in events:
        graph, start, partition = event.subgraph, event.start_microseconds, None
        if event.kind == _GENERAL and event.tag == "Invoke":
            clocks[graph], partitions[graph] = start, -1
        elif event.kind == _BUILT_IN or event.kind in _DELEGATED:
            if event.kind in _DELEGATED:
                goes_on = before and before.kind == event.kind and before.place < event.place
                partition = partitions[graph] = partitions.get(graph, -1) + (not goes_on)
                start = clocks.get(graph, start)
            clocks[graph] = start + event.microseconds
            yield Step(graph, partition, event.place, event.tag), start, event.microseconds
        before = event
