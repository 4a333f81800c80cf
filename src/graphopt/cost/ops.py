"""One call of a model as a flat list of ops with concrete shapes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from graphopt.ir import Node, types


class Origin(IntEnum):
    """What a tensor depends on. An op's outputs take the highest of its inputs'."""

    CONSTANT = 0
    """TensorFlow computes it once, when it optimises the graph."""
    WEIGHT = 1
    INPUT = 2


@dataclass(eq=False)
class Tensor:
    """A variable's or a list's handle stands for what it holds."""

    shape: tuple[int, ...]
    dtype: str
    origin: Origin = Origin.INPUT
    producer: FlatOp | None = field(default=None, repr=False)  # A chain may be any length.
    value: np.ndarray | None = None
    is_guessed: bool = False
    """Whether an unknown size was taken to be 1."""
    is_handle: bool = False
    view_of: Tensor | None = None

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.elements * types.item_bytes(self.dtype)

    @property
    def buffer(self) -> Tensor:
        """The tensor that owns the memory."""
        return self.view_of or self

    @property
    def integers(self) -> list[int] | None:
        return None if self.value is None else [int(item) for item in self.value.flat]


@dataclass(eq=False)
class FlatOp:
    name: str
    type: str
    inputs: list[Tensor]
    outputs: list[Tensor] = field(default_factory=list)
    node: Node | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    """They come before the node's own."""
    repeats: int = 1
    """The product of the trip counts of the loops around it."""
    cluster: str | None = None
    """Ops that XLA compiles together have the same one."""
    is_backward: bool = False
    loop: str | None = None
    """The innermost loop around it."""
    in_function: bool = False
    """Whether a loop calls it as part of a function, which oneDNN's kernels do not reach."""

    def attr(self, name: str, default: Any = None) -> Any:
        if name in self.attrs or self.node is None:
            return self.attrs.get(name, default)
        return self.node.attr(name, default)

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def is_folded(self) -> bool:
        return bool(self.outputs) and all(t.origin is Origin.CONSTANT for t in self.outputs)


@dataclass
class FlatWorkload:
    ops: list[FlatOp]
    """Producers come before readers."""
    outputs: list[Tensor]
    carried: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    """For each loop variable, its value before the loop and after the body."""
    assumptions: list[str] = field(default_factory=list)
    passed: list[Tensor] = field(default_factory=list)
    """The signature's inputs and outputs."""

    def readers(self) -> dict[Tensor, list[FlatOp]]:
        found: dict[Tensor, list[FlatOp]] = {}
        for op in self.ops:
            for tensor in op.inputs:
                found.setdefault(tensor, []).append(op)
        return found
