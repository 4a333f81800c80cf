"""Writes a seed's model in one of three formats."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from tools.fuzz import control, layers, plumbing, sizes, values  # noqa: F401 (they register steps)
from tools.fuzz.calls import Call, draw_calls
from tools.fuzz.extras import add_extras
from tools.fuzz.focus import FORMATS, TARGETS, TENSORFLOW, Focus, draw
from tools.fuzz.scope import STEPS, Draft, Scope, new_variable

v1 = tf.compat.v1

INIT = "init"
STEP_NAMES = sorted(step.name for step in STEPS)
_GRAPPLER_SHARE = 0.5
_DYNAMIC_SHARE = 0.5
_OPENED_SHARE = 0.3
_CENTRED_SHARE = 0.05
_CENTRE, _SPREAD = np.float32(-122.33), np.float32(0.002)
_MAY_MULTIPLY = re.compile("MatMul|Conv|Einsum|Call|While|If$|Case|Merge|Variable")


@dataclass(frozen=True)
class Case:
    kind: str
    target: str
    path: Path
    calls: list[Call]
    outputs: list[str]
    direct: list[str]
    """The outputs that the input reaches without a product, and so define what a NaN gives."""
    optimised: bool
    """Whether Grappler runs too. It costs time, and can hide a fault as well as expose one."""
    has_state: bool
    aims: list[tuple[str, ...]]
    steps: list[str]

    @property
    def fetches(self) -> list[str]:
        """What `--outputs` would say."""
        return {"graph": [*self.outputs, INIT], "frozen": self.outputs}.get(self.kind, [])


@dataclass(frozen=True)
class _Plan:
    shape: list
    is_centred: bool
    """Whether the input is a coordinate, with a mean that dwarfs its spread."""
    may_write: bool


def write_model(seed: int, focus: Focus, path: Path, is_shaken: bool = False) -> Case:
    """`is_shaken` gives the same model, with rounding-sized noise inside it."""
    random = np.random.default_rng(seed)
    kind, target = draw(random, FORMATS, focus.formats), draw(random, TARGETS, focus.targets)
    if target != TENSORFLOW and kind == "graph":
        kind = "frozen"
    inner = random.integers(4, 7, random.integers(3)).tolist()
    batch = None if random.random() < 0.7 else 2
    example = [batch or 3, *inner, int(random.choice([2, 4, 6]))]
    is_dynamic = random.random() < _DYNAMIC_SHARE
    shape = [batch, *(None if is_dynamic else size for size in inner), example[-1]]
    plan = _Plan(shape, random.random() < _CENTRED_SHARE, target == TENSORFLOW)
    share = {"frozen": 0, "graph": 0.05}.get(kind, 0.7)
    draft = Draft(random, share, example, focus.steps, is_shaken)
    outputs, direct = {"tf1": _write_tf1, "tf2": _write_tf2}.get(kind, _write_graph)(
        draft, plan, path
    )
    calls = draw_calls(random, shape, example)
    if plan.is_centred:
        for call in calls:
            call.feeds["x"] = call.feeds["x"] * _SPREAD + _CENTRE
    if kind == "graph":
        calls[1].feeds.update(dict.fromkeys(draft.options, np.array(True)))
    aims = [step.aims for step in draft.steps if step.aims]
    if kind == "tf2":
        aims += [("simplify", "fold-affine", "freeze", "drop-unread-weights")]
    return Case(
        kind,
        target,
        path,
        calls,
        outputs,
        direct,
        random.random() < _GRAPPLER_SHARE,
        draft.counter is not None,
        aims,
        [step.name for step in draft.steps],
    )


def _computation(draft: Draft, plan: _Plan, x: tf.Tensor, flag: tf.Tensor) -> dict[str, tf.Tensor]:
    draft.x, draft.flag = x, flag
    scope = Scope(draft, [x], may_write=plan.may_write)
    fetched = []
    if plan.is_centred:
        draft.x = scope.values[0] = scope.shaken((x - _CENTRE) / _SPREAD)
        scope.add(draft.x, lambda step: step.name == "dense")
    elif scope.chance(_OPENED_SHARE):
        fetched.append(scope.open())
    fetched.append(scope.grow(scope.pick(2, 3, 4) - len(fetched)))
    fetched += [value for value in scope.values[1:-1] if scope.chance(0.3)]
    if draft.counter is not None:
        fetched.append(scope.last_effect)
    return {f"out{i}": tf.identity(value, f"out{i}") for i, value in enumerate(fetched)}


def _names(outputs: dict[str, tf.Tensor]) -> tuple[list[str], list[str]]:
    """Of all the outputs, and of the direct ones."""

    def is_direct(output: tf.Tensor) -> bool:
        seen, pending = set(), [output.op]
        while pending:
            if _MAY_MULTIPLY.search((op := pending.pop()).type):
                return False
            pending += {value.op for value in op.inputs} - seen
            seen.update(pending)
        return True

    return list(outputs), [name for name, output in outputs.items() if is_direct(output)]


@contextlib.contextmanager
def _v1_graph(draft: Draft, plan: _Plan) -> Iterator[tuple[dict, dict]]:
    if draft.random.random() < 0.4 and plan.may_write:  # Converters take v2 control flow only.
        v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default():
            inputs = {
                "x": v1.placeholder(tf.float32, plan.shape, "x"),
                "flag": v1.placeholder(tf.bool, [], "flag"),
            }
            outputs = _computation(draft, plan, **inputs)
            v1.variables_initializer(v1.global_variables(), INIT)
            yield inputs, outputs
    finally:
        v1.enable_control_flow_v2()


def _write_graph(draft: Draft, plan: _Plan, path: Path) -> tuple[list[str], list[str]]:
    with _v1_graph(draft, plan) as (_, outputs):
        graph_def = v1.get_default_graph().as_graph_def(add_shapes=draft.random.random() < 0.3)
        path.write_bytes(graph_def.SerializeToString())
        return _names(outputs)


def _write_tf1(draft: Draft, plan: _Plan, path: Path) -> tuple[list[str], list[str]]:
    with (
        _v1_graph(draft, plan) as (inputs, outputs),
        new_session(v1.get_default_graph()) as session,
    ):
        session.run(INIT)
        v1.saved_model.simple_save(session, str(path), inputs, outputs)
        return _names(outputs)


def _write_tf2(draft: Draft, plan: _Plan, path: Path) -> tuple[list[str], list[str]]:
    module, temperature, names = tf.Module(), new_variable(np.float32(1.5)), []

    def serve(x, flag):
        outputs = _computation(draft, plan, x, flag)
        names.extend(_names(outputs))
        return {**outputs, "out0": outputs["out0"] / temperature}

    specs = tf.TensorSpec(plan.shape), tf.TensorSpec([], tf.bool)
    traced = tf.function(serve, autograph=False).get_concrete_function(*specs)
    module.tracked = [*draft.variables, draft.counter]
    module.temperature = temperature
    add_extras(module, draft.random, path.parent, has_setter=plan.may_write)
    tf.saved_model.save(module, str(path), signatures=traced)
    return names[0], names[1]


def new_session(graph: tf.Graph, optimised: bool = False) -> v1.Session:
    config = v1.ConfigProto(intra_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = not optimised
    return v1.Session(graph=graph, config=config)
