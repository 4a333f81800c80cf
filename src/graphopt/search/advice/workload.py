"""The calls that the advice is about."""

import dataclasses
from collections.abc import Iterator

from graphopt.errors import InputError
from graphopt.ir import Program, Signature
from graphopt.ir.signature import find_input
from graphopt.measure.request import Request, Shapes
from graphopt.measure.samples import Sampler
from graphopt.runtimes import Arrays

TIMED_SHAPES = 3


def workloads(program: Program, signature: Signature, request: Request) -> Iterator[list[Arrays]]:
    """Feeds for each distinct shape. The likeliest guess at what was not given comes first."""
    completed = (_completed(signature, shapes) for shapes in request.shape_sets)
    shape_sets = list({repr(sorted(shapes.items())): shapes for shapes in completed}.values())
    if len(shape_sets) > 1 and request.inputs is not None:
        raise InputError("--inputs has one shape. Leave it out to measure several with --shape.")
    streams = [
        Sampler(program, signature, dataclasses.replace(request, shapes=shapes)).candidates()
        for shapes in shape_sets
    ]
    for samples in zip(*streams, strict=False):
        yield _typical_first([sample.feeds for sample in samples])


def _completed(signature: Signature, shapes: Shapes) -> Shapes:
    """An input that is declared like a given one follows it, as a mask follows its tokens."""
    given = {find_input(signature, name): shape for name, shape in shapes.items()}
    by_declaration = {signature.inputs[name].shape: shape for name, shape in given.items()}
    followers = {
        name: by_declaration[ref.shape]
        for name, ref in signature.inputs.items()
        if ref.shape is not None and ref.shape in by_declaration
    }
    return followers | given


def _typical_first(feeds: list[Arrays]) -> list[Arrays]:
    """The middle, the smallest and the largest come first, to stand for the rest."""
    by_size = sorted(feeds, key=lambda arrays: sum(array.size for array in arrays.values()))
    order = dict.fromkeys([len(feeds) // 2, 0, len(feeds) - 1, *range(len(feeds))])
    return [by_size[index] for index in order]
