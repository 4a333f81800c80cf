"""Feeds for a signature: the user's, checked, or seeded ones that suit the inputs."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from graphopt.analysis.fact import merged_shape
from graphopt.analysis.facts import Facts
from graphopt.analysis.input_uses import demanded_shape, index_limit
from graphopt.errors import HungError, InputError, RunError, UnrunnableError
from graphopt.ir import Program, Shape, Signature, TensorRef, Value, types
from graphopt.ir.signature import find_input
from graphopt.limits import MAX_CONSTANT_BYTES, MIB
from graphopt.measure.encoded import align_ragged, align_sparse, encoder_for
from graphopt.measure.request import UNNAMED, Request
from graphopt.targets.runner import Arrays, Runner

_T = TypeVar("_T")
_WORDS = [b"the quick brown fox", b"hello", b"a", b"graphs run fast", b"1"]


@dataclass(frozen=True)
class Sample:
    feeds: Arrays
    assumed: dict[str, tuple[int, ...]]
    """The shapes of the inputs that were generated."""
    guess: "_Guess"


class Outline(NamedTuple):
    """The likeliest call, for an analysis that needs no generated values."""

    inputs: dict[str, tuple[int, ...] | np.ndarray]
    guessed: tuple[str, ...]
    batched: tuple[str, ...]
    """The inputs whose first size the model leaves free."""


class _Guess(NamedTuple):
    size: int
    """For each dynamic axis other than the first."""
    rank: int
    """For an input of unknown rank."""
    tame: bool
    """Positive numbers, ones and empty strings, for models that reject the varied ones."""
    ragged: bool = False


_GUESSES = [
    _Guess(32, 2, False),
    _Guess(32, 2, True),
    _Guess(224, 4, False),
    _Guess(1, 1, True),
    _Guess(3, 0, False),
    _Guess(16000, 1, False),
    _Guess(32, 2, False, ragged=True),
]


class Sampler:
    def __init__(self, program: Program | None, signature: Signature, request: Request) -> None:
        self._facts = Facts(program) if program else None
        self._signature = signature
        self._given = checked_feeds(signature, request.inputs or {})
        self._shapes = {name: self._declared(ref) for name, ref in signature.inputs.items()}
        asked = {find_input(signature, name): shape for name, shape in request.shapes.items()}
        # An input that is declared like a given one follows it, as a mask follows its tokens.
        leaders = {self._shapes[key]: shape for key, shape in asked.items() if self._shapes[key]}
        alike = {key: leaders[shape] for key, shape in self._shapes.items() if shape in leaders}
        for key, shape in (alike | asked).items():
            check_shape(key, self._shapes[key], shape)
            self._shapes[key] = merged_shape(shape, self._shapes[key])
        if request.inputs is not None and (missing := self._shapes.keys() - self._given.keys()):
            required = [name for name in missing if not self._has_default(signature.inputs[name])]
            if required:
                raise InputError(
                    f"The inputs lack {', '.join(sorted(required))}. Give an array for each of: "
                    f"{', '.join(signature.inputs)}."
                )
        self._generated = list(self._shapes) if request.inputs is None else []
        for name in self._generated:
            demanded = self._ask(demanded_shape, signature.inputs[name])
            self._shapes[name] = merged_shape(self._shapes[name], demanded)

    def outline(self) -> Outline:
        shapes = self._guessed(_GUESSES[0])
        inputs: dict[str, tuple[int, ...] | np.ndarray] = {**self._given, **shapes}
        declared = {name: self._declared(self._signature.inputs[name]) for name in inputs}
        return Outline(
            inputs,
            tuple(name for name in shapes if shapes[name] != self._shapes[name]),
            tuple(name for name, shape in declared.items() if shape and shape[0] is None),
        )

    def candidates(self, batch: int = 1, seed: int = 0) -> Iterator[Sample]:
        """The likeliest first. A caller takes the first that the model accepts."""
        seen: set[object] = set()
        for guess in _GUESSES:
            shapes = self._guessed(guess, batch)
            key = (tuple(shapes.values()), guess.tame and bool(shapes), guess.ragged)
            is_huge = any(math.prod(shape) > 64 * MIB for shape in shapes.values())
            is_futile = guess.ragged and len(shapes) < 2
            if key not in seen and not (is_huge and seen) and not is_futile:
                seen.add(key)
                yield Sample({**self._given, **self._arrays(shapes, guess, seed)}, shapes, guess)

    def like(self, sample: Sample, shapes: dict[str, tuple[int, ...]], seed: int) -> Arrays:
        """Other feeds of the kind of a generated sample."""
        return self._arrays(shapes, sample.guess, seed)

    def alike(self, sample: Sample) -> Arrays:
        """This sampler's shapes, with the guesses that made another's sample work."""
        return {**self._given, **self.like(sample, self._guessed(sample.guess), 0)}

    def is_free(self, name: str, axis: int) -> bool:
        """Whether the model leaves the size open, whatever the request says."""
        ref = self._signature.inputs[name]
        shape = merged_shape(self._declared(ref), self._ask(demanded_shape, ref))
        return shape is None or axis >= len(shape) or shape[axis] is None

    def first_accepted(
        self, runner: Runner, batch: int = 1, altered: Callable[[Arrays], Arrays] = dict
    ) -> tuple[Sample, Arrays]:
        """A sample that the model runs on, with finite outputs if there is one."""
        errors: list[RunError] = []
        accepted = []
        for sample in self.candidates(batch):
            try:
                outputs = runner.run(self._signature, altered(sample.feeds))
            except HungError as error:
                errors.insert(0, error)
                break
            except RunError as error:
                errors.append(error)
                continue
            accepted.append((sample, outputs))
            if all(np.isfinite(a).all() for a in outputs.values() if a.dtype.kind == "f"):
                return accepted[-1]
            if len(accepted) > 1:
                break
        if accepted:
            return accepted[0]
        advice = "Give real ones with --inputs FILE.npz" if self._generated else "Check the inputs"
        context = " (on generated inputs)" if self._generated else ""
        if isinstance(errors[0], HungError):
            raise HungError(
                f"{errors[0]}{context}. A loop may never end on these values. {advice}, or raise "
                "--timeout if the model is only slow"
            )
        raise RunError(f"{errors[0]}{context}. {advice}") from errors[0]

    def _declared(self, ref: TensorRef) -> Shape:
        fact = self._ask(Facts.of, ref)
        return merged_shape(fact.shape if fact else None, ref.shape)

    def _guessed(self, guess: _Guess, batch: int = 1) -> dict[str, tuple[int, ...]]:
        shapes = {}
        for name in self._generated:
            if (shape := self._shapes[name]) is None:
                shape = (None, None, None, 3) if guess.rank == 4 else (None,) * guess.rank
            sizes = (batch, *[guess.size] * len(shape))
            shapes[name] = tuple(sizes[a] if size is None else size for a, size in enumerate(shape))
        return shapes

    def _has_default(self, ref: TensorRef) -> bool:
        nodes = self._facts.program.main_nodes(ref.tensor) if self._facts else []
        return any(node.op == "PlaceholderWithDefault" for node in nodes)

    def _arrays(self, shapes: dict[str, tuple[int, ...]], guess: _Guess, seed: int) -> Arrays:
        random = np.random.default_rng(seed)
        arrays = {}
        for name, shape in shapes.items():
            ref = self._signature.inputs[name]
            if types.byte_count(shape, ref.dtype) > MAX_CONSTANT_BYTES:
                raise InputError(
                    f"The input {name} of shape {types.format_shape(shape)} would exceed "
                    f"{MAX_CONSTANT_BYTES // MIB} MiB. Give a smaller one with --shape."
                )
            limit = self._ask(index_limit, ref) if ref.dtype in types.INDEX_TYPES else None
            arrays[name] = random_array(random, ref.dtype, shape, guess.tame, limit)
            if ref.dtype == "string" and (encode := self._ask(encoder_for, ref)):
                items = [encode(random) for _ in range(math.prod(shape))]
                arrays[name] = np.array(items, object).reshape(shape)
        if guess.ragged:
            align_ragged(arrays)
        align_sparse(arrays)
        return arrays

    def _ask(self, analysis: Callable[[Facts, Value], _T], ref: TensorRef) -> _T | None:
        if self._facts is None or ref.node_name not in self._facts.program.main:
            return None
        return analysis(self._facts, self._facts.program.main.value(ref.tensor))


def random_array(
    random: np.random.Generator,
    dtype: str,
    shape: tuple[int, ...],
    tame: bool = False,
    limit: int | None = None,
) -> np.ndarray:
    """Integers stay below `limit`, and are 0 or 1 without one, as a mask's are."""
    if dtype in types.HANDLES or dtype == "invalid":
        raise UnrunnableError(
            f"An input of type {dtype} cannot be generated. Name later tensors with --inputs."
        )
    if dtype == "string":
        words = np.array([b""] if tame else _WORDS, object)
        return np.asarray(words[random.integers(len(words), size=shape)], object)
    kind = types.numpy_dtype(dtype)
    values: np.ndarray
    if kind.kind == "b":
        values = random.integers(2 if shape and not tame else 1, size=shape)
    elif kind.kind in "iu" and (tame or not shape):
        values = np.full(shape, 1 if tame else 3)
    elif kind.kind in "iu":
        values = random.integers(limit or (2 if dtype in types.INDEX_TYPES else 128), size=shape)
        if limit is None and dtype in types.INDEX_TYPES:
            values[..., :1] = 1  # A mask that hides everything gives NaN.
    else:
        is_positive = tame or not shape  # A scalar is usually a rate.
        values = random.uniform(0.1, 1, shape) if is_positive else random.standard_normal(shape)
    return np.asarray(values).astype(kind)


def checked_feeds(signature: Signature, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Keyed by the signature's input names, in its dtypes."""
    feeds = {}
    for name, array in arrays.items():
        is_the_one = name == UNNAMED and len(arrays) == len(signature.inputs) == 1
        key = next(iter(signature.inputs)) if is_the_one else find_input(signature, name)
        check_shape(key, signature.inputs[key].shape, array.shape)
        feeds[key] = _converted(key, array, signature.inputs[key].dtype)
    return feeds


def _converted(name: str, array: np.ndarray, dtype: str) -> np.ndarray:
    wanted = None if dtype in types.HANDLES or dtype == "invalid" else types.numpy_dtype(dtype)
    if dtype == "string" and array.dtype.kind in "SUO":
        items = [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
        return np.array(items, object).reshape(array.shape)
    if wanted is not None and dtype != "string":
        becomes_float = dtype in types.FLOATS and array.dtype.kind in "fiu"
        both_integers = array.dtype.kind in "iu" and wanted.kind in "iu"
        if array.dtype == wanted or becomes_float:
            return array.astype(wanted, copy=False)
        if both_integers and np.array_equal(array.astype(wanted), array):
            return array.astype(wanted)
    raise InputError(
        f"The input {name} has dtype {array.dtype}, but the model takes {dtype}. Convert it."
    )


def check_shape(name: str, declared: Shape, given: Shape) -> None:
    if not types.shapes_compatible(declared, given):
        raise InputError(
            f"The input {name} has shape {types.format_shape(given)}, but the model takes "
            f"{types.format_shape(declared)}. Give that shape, or change it with --pass fix-shapes."
        )
