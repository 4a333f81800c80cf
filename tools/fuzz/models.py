"""Writes a random model in one of three formats, and runs one with plain TensorFlow."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from tools.fuzz import control, layers, plumbing  # noqa: F401 (they register their steps)
from tools.fuzz.scope import Draft, Scope

v1 = tf.compat.v1

# A SavedModel takes several times as long to write and to load.
_FORMATS = {"graph": 0.86, "tf1": 0.08, "tf2": 0.06}
_GRAPPLER_SHARE = 0.25
_INIT = "init"


@dataclass(frozen=True)
class Case:
    kind: str
    path: Path
    calls: list[dict[str, np.ndarray]]
    """The feeds of successive calls."""
    outputs: list[str]
    optimised: bool
    """Whether Grappler runs too. It costs time, and can hide a fault as well as expose one."""

    @property
    def fetches(self) -> list[str]:
        """What `--outputs` would say."""
        return [*self.outputs, _INIT] if self.kind == "graph" else []


def write_random_model(random: np.random.Generator, path: Path) -> Case:
    kind = str(random.choice(list(_FORMATS), p=list(_FORMATS.values())))
    sample = [*random.integers(4, 7, random.integers(3)).tolist(), int(random.choice([2, 4, 6]))]
    batch = None if random.random() < 0.7 else 2
    draft = Draft(random, 0.05 if kind == "graph" else 0.7, flag=None)
    write = _write_tf2 if kind == "tf2" else _write_graph if kind == "graph" else _write_tf1
    outputs = write(draft, [batch, *sample], path)
    calls = [
        {"x": random.standard_normal([batch or size, *sample], np.float32), "flag": np.array(flag)}
        for size, flag in ((3, True), (1, False))
    ]
    return Case(kind, path, calls, list(outputs), random.random() < _GRAPPLER_SHARE)


def _computation(draft: Draft, x: tf.Tensor, flag: tf.Tensor) -> dict[str, tf.Tensor]:
    draft.flag = flag
    scope = Scope(draft, [x])
    fetched = [scope.grow(scope.pick(2, 3, 4))]
    fetched += [value for value in scope.values[1:-1] if scope.chance(0.3)]
    if draft.counter is not None:
        fetched.append(scope.last_effect)
    return {f"out{i}": tf.identity(value, f"out{i}") for i, value in enumerate(fetched)}


@contextlib.contextmanager
def _v1_graph(draft: Draft, shape: list) -> Iterator[tuple[dict, dict]]:
    if draft.random.random() < 0.4:
        v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default():
            inputs = {
                "x": v1.placeholder(tf.float32, shape, "x"),
                "flag": v1.placeholder(tf.bool, [], "flag"),
            }
            outputs = _computation(draft, **inputs)
            v1.variables_initializer(v1.global_variables(), _INIT)
            yield inputs, outputs
    finally:
        v1.enable_control_flow_v2()


def _write_graph(draft: Draft, shape: list, path: Path) -> dict:
    with _v1_graph(draft, shape) as (_, outputs):
        graph_def = v1.get_default_graph().as_graph_def(add_shapes=draft.random.random() < 0.3)
    path.write_bytes(graph_def.SerializeToString())
    return outputs


def _write_tf1(draft: Draft, shape: list, path: Path) -> dict:
    with _v1_graph(draft, shape) as (inputs, outputs), _session(v1.get_default_graph()) as session:
        session.run(_INIT)
        v1.saved_model.simple_save(session, str(path), inputs, outputs)
    return outputs


def _write_tf2(draft: Draft, shape: list, path: Path) -> dict:
    function = tf.function(lambda x, flag: _computation(draft, x, flag), autograph=False)
    traced = function.get_concrete_function(tf.TensorSpec(shape), tf.TensorSpec([], tf.bool))
    module = tf.Module()
    module.tracked = [*draft.variables, draft.counter]
    tf.saved_model.save(module, str(path), signatures=traced)
    return traced.structured_outputs


def _session(graph: tf.Graph, optimised: bool = False) -> v1.Session:
    config = v1.ConfigProto(intra_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = not optimised
    return v1.Session(graph=graph, config=config)


def run_in_session(case: Case, path: Path) -> list[np.ndarray]:
    """Every output of every call, from one fresh load."""
    with _session(tf.Graph(), case.optimised) as session:
        names = {name: f"{name}:0" for name in (*case.calls[0], *case.outputs)}
        if case.kind == "graph":
            tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
            if session.graph.get_operation_by_name(_INIT).control_inputs:
                session.run(_INIT)
        else:
            meta_graph = v1.saved_model.load(session, ["serve"], str(path))
            signature = meta_graph.signature_def["serving_default"]
            names = {k: info.name for k, info in {**signature.inputs, **signature.outputs}.items()}
        fetches = [names[name] for name in case.outputs]
        return [
            output
            for feeds in case.calls
            for output in session.run(fetches, {names[k]: v for k, v in feeds.items()})
        ]


def run_in_tf2(case: Case, path: Path) -> list[np.ndarray]:
    loaded = tf.saved_model.load(str(path))
    serve = loaded.signatures["serving_default"]
    results = [serve(**{k: tf.constant(v) for k, v in feeds.items()}) for feeds in case.calls]
    return [result[name].numpy() for result in results for name in case.outputs]
