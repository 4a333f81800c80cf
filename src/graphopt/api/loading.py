"""Reading a model."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphopt.formats.exporting import Scratch, export
from graphopt.formats.model import Model
from graphopt.measure.request import names
from graphopt.measure.subject import read_graph


def load(
    path: Any,
    *,
    tags: Sequence[str] | str | None = None,
    inputs: Sequence[str] | str = (),
    outputs: Sequence[str] | str = (),
    example_args: tuple[Any, ...] | None = None,
) -> Model:
    """Read a SavedModel, GraphDef, MetaGraphDef, .keras or .h5 file, or take a live model.

    Weights stay on disk until they are needed. A Keras file, Keras model, `tf.Module` or
    `tf.function` becomes a SavedModel with a copy of its weights; `example_args` is a tuple of
    arguments or TensorSpecs for one that does not know its inputs.

    `tags` selects a MetaGraph. For a graph without signatures, `inputs` names tensors that are
    fed besides the placeholders, and `outputs` the tensors to fetch and the ops to keep.
    """
    selection = tags if tags is None else names(tags), names(inputs), names(outputs)
    if isinstance(path, str | os.PathLike):
        return read_graph(Path(path), *selection)
    scratch = Scratch()
    arguments = example_args if isinstance(example_args, tuple | None) else (example_args,)
    export(path, scratch.model, arguments)
    return dataclasses.replace(read_graph(scratch.model, *selection), scratch=scratch)
