"""A model as something to run: stored on disk, with its graph at hand."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from graphopt.analysis.entry_points import DEFAULT_SIGNATURE, select_signature
from graphopt.errors import InputError, RunError
from graphopt.formats.detect import Format
from graphopt.formats.model import Model, write_model
from graphopt.formats.reader import read_model, reselected
from graphopt.ir import Program, Signature, TensorRef
from graphopt.measure.request import UNNAMED, Request
from graphopt.scratch import Folder
from graphopt.targets import Target, all_targets
from graphopt.targets.runner import Loader
from graphopt.targets.tensorflow.loaders import tensorflow_loader
from graphopt.workers.worker import Worker

ModelSource: TypeAlias = Model | str | os.PathLike[str]


@dataclass(frozen=True)
class Subject:
    path: Path
    label: str
    model: Model
    train: bool = False
    """Whether running it means a training step."""
    target: Target | None = None
    """Set for a converted file, whose `model` only outlines its inputs and outputs."""
    session: str | None = None
    """The kind of Session that it is deployed in. That is then its usual runtime."""
    own_loaders: tuple[Loader, ...] = ()
    """If its calls are translated. `model` then only outlines them."""

    def signature(self, name: str | None) -> Signature:
        return select_signature(self.model.program, name)

    @property
    def in_session(self) -> bool:
        """Whether its usual runtime is a Session."""
        return not self.train and self.loaders()[0].runtime in ("session", self.session)

    def loaders(self, program: Program | None = None) -> list[Loader]:
        """Each runtime that users may load it in, the usual one first."""
        if self.own_loaders:
            return list(self.own_loaders)
        if self.target is not None and not self.train:
            return [self.target.loader(self.path)]
        program = program or self.model.program
        runtimes = [self.session or "session"]
        if self.model.format is Format.SAVED_MODEL and program.signatures:
            runtimes.insert(program.object_graph is None or self.session is not None, "tf2")
        if self.train and "tf2" not in runtimes:
            raise InputError(
                f"{self.label} has no signature to take gradients of. Training needs a SavedModel "
                "or a Keras model; give one, or leave out --train."
            )
        runtimes = ["training"] if self.train else runtimes
        return [tensorflow_loader(self.path, runtime, program.tags) for runtime in runtimes]


def model_of(source: ModelSource, request: Request) -> Model:
    fed = [n for n in dict.fromkeys([*(request.inputs or ()), *request.shapes]) if n != UNNAMED]
    if isinstance(source, Model):
        return reselected(source, request.tags, fed, request.outputs)
    request.progress("Reading the model")
    return read_graph(Path(source), request.tags, fed, request.outputs)


def read_graph(path: Path, *selection: Any) -> Model:
    if target := target_of(path):
        raise InputError(
            f"{path} is a model for {target.name}, not a TensorFlow graph. Give graphopt the "
            "SavedModel or GraphDef that it was converted from."
        )
    return read_model(path, *selection)


@contextlib.contextmanager
def subject_of(source: ModelSource, request: Request) -> Iterator[Subject]:
    """A path runs as it is stored. A Model may have been edited, so it is written out first."""
    if isinstance(source, Model):
        with stored(model_of(source, request), request.train) as subject:
            yield subject
    elif target := target_of(Path(source)):
        subject = converted_subject(target, Path(source), request.signature or DEFAULT_SIGNATURE)
        yield dataclasses.replace(subject, label=os.fspath(source), train=request.train)
    else:
        model = model_of(source, request)
        yield Subject(model.source, os.fspath(source), model, request.train)


def as_stored(model: Model, source: ModelSource) -> contextlib.AbstractContextManager[Subject]:
    """For a model that was read from `source`, and has not changed since."""
    if isinstance(source, Model):
        return stored(model)
    return contextlib.nullcontext(Subject(model.source, str(source), model))


@contextlib.contextmanager
def stored(model: Model, train: bool = False) -> Iterator[Subject]:
    with Folder() as scratch:
        path = Path(scratch, "model")
        write_model(model, path, link_side_files=True)
        yield Subject(path, str(model.source), model, train)


def converted_subject(
    target: Target, path: Path, name: str, known: Signature | None = None
) -> Subject:
    """`known` serves where the file does not tell its inputs and outputs."""
    try:
        with Worker(imports_tensorflow=False) as worker:
            signature = worker.call(target.describe, target.loader(path), name) or known
    except RunError as error:
        raise RunError(f"Cannot use {path.name}. {error}. Export it again.") from error
    assert signature is not None
    return Subject(path.resolve(), path.name, outline(signature, name, path), target=target)


def outline(signature: Signature, name: str, path: Path) -> Model:
    """A stand-in for a converted file, which has its inputs and outputs and nothing else."""
    program = Program()

    def placed(ref: TensorRef) -> TensorRef:
        node = program.main.add(
            "Placeholder", "tensor", (), {"dtype": ref.dtype, "shape": ref.shape}
        )
        return dataclasses.replace(ref, tensor=node.output().name)

    sides = (
        {key: placed(ref) for key, ref in s.items()} for s in (signature.inputs, signature.outputs)
    )
    program.declare(Signature(name or DEFAULT_SIGNATURE, next(sides), next(sides)))
    return Model(Format.GRAPH_DEF, False, path.resolve(), path.resolve(), [program])


def target_of(path: Path) -> Target | None:
    try:
        with path.open("rb") as file:
            head = file.read(16)
    except OSError:
        return None
    return next((target for target in all_targets() if target.recognises(head)), None)
