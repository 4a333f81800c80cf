"""A model as something to run: stored on disk, with its graph at hand."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from graphopt.analysis.entry_points import select_signature
from graphopt.errors import InputError
from graphopt.formats.detect import Format
from graphopt.formats.model import Model, write_model
from graphopt.formats.reader import read_model, reselected
from graphopt.ir import Program, Signature
from graphopt.measure.converted import outline
from graphopt.measure.request import Request
from graphopt.runtimes import Target
from graphopt.runtimes.converted import converted_runtime

ModelSource: TypeAlias = Model | str | os.PathLike[str]


@dataclass(frozen=True)
class Subject:
    path: Path
    label: str
    model: Model
    train: bool = False
    """Whether running it means a training step."""
    runtime: str | None = None
    """Set for a converted file, whose `model` only outlines its inputs and outputs."""

    def signature(self, name: str | None) -> Signature:
        return select_signature(self.model.program, name)

    def targets(self, program: Program | None = None) -> list[Target]:
        """Each runtime that users may load it in, the usual one first."""
        if self.runtime is not None and not self.train:
            return [Target(self.path, self.runtime)]
        program = program or self.model.program
        runtimes = ["session"]
        if self.model.format is Format.SAVED_MODEL and program.signatures:
            runtimes.insert(program.object_graph is None, "tf2")
        if self.train and "tf2" not in runtimes:
            raise InputError(
                f"{self.label} has no signature to take gradients of. Training needs a SavedModel "
                "or a Keras model; give one, or leave out --train."
            )
        runtimes = ["training"] if self.train else runtimes
        return [Target(self.path, runtime, program.tags) for runtime in runtimes]


def model_of(source: ModelSource, request: Request) -> Model:
    fed = list(dict.fromkeys([*(request.inputs or ()), *request.shapes]))
    if isinstance(source, Model):
        return reselected(source, request.tags, fed, request.outputs)
    return read_model(Path(source), request.tags, fed, request.outputs)


@contextlib.contextmanager
def subject_of(source: ModelSource, request: Request) -> Iterator[Subject]:
    """A path runs as it is stored. A Model may have been edited, so it is written out first."""
    if isinstance(source, Model):
        with stored(model_of(source, request), request.train) as subject:
            yield subject
    elif runtime := converted_runtime(Path(source)):
        model = outline(Target(Path(source), runtime), request.signature)
        yield Subject(model.source, os.fspath(source), model, request.train, runtime)
    else:
        model = model_of(source, request)
        yield Subject(model.source, os.fspath(source), model, request.train)


@contextlib.contextmanager
def stored(model: Model, train: bool = False) -> Iterator[Subject]:
    with tempfile.TemporaryDirectory(prefix="graphopt-") as scratch:
        path = Path(scratch, "model")
        try:
            write_model(model, path, link_side_files=True)
        except OSError as error:
            raise InputError(
                f"Cannot write a scratch copy to {scratch}: {error.strerror or error}. Free some "
                "space, or set TMPDIR."
            ) from error
        yield Subject(path, str(model.source), model, train)
