"""A loaded model: its programs, and where and in what format it was stored."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import networkx as nx

from graphopt.analysis.entry_points import DEFAULT_SIGNATURE, select_signature
from graphopt.errors import InputError
from graphopt.formats import atomic, writer
from graphopt.formats.detect import SAVED_MODEL_FILES, Format
from graphopt.formats.exporting import Scratch
from graphopt.formats.keras_metadata import METADATA_FILE
from graphopt.formats.state_files import write_state
from graphopt.ir import Program, Signature, Weights
from graphopt.ir.text import to_text


@dataclass(repr=False)
class Model:
    """A SavedModel, GraphDef or MetaGraphDef in memory. Get one from `graphopt.load`."""

    format: Format
    is_text: bool
    source: Path
    """The file or SavedModel folder. Weights and side files are read from it on demand."""
    given_path: Path
    """`source`, the Serving folder that holds it, or the Keras file that it was exported from."""
    programs: list[Program]
    selected: int = 0
    only_selected: bool = False
    """Whether passes leave the other MetaGraphs alone."""
    scratch: Scratch | None = None
    """Keeps `source` on disk when it is graphopt's own export."""
    side_files: Mapping[Path, bytes] = field(default_factory=dict)
    """What a SavedModel's folder holds beyond the files of `source`, or in their place."""

    def __repr__(self) -> str:
        return f"<Model {self.format.value} from {self.given_path}>"

    @property
    def program(self) -> Program:
        """The MetaGraph that `tags` chose."""
        return self.programs[self.selected]

    @property
    def graph(self) -> nx.MultiDiGraph:
        """The main graph."""
        return self.program.main.nx

    @property
    def functions(self) -> dict[str, nx.MultiDiGraph]:
        return {name: function.nx for name, function in self.program.functions.items()}

    @property
    def signatures(self) -> dict[str, Signature]:
        return self.program.signatures

    @property
    def weights(self) -> Weights:
        return self.program.weights

    @property
    def has_keras_metadata(self) -> bool:
        """Whether Keras' own loader would rebuild the layers and ignore the graph."""
        if self.format is not Format.SAVED_MODEL or self.program.is_dismantled:
            return False
        objects = self.program.meta.object_graph_def.nodes
        return (self.source / METADATA_FILE).exists() or any(
            node.user_object.metadata for node in objects
        )

    def to_text(self) -> str:
        return "\n\n".join(to_text(graph) for graph in self.program.graphs)

    def copy(self) -> Model:
        """An independent copy, which shares the stored weights."""
        weights = self.weights.copy()
        return dataclasses.replace(self, programs=[p.copy(weights) for p in self.programs])

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> Path:
        """Write the model in its own format, whole or not at all. `force` replaces a model."""
        output = Path(path)
        sources = [self.source, self.given_path]
        atomic.check_output(output, sources, force)
        with atomic.staged(output, sources, force) as draft:
            write_model(self, draft)
        return output


def write_model(model: Model, path: Path, link_side_files: bool = False) -> None:
    """Write to a fresh path, with none of the checks of `Model.save`."""
    write_state(model.program.carried, path)
    if model.format is not Format.SAVED_MODEL:
        writer.write_graph_file(model.program, model.format, model.is_text, path)
    elif not any((model.source / name).exists() for name in SAVED_MODEL_FILES):
        raise InputError(f"{model.source} is gone, and its weights with it. Load the model again.")
    else:
        writer.write_saved_model(model.programs, model.source, path, link_side_files)
        for name, content in model.side_files.items():
            (path / name).parent.mkdir(exist_ok=True)
            (path / name).unlink(missing_ok=True)  # It may be a link to the input's.
            (path / name).write_bytes(content)


def write_as_saved_model(model: Model, path: Path) -> None:
    """A graph's inputs and outputs become its signature."""
    if model.format is Format.SAVED_MODEL:
        return write_model(model, path)
    program = model.program.copy()
    signature = select_signature(program)
    program.declare(dataclasses.replace(signature, name=signature.name or DEFAULT_SIGNATURE))
    program.meta.meta_info_def.tags[:] = ["serve"]
    if setup := program.main_nodes(*(name for step in signature.setup for name in step)):
        program.run_on_loading(*setup)
    path.mkdir()
    return writer.write_message(
        writer.saved_model_of([program]), False, path / SAVED_MODEL_FILES[0]
    )
