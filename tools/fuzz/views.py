"""The ways to look at a stored model. They use the runtimes alone, and nothing of graphopt."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from graphopt.ir.traversal import reachable
from tools.fuzz.calls import MISSING
from tools.fuzz.extras import use_extras
from tools.fuzz.models import INIT, Case, new_session

v1 = tf.compat.v1

Arrays: TypeAlias = dict[str, np.ndarray]
Answers: TypeAlias = dict[str, Arrays | str]
"""For each call, its arrays or its error."""
View: TypeAlias = Callable[[Case, Path], Answers]

_VARIABLES = ("VarHandleOp", "VariableV2")


def in_session(case: Case, path: Path) -> Answers:
    with _loaded(case, path) as (session, names):
        fetches = {name: names[name] for name in case.outputs}
        return _answers(case, lambda feeds: session.run(fetches, _named(feeds, names)))


def in_tf2(case: Case, path: Path) -> Answers:
    loaded = tf.saved_model.load(str(path))

    def serve(feeds: Arrays) -> Arrays:
        outputs = loaded.signatures["serving_default"](**_constants(feeds))
        return {name: outputs[name].numpy() for name in case.outputs}

    # The setter comes first, so that every call depends on it.
    return {"the attributes": use_extras(loaded), **_answers(case, serve)}


def gradients(case: Case, path: Path) -> Answers:
    """For the input and each variable, on the example."""
    # A loop's gradient is named after the loop, and an uncollected graph still holds that name.
    gc.collect()
    feeds = case.calls[0].feeds
    if case.kind == "tf2":
        loaded, inputs = tf.saved_model.load(str(path)), _constants(feeds)
        sources = {f"variable {i}": v for i, v in enumerate(loaded.tracked) if v is not None}
        with tf.GradientTape() as tape:
            tape.watch(inputs["x"])
            loss = _loss(loaded.signatures["serving_default"](**inputs).values())
        found = _dense(tape.gradient(loss, {"x": inputs["x"], **sources}))
        return {case.calls[0].name: {name: value.numpy() for name, value in found.items()}}
    with _loaded(case, path) as (session, names):
        graph = session.graph
        sources = {op.name: op.outputs[0] for op in graph.get_operations() if op.type in _VARIABLES}
        sources["x"] = graph.get_tensor_by_name(names["x"])
        loss = _loss(graph.get_tensor_by_name(names[name]) for name in case.outputs)
        found = _dense(dict(zip(sources, tf.gradients(loss, list(sources.values())), strict=True)))
        if _differentiates_a_called_loop(graph):
            raise ValueError("TensorFlow's gradient of an imported call leaves its loops out.")
        return {case.calls[0].name: session.run(found, _named(feeds, names))}


def in_onnx(case: Case, path: Path) -> Answers:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])

    def run(feeds: Arrays) -> Arrays:
        outputs = session.run(None, {i.name: feeds[_key(i.name)] for i in session.get_inputs()})
        return {_key(o.name): a for o, a in zip(session.get_outputs(), outputs, strict=True)}

    return _answers(case, run, Exception)


def in_tflite(case: Case, path: Path) -> Answers:
    from ai_edge_litert.interpreter import Interpreter

    def run(feeds: Arrays) -> Arrays:
        runner = Interpreter(str(path), num_threads=1).get_signature_runner()
        return runner(**{name: feeds[name] for name in runner.get_input_details()})

    return _answers(case, run, Exception)


def _answers(
    case: Case, run: Callable[[Arrays], Arrays], rejection: type[Exception] = tf.errors.OpError
) -> Answers:
    answers: Answers = {}
    for call in case.calls:
        try:
            arrays = run(call.feeds)
        except rejection as error:
            answers[call.name] = " ".join(str(error).split())[-300:]
        else:
            names = case.direct if call.name == MISSING else arrays
            answers[call.name] = {name: arrays[name] for name in names}
    return answers


@contextlib.contextmanager
def _loaded(case: Case, path: Path) -> Iterator[tuple[v1.Session, dict[str, str]]]:
    """A fresh load, and the tensor behind each input and output."""
    with new_session(tf.Graph(), case.optimised) as session:
        if path.is_file():
            tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
            if case.kind == "graph" and session.graph.get_operation_by_name(INIT).control_inputs:
                session.run(INIT)
            fed = [name for call in case.calls for name in call.feeds]
            yield session, {name: f"{name}:0" for name in (*fed, *case.outputs)}
        else:
            meta_graph = v1.saved_model.load(session, ["serve"], str(path))
            signature = meta_graph.signature_def["serving_default"]
            yield session, {k: v.name for k, v in {**signature.inputs, **signature.outputs}.items()}


def _named(feeds: Arrays, names: dict[str, str]) -> Arrays:
    return {names[name]: array for name, array in feeds.items()}


def _constants(feeds: Arrays) -> dict[str, tf.Tensor]:
    return {name: tf.constant(array) for name, array in feeds.items()}


def _key(tensor_name: str) -> str:
    return tensor_name.removesuffix(":0")


def _differentiates_a_called_loop(graph: tf.Graph) -> bool:
    written = graph.as_graph_def()
    bodies = {f.signature.name: f.node_def for f in written.library.function}
    called = [node.attr["f"].func.name for node in written.node if node.op == "SymbolicGradient"]

    def inner(name: str) -> list[str]:
        return [attr.func.name for node in bodies.get(name, ()) for attr in node.attr.values()]

    return any("While" in n.op for name in reachable(called, inner) for n in bodies.get(name, ()))


def _loss(outputs) -> tf.Tensor:
    return tf.add_n([tf.reduce_sum(tf.sin(output)) for output in outputs])


def _dense(found: dict) -> dict[str, tf.Tensor]:
    return {name: tf.convert_to_tensor(value) for name, value in found.items() if value is not None}
