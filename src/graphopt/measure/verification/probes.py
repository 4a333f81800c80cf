"""Calls beside the user's own: other sizes and other values, as deployment will bring them."""

from collections.abc import Callable, Iterator
from enum import StrEnum

import numpy as np

from graphopt.analysis import op_kinds
from graphopt.analysis.facts import Facts
from graphopt.analysis.input_uses import KEEPS_VALUES, eventual_uses, index_limit, may_bound_a_loop
from graphopt.formats.model import Model
from graphopt.ir import Signature, types
from graphopt.measure.samples import Sample, Sampler
from graphopt.measure.verification.compare import is_float, magnitudes
from graphopt.measure.verification.sizes import InputAxis, Shapes, try_sizes
from graphopt.measure.verification.vocabulary import Vocabulary
from graphopt.targets.runner import Arrays

MAGNITUDES = (300, 20)
"""The second is for a model that overflows on the first."""

_JITTER = 0.05
_DIVISIONS = ("Div", "Mod", "Shift")
_OF_POSITIVES = op_kinds.ops("Log Log1p Sqrt Rsqrt Lgamma")
_RESCALES = KEEPS_VALUES | op_kinds.ops("Add AddV2 Mul RealDiv")
_MAX_WORD_CALLS = 6
_ENOUGH_WORDS = 12


class Kind(StrEnum):
    """The values are as reports word them."""

    OWN = ""
    SIZES = "other sizes"
    TINY = "small sizes"
    VARIED = "other values"
    PADDED = "padded masks"
    WORDS = "words from the model's tables"
    NEGATIVE = "negative integers"
    LARGE = "large magnitudes"
    FLAG = "the other value of a flag"


SIZE_KINDS = (Kind.SIZES, Kind.TINY)


class Prober:
    def __init__(
        self,
        model: Model,
        signature: Signature,
        sampler: Sampler,
        far: bool,
        timed: list[Shapes],
        own: Sample,
    ) -> None:
        """Without `far`, the values stay like those of the user's `own` call.

        At the `timed` shapes a model runs code of their own, which no other size would reach.
        """
        self._sampler, self._own, self._far, self._timed = sampler, own, far, timed
        self._shapes = {name: array.shape for name, array in own.feeds.items()}
        self._random = np.random.default_rng(1)
        program = model.program
        facts = Facts(program)
        values = {
            name: program.main.value(signature.inputs[name].tensor)
            for name in own.feeds
            if signature.inputs[name].node_name in program.main
        }
        integers = {n: v for n, v in values.items() if v.dtype in types.INDEX_TYPES}
        self._limits = {n: rows for n, v in integers.items() if (rows := index_limit(facts, v))}
        vocabulary = Vocabulary(model, facts)
        keyed = integers | {n: v for n, v in values.items() if v.dtype == "string"}
        self._words = {n: words for n, v in keyed.items() if (words := vocabulary.entries(v))}
        # A NaN that a later op swallows would not show that the original has no answer.
        self._counts = {
            name
            for name, value in integers.items()
            if any(node.op in _OF_POSITIVES for node, _ in eventual_uses(facts, value, _RESCALES))
        }
        self._bounds = {n for n, v in integers.items() if may_bound_a_loop(facts, v)}
        self._masks = self._find_masks(
            {
                name
                for name, value in integers.items()
                if any(w in node.op for node, _ in eventual_uses(facts, value) for w in _DIVISIONS)
            }
        )

    def probe(self, accepts: Callable[[Kind, Arrays], bool]) -> list[InputAxis]:
        """Returns the dynamic axes that the model took at no other size."""
        free = [
            InputAxis(name, position, size)
            for name, shape in self._shapes.items()
            for position, size in enumerate(shape)
            if self._sampler.is_free(name, position)
        ]

        def at(shapes: Shapes, is_tiny: bool) -> bool:
            feeds = self._with_words(self._padded(self._varied(shapes)))
            return accepts(Kind.TINY if is_tiny else Kind.SIZES, feeds)

        unchanged = try_sizes(self._shapes, free, at)
        for timed in self._timed:
            if (shapes := {k: timed.get(k, s) for k, s in self._shapes.items()}) != self._shapes:
                at(shapes, is_tiny=False)
        varied = self._varied(self._shapes)
        padded = self._padded(varied)
        has_padding = any(padded[name] is not varied[name] for name in varied)
        if not (has_padding and accepts(Kind.PADDED, padded)):
            accepts(Kind.VARIED, varied)
        if self._words:
            fewest = min(max(varied[name].size, 1) for name in self._words)
            for _ in range(min(-(-_ENOUGH_WORDS // fewest), _MAX_WORD_CALLS)):
                accepts(Kind.WORDS, self._with_words(varied))
        if self._far:
            any(accepts(Kind.NEGATIVE, feeds) for feeds in self._negative())
            any(accepts(Kind.LARGE, feeds) for feeds in self._large(varied))
        return unchanged

    def _find_masks(self, divided: set[str]) -> set[str]:
        """Zeros and ones, in the shape of another input's steps."""
        feeds = self._own.feeds
        binary = {
            name
            for name, array in feeds.items()
            if array.ndim and array.dtype != object and np.isin(array, (0, 1)).all()
            if name not in self._limits and name not in divided
        }
        # Generated integers are all zeros and ones, so there it takes tokens or a sequence.
        steps = [
            array.shape[:2]
            for name, array in feeds.items()
            if name not in binary
            and (not self._own.assumed or name in self._limits or array.ndim > 2)
        ]
        return {
            name
            for name in binary
            if feeds[name].dtype == bool
            or (feeds[name].shape[:2] in steps and feeds[name].ndim > 1)
            if feeds[name].size > len(feeds[name]) or feeds[name].ndim == 1
        }

    def _varied(self, shapes: Shapes) -> Arrays:
        if self._own.assumed or not all(array.size for array in self._own.feeds.values()):
            return self._sampler.like(self._own, shapes, int(self._random.integers(1, 1 << 30)))
        return {name: self._resembling(name, shape) for name, shape in shapes.items()}

    def _resembling(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """The user's array, cropped or repeated. Equal rows would hide a mix-up of rows."""
        own = array = self._own.feeds[name]
        for axis, size in enumerate(shape):
            array = np.take(array, range(size), axis, mode="wrap")
        array = np.array(array)
        if name in self._limits and shape:
            array[len(own) :] = self._random.integers(self._limits[name], size=shape)[len(own) :]
        if own.ndim > 2 and name not in self._masks:
            for row in range(len(own), len(array)):
                array[row] = np.roll(array[row], row, 0)
        if is_float(array) and own.size > 1 and name not in self._masks and not np.ptp(own):
            array = (array + self._random.uniform(0, 1, shape)).astype(array.dtype)
        if is_float(array) and shape and not np.array_equal(array, np.round(array)):
            array = (array * self._random.uniform(1 - _JITTER, 1, shape)).astype(array.dtype)
        return array

    def _padded(self, feeds: Arrays) -> Arrays:
        """Sequences of unequal lengths. Tokens end in zeros, which Keras takes for a mask."""
        padded = dict(feeds)
        for name, array in feeds.items():
            if name in self._masks or (name in self._limits and array.ndim == 2):
                axis = max((i for i, size in enumerate(array.shape) if size > 1), default=0)
                if axis or (array.ndim == 1 and array.size > 1):
                    kept = _unpadded(array.shape, axis)
                    padded[name] = (kept if name in self._masks else array * kept).astype(
                        array.dtype
                    )
        return padded

    def _with_words(self, feeds: Arrays) -> Arrays:
        return feeds | {
            name: np.asarray(
                self._random.choice(np.array(words, feeds[name].dtype), feeds[name].shape),
                feeds[name].dtype,
            )
            for name, words in self._words.items()
        }

    def _negative(self) -> Iterator[Arrays]:
        """All at once, and then without the scalars, which are often sizes."""
        feeds = self._own.feeds
        signed = [
            n for n in self._quantities() if feeds[n].dtype.kind == "i" and n not in self._counts
        ]
        arrays = [name for name in signed if feeds[name].ndim]
        for names in dict.fromkeys([tuple(signed), tuple(arrays)]):
            if names:
                yield feeds | {name: self._integers(feeds[name], -MAGNITUDES[0]) for name in names}

    def _quantities(self) -> list[str]:
        """The integer inputs that are free to take any value."""
        taken = self._masks | self._limits.keys() | self._bounds
        return [n for n, a in self._own.feeds.items() if a.dtype.kind in "iu" and n not in taken]

    def _integers(self, array: np.ndarray, extreme: int) -> np.ndarray:
        """Up to `extreme`, and on both sides of zero if that is negative."""
        reach = min(abs(extreme), np.iinfo(array.dtype).max)
        values = self._random.integers(
            -reach if extreme < 0 else 0, reach, array.shape, array.dtype
        )
        values.flat[:1] = np.sign(extreme) * (reach - 1 | 1)
        return values

    def _large(self, feeds: Arrays) -> Iterator[Arrays]:
        floats = [n for n, array in feeds.items() if is_float(array) and n not in self._masks]
        names = [name for name in floats if feeds[name].ndim] or floats  # A scalar is a rate.
        peaks = {name: float(magnitudes(feeds[name]).max(initial=0)) for name in names}
        for magnitude in MAGNITUDES:
            scaled = {
                name: np.asarray(feeds[name] * (magnitude / peak)).astype(feeds[name].dtype)
                for name, peak in peaks.items()
                if 0 < peak < magnitude / 2
            }
            integers = {
                name: self._integers(feeds[name], magnitude)
                for name in self._quantities()
                if magnitudes(feeds[name]).max(initial=0) < magnitude / 2
            }
            if integers:
                yield feeds | scaled | integers
            if scaled:  # The integers may be lengths, which the model then refuses.
                yield feeds | scaled


def _unpadded(shape: tuple[int, ...], axis: int) -> np.ndarray:
    """True before the padding. The rows are half full, full, and one step long, in turn."""
    steps, indices = shape[axis], np.indices(shape, sparse=True)
    lengths = np.array([(steps + 1) // 2, steps, 1])
    return np.broadcast_to(indices[axis] < (lengths[indices[0] % 3] if axis else lengths[0]), shape)
