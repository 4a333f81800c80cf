"""The time of a kernel on its own: its kind's law, over its efficiency at that shape."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

from graphopt.cost.device import Device
from graphopt.cost.formulas import Work

Bound: TypeAlias = Literal["compute", "memory", "overhead"]
Terms: TypeAlias = tuple[float, float, float]

_UNKNOWN_EFFICIENCY = 0.5
# Which of a kind's sizes is its output channels.
_CHANNELS = {"conv": 2, "conv/3d": 2, "matmul/conv": 2, "depthwise": 1}


class Time(NamedTuple):
    seconds: float
    """Of all the kernel's runs."""
    bound: Bound
    share: float = 1.0
    """Of the machine, while it runs. Other kernels may use the rest."""


def roofs(work: Work, dtype: str, device: Device) -> Terms:
    """The seconds of its dispatch, of its arithmetic at the peak rate, and of its traffic."""
    moving = work.bytes / device.bandwidth(work.bytes)
    return device.dispatch_seconds, work.flops / device.peak(dtype), moving


def law_terms(work: Work, kind: str, dtype: str, device: Device) -> tuple[Terms, float]:
    """What a law weighs, and what it leaves: a slow kernel waits no longer for memory."""
    if any(work.waste) and kind == work.kernel:
        work = replace(work, flops=work.flops + work.waste[0], bytes=work.bytes + work.waste[1])
    dispatch, compute, memory = roofs(work, dtype, device)
    cached = work.bytes / device.bandwidth(0)
    return (dispatch, compute / _filled(work, device.lanes), cached), memory - cached


def _filled(work: Work, lanes: int) -> float:
    """The share of its vector registers that holds channels."""
    axis = _CHANNELS.get(work.kernel.removesuffix("/frozen"))
    if axis is None or not (channels := work.size[axis]):
        return 1.0
    return channels / (channels + -channels % lanes)


def lawful_seconds(work: Work, kind: str, dtype: str, device: Device) -> float:
    """What an efficiency of 1 means for that kind. Without a law, it is the plain roofline."""
    if kind not in device.laws:
        dispatch, compute, memory = roofs(work, dtype, device)
        return dispatch + max(compute, memory)
    terms, rest = law_terms(work, kind, dtype, device)
    weighted = zip(terms, device.laws[kind], strict=True)
    return sum(term * weight for term, weight in weighted) + max(rest, 0)


def warm_seconds(work: Work, dtype: str, device: Device) -> float:
    """One run on its own, with the operands in whichever cache holds them."""
    kind = known_kind(work, device)
    efficiency = device.efficiency(kind, work.size) or _UNKNOWN_EFFICIENCY
    efficiency *= device.efficiency(precision_kind(work, dtype), ()) or 1
    return lawful_seconds(work, kind, dtype, device) / efficiency


def precision_kind(work: Work, dtype: str) -> str:
    """Its efficiency is relative: how a precision fares against float32 on such kernels."""
    return f"{dtype}/{'products' if work.macs else 'arithmetic' if work.flops else 'movement'}"


def known_kind(work: Work, device: Device) -> str:
    kinds = (*_ever_wider(work.kernel), *_ever_wider(work.kernel.removeprefix("xla/")))
    return next((kind for kind in kinds if kind in device.efficiencies), work.kernel)


def _ever_wider(kind: str) -> Iterator[str]:
    while kind:
        yield kind
        kind = kind.rpartition("/")[0]
