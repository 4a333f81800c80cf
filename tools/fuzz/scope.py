"""The state of one graph or body while random steps add to it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

T = TypeVar("T")
_MAX_DEPTH = 2
_MAX_ELEMENTS = 1024
_FOCUS_ODDS = 30
_NOISE = 1e-6


@dataclass(frozen=True)
class Step:
    build: Callable[["Scope", tf.Tensor], tf.Tensor]
    weight: float
    ranks: tuple[int, ...]
    nests: bool
    sizes: Literal["fixed", "any", "dynamic"]
    """What it takes on the axes between the batch and the channels."""
    opens: bool
    """Whether it is also drawn, on purpose, as the first to read the input."""
    aims: tuple[str, ...]
    """Passes that it gives work to, in their order."""

    @property
    def name(self) -> str:
        return self.build.__name__


STEPS: list[Step] = []


def step(
    weight: float = 1,
    ranks: tuple[int, ...] = (2, 3, 4),
    *,
    nests: bool = False,
    sizes: Literal["fixed", "any", "dynamic"] = "fixed",
    opens: bool = False,
    aims: str = "",
):
    """Register `build(scope, x)`. Values are float32, and their last size is known."""

    def register(build):
        STEPS.append(Step(build, weight, ranks, nests, sizes, opens, tuple(aims.split())))
        return build

    return register


@dataclass
class Draft:
    """What all the scopes of one model share."""

    random: np.random.Generator
    variable_share: float
    example: list[int]
    """The input's shape in the first call."""
    focus: Sequence[str] = ()
    """Steps to draw far more often."""
    is_shaken: bool = False
    """Whether each weight and each step's result get rounding-sized noise, anew in each call."""
    x: tf.Tensor | None = None
    flag: tf.Tensor | None = None
    """A fed boolean: a predicate that neither folding nor rounding can decide."""
    options: list[str] = field(default_factory=list)
    """Boolean placeholders with a default, which a caller may feed."""
    variables: list[tf.Variable] = field(default_factory=list)
    counter: tf.Variable | None = None
    steps: list[Step] = field(default_factory=list)


class Scope:
    def __init__(
        self, draft: Draft, values: Sequence[tf.Tensor], depth: int = 0, may_write: bool = True
    ) -> None:
        self.draft, self.random = draft, draft.random
        self.values = list(values)
        self.depth, self.may_write = depth, may_write
        # Each use of mutable state waits for this tensor, which makes the order unambiguous.
        self.last_effect = self.values[0]

    def chance(self, probability: float) -> bool:
        return bool(self.random.random() < probability)

    def pick(self, *options: T) -> T:
        return options[self.random.integers(len(options))]

    def weights(self, *shape: int, positive: bool = False) -> tf.Tensor:
        array = self.random.standard_normal(shape) / math.sqrt(math.prod(shape[:-1]))
        array = np.asarray(np.abs(array) + 0.5 if positive else array, np.float32)
        if not self.chance(self.draft.variable_share):
            return self.shaken(tf.constant(array))
        return self.shaken(tf.convert_to_tensor(self.variable(array)))

    def shaken(self, x: tf.Tensor) -> tf.Tensor:
        if not self.draft.is_shaken:
            return x
        result = x * tf.random.normal(tf.shape(x), 1, _NOISE)
        result.set_shape(x.shape)
        return result

    def variable(self, array: np.ndarray) -> tf.Variable:
        is_outermost_v1 = not self.depth and not tf.inside_function()
        if is_outermost_v1 and self.chance(0.3):
            with tf.init_scope():
                made = tf.compat.v1.Variable(array, use_resource=False)
        else:
            made = new_variable(array)
        self.draft.variables.append(made)
        return made

    def grow(self, steps: int) -> tf.Tensor:
        """Each step mostly continues the last value; the others give nodes several readers."""
        for _ in range(steps):
            x = self.values[-1] if self.chance(0.75) else self.pick(*self.values)
            if is_dynamic(x) and self.chance(0.85):
                self.add(x, lambda s, x=x: s.sizes != "fixed" and x.shape.rank in s.ranks)
            else:
                self.add(x, lambda s: s.sizes != "dynamic")
        return self.values[-1]

    def open(self) -> tf.Tensor:
        """A step for which the input's own values or sizes matter."""
        x = self.draft.x
        unfit = "fixed" if is_dynamic(x) else "dynamic"
        return self.add(x, lambda s: s.opens and s.sizes != unfit and x.shape.rank in s.ranks)

    def add(self, x: tf.Tensor, fits: Callable[[Step], bool]) -> tf.Tensor:
        usable = [s for s in STEPS if fits(s) and (self.depth < _MAX_DEPTH or not s.nests)]
        odds = np.array([s.weight * _FOCUS_ODDS ** (s.name in self.draft.focus) for s in usable])
        chosen = usable[self.random.choice(len(usable), p=odds / odds.sum())]
        if is_dynamic(x) and (chosen.sizes == "fixed" or x.shape.rank not in chosen.ranks):
            x = tf.reduce_mean(x, list(range(1, x.shape.rank - 1)))
        if x.shape.rank not in chosen.ranks or (not is_dynamic(x) and size_of(x) > _MAX_ELEMENTS):
            x = self.shaped(x, self.random_shape(self.pick(*chosen.ranks)))
        self.draft.steps.append(chosen)
        result = chosen.build(self, x)
        result.set_shape([x.shape[0], *result.shape[1:]])
        self.values.append(self.shaken(result))
        return self.values[-1]

    def random_shape(self, rank: int) -> list[int]:
        return [*(self.pick(4, 5, 6) for _ in range(rank - 2)), self.pick(2, 4, 6)]

    def shaped(self, x: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
        """A selection of each sample's elements, in the given shape."""
        if x.shape[1:] == list(shape):
            return x
        picked = self.random.integers(size_of(x), size=list(shape))
        result = tf.gather(tf.reshape(x, [-1, size_of(x)]), picked, axis=1)
        result.set_shape([x.shape[0], *shape])
        return result

    def sibling(self, x: tf.Tensor) -> tf.Tensor:
        """Some value of the same shape."""
        if is_dynamic(x):
            return tf.tanh(x)
        return self.pick(*(value for value in self.values if value.shape[1:] == x.shape[1:]), x)

    def body(self, x: tf.Tensor, may_write: bool) -> tf.Tensor:
        """The inside of a call, a branch or a loop: a result of the shape of `x`."""
        inner = Scope(self.draft, [tf.identity(x)], self.depth + 1, may_write)
        result = inner.shaped(inner.grow(self.pick(1, 1, 2)), x.shape[1:])
        return after(inner.last_effect, result) if may_write else result

    def enclose(self, x: tf.Tensor, build: Callable[[tf.Tensor, bool], tf.Tensor]) -> tf.Tensor:
        """Build a call, a branch or a loop, in its place among the effects if it may have any."""
        if not (self.may_write and self.chance(0.4)):
            return build(x, False)
        self.last_effect = build(after(self.last_effect, x), True)
        return self.last_effect


def new_variable(array: np.ndarray) -> tf.Variable:
    """Behind the back of tf.function, which would trace again and so draw another graph."""
    with tf.init_scope():
        return ResourceVariable(array)


def is_dynamic(x: tf.Tensor) -> bool:
    return not x.shape[1:].is_fully_defined()


def size_of(x: tf.Tensor) -> int:
    return math.prod(x.shape[1:])


def after(earlier: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    with tf.control_dependencies([earlier]):
        return tf.identity(value)
