"""Fetches tensors from inside a model's functions."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from graphopt.analysis import calls
from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.facts import Facts
from graphopt.analysis.frames import v1_nesting
from graphopt.errors import HungError, RunError, reported
from graphopt.formats.model import Model
from graphopt.ir import Program, Signature, TensorRef, Value, types
from graphopt.ir.traversal import topological_order
from graphopt.measure.hosts import Host, Patience
from graphopt.measure.request import Request
from graphopt.measure.safety import check_runnable
from graphopt.measure.samples import Sampler
from graphopt.measure.subject import stored
from graphopt.measure.verification.compare import Difference, compare
from graphopt.rewriting.context import Observation, Observer, PassContext, Probe, Seen
from graphopt.rewriting.inlining import inline_nested
from graphopt.targets.runner import Arrays, Loader, Runner
from graphopt.targets.tensorflow.loaders import tensorflow_loader
from graphopt.targets.tensorflow.session import SessionRunner
from graphopt.tfapi.lazy import tf

_BYTES_PER_RUN = 512 << 20
_OBSERVED_BYTES = 256 << 20
_ASSUMED_BYTES = 4 << 20
_GROWING = Patience(900, 900)
"""The first call has one example, and a later one may have thousands."""


class Flattened:
    """A copy of a program with the signature's calls inlined. Loops and branches stay closed."""

    def __init__(self, program: Program, signature: Signature) -> None:
        self.program = program.copy()
        self.signature = signature
        served = calls.CallGraph(self.program).signature_nodes(signature)
        inlined = inline_nested(PassContext(self.program), served, even_marked=True)
        self._inlined = {
            call: {inner.node.name: outer.node.name for inner, outer in twins.items()}
            for call, twins in inlined.items()
        }

    def tensor_at(self, probe: Probe) -> Value | None:
        """None where a call on the way stays closed."""
        name, *rest = (node.name for node in (*probe.calls, probe.node))
        for inner in rest:
            name = self._inlined.get(name, {}).get(inner, "")
        main = self.program.main
        return main[name].inputs[probe.slot] if name in main else None

    @contextlib.contextmanager
    def stored(self, model: Model) -> Iterator[Loader]:
        with stored(dataclasses.replace(model, programs=[self.program], selected=0)) as subject:
            yield tensorflow_loader(subject.path, "plain_session", self.program.tags)

    def fetching(self, tensors: Sequence[str]) -> Signature:
        outputs = {name: TensorRef(name, "", None) for name in tensors}
        return dataclasses.replace(self.signature, outputs=outputs)


def observer(model: Model, request: Request) -> Observer | None:
    """How a pass sees activations on the user's inputs. None without any."""
    if request.inputs is None:
        return None

    def observe(program: Program, probes: Sequence[Probe]) -> Observation:
        signature = select_signature(program, request.signature)
        check_runnable(program, signature, request.allow_side_effects)
        feeds = next(Sampler(program, signature, request).candidates()).feeds
        return Observation(feeds, batches(Flattened(program, signature), probes, feeds))

    def batches(
        flat: Flattened, probes: Sequence[Probe], feeds: Arrays
    ) -> Iterator[tuple[slice, list[Seen | None]]]:
        live = calls.CallGraph(flat.program).signature_nodes(flat.signature)
        nesting = v1_nesting(flat.program.main)
        names = [
            value.name if value and value.node in live and not nesting[value.node] else ""
            for value in map(flat.tensor_at, probes)
        ]
        if tensors := list(filter(None, names)):
            own = SessionRunner(optimised=False)
            with (
                flat.stored(model) as loader,
                Host().opened(dataclasses.replace(loader, opener=own.load), _GROWING) as runner,
            ):
                gradients = _gradients(own.session.graph, runner, flat, tensors, feeds)
                fetches = flat.fetching([*tensors, *gradients.values()])
                for rows, arrays in _in_batches(runner, fetches, feeds, request):
                    seen = {t: Seen(arrays[t], arrays.get(gradients.get(t, ""))) for t in tensors}
                    yield rows, [seen.get(name) for name in names]

    return observe


def _gradients(
    graph: Any, runner: Runner, flat: Flattened, tensors: list[str], feeds: Arrays
) -> dict[str, str]:
    """Adds the backward pass to the Session's graph. Empty when it cannot be built or run."""
    signature = flat.signature
    outputs = [ref.tensor for ref in signature.outputs.values() if ref.dtype in types.FLOATS]
    try:
        with reported("The model has no gradient"), graph.as_default():
            ends = [graph.get_tensor_by_name(name) for name in outputs]
            pulls = [tf.random.stateless_normal(tf.shape(y), [0, 0], dtype=y.dtype) for y in ends]
            found = tf.gradients(ends, [graph.get_tensor_by_name(t) for t in tensors], pulls)
            names = {
                tensor: tf.convert_to_tensor(gradient).name
                for tensor, gradient in zip(tensors, found, strict=True)
                if gradient is not None
            }
        is_batched = example_count(signature, feeds) is not None
        runner.run(
            flat.fetching([*names.values()]), examples(feeds, slice(1)) if is_batched else feeds
        )
    except HungError:
        raise
    except RunError:
        return {}
    return names


def _in_batches(
    runner: Runner, fetches: Signature, feeds: Arrays, request: Request
) -> Iterator[tuple[slice, Arrays]]:
    """The first example tells how many fit in memory at once."""
    count, start, step = example_count(fetches, feeds), 0, 1
    while count is not None and start < count:
        request.progress(f"Observing activations: example {start + 1} of {count}")
        rows = slice(start, start + step)
        try:
            arrays = runner.run(fetches, examples(feeds, rows))
        except RunError as error:
            if start or isinstance(error, HungError):
                raise
            break  # The first axis is no batch after all.
        yield rows, arrays
        start += step
        size = sum(array.nbytes for array in arrays.values())
        step = max(step * _OBSERVED_BYTES // max(size, 1), 1)
    if not start:
        yield slice(None), runner.run(fetches, feeds)


def example_count(signature: Signature, feeds: Arrays) -> int | None:
    """The length of the first axis, where the feeds share it and the model leaves it free."""
    batched = {name: array for name, array in feeds.items() if array.ndim}
    is_free = all((signature.inputs[name].shape or (None,))[0] is None for name in batched)
    lengths = {len(array) for array in batched.values()}
    return lengths.pop() if is_free and len(lengths) == 1 else None


def examples(feeds: Arrays, rows: slice) -> Arrays:
    return {name: array[rows] if array.ndim else array for name, array in feeds.items()}


def first_difference(
    host: Host,
    models: tuple[Model, Model],
    signatures: tuple[Signature, Signature],
    feeds: Arrays,
    tolerance: float,
) -> Difference | None:
    """The earliest tensor that both models have, by name, and disagree on."""
    first, second = (Flattened(m.program, s) for m, s in zip(models, signatures, strict=True))
    try:
        with (
            first.stored(models[0]) as first_loader,
            second.stored(models[1]) as second_loader,
            host.opened(first_loader) as reference,
            host.opened(second_loader) as candidate,
        ):
            for tensors in _batches(first, second):
                expected = reference.run(first.fetching(tensors), feeds)
                actual = candidate.run(second.fetching(tensors), feeds)
                for name in tensors:
                    found = compare(name, expected[name], actual[name], tolerance)
                    if not found.agrees and expected[name].shape == actual[name].shape:
                        return found
    except RunError:
        pass  # Some graphs run only when compiled or optimised; the outputs still tell.
    return None


def _batches(first: Flattened, second: Flattened) -> Iterator[list[str]]:
    facts = Facts(first.program)
    main, other = first.program.main, second.program.main
    live = facts.calls.signature_nodes(first.signature)
    other_live = calls.CallGraph(second.program).signature_nodes(second.signature)
    nesting = v1_nesting(main)
    batch: list[str] = []
    size = 0
    for node in topological_order(main):
        if node not in live or nesting[node] or node.name in main.fed or not node.outputs:
            continue
        value = node.output()
        if node.name not in other or other[node.name] not in other_live:
            continue
        if value.dtype in types.HANDLES or value.dtype != other[node.name].output().dtype:
            continue
        batch.append(value.name)
        count = types.element_count(facts.of(value).shape)
        size += _ASSUMED_BYTES if count is None else 4 * count
        if size > _BYTES_PER_RUN:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
