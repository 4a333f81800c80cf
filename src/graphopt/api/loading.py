"""Reading a model."""

import os
from collections.abc import Sequence
from pathlib import Path

from graphopt.formats.model import Model
from graphopt.formats.reader import read_model
from graphopt.measure.request import names


def load(
    path: str | os.PathLike[str],
    *,
    tags: Sequence[str] | str | None = None,
    inputs: Sequence[str] | str = (),
    outputs: Sequence[str] | str = (),
) -> Model:
    """Read a SavedModel, GraphDef or MetaGraphDef. Weights stay on disk until they are needed.

    `tags` selects a MetaGraph. For a graph without signatures, `inputs` names tensors that are
    fed besides the placeholders, and `outputs` the tensors to fetch and the ops to keep.
    """
    return read_model(
        Path(path), tags if tags is None else names(tags), names(inputs), names(outputs)
    )
