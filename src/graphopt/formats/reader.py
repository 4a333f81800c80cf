"""Loads a model from disk."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from graphopt.analysis.calls import check_nesting
from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.op_kinds import VARIABLES
from graphopt.errors import InputError
from graphopt.formats import detect
from graphopt.formats.checkpoint import check_checkpoint
from graphopt.formats.detect import Format
from graphopt.formats.keras_files import export_keras_file, keras_suffix
from graphopt.formats.model import Model
from graphopt.formats.roots import pin_roots
from graphopt.formats.state_files import read_state, taken_by
from graphopt.formats.writer import CHECKPOINT_PREFIX
from graphopt.ir import Program, Weights
from graphopt.ir.protos import read_program
from graphopt.ir.validate import validate
from graphopt.tfapi.lazy import Proto, meta_graph_pb2


def read_model(
    path: Path,
    tags: Sequence[str] | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
) -> Model:
    try:
        if suffix := keras_suffix(path):
            scratch = export_keras_file(path, suffix)
            exported = read_model(scratch.model, tags, inputs, outputs)
            return dataclasses.replace(exported, given_path=path.resolve(), scratch=scratch)
        file = detect.locate(path)
        kind, message, is_text = detect.parse(file)
        if kind is not Format.SAVED_MODEL and path.is_dir():
            raise InputError(
                f"{file} holds a {kind.value}, not a SavedModel. Give the file's own path."
            )
        if kind is Format.SAVED_MODEL and file.name not in detect.SAVED_MODEL_FILES:
            raise InputError(
                f"{file} is the graph file of a SavedModel. Put it back in its folder as "
                f"{detect.SAVED_MODEL_FILES[is_text]}, and give that folder."
            )
        meta_graphs = _meta_graphs(kind, message)
        weights = _weights(file.parent, meta_graphs) if kind is Format.SAVED_MODEL else Weights()
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or path}: {error.strerror}. Check the path's permissions."
        ) from error

    programs = [read_program(meta_graph, weights) for meta_graph in meta_graphs]
    selected = _select(programs, tags)
    for program in programs:
        for graph in program.graphs:
            validate(graph)
        check_nesting(program)
        pin_roots(program, inputs, outputs if program is selected else ())
    source = file.parent if kind is Format.SAVED_MODEL else file
    if carried := read_state(source.resolve()):
        selected.carried = taken_by(select_signature(selected), carried)
    return Model(
        format=kind,
        is_text=is_text,
        source=source.resolve(),
        given_path=(path if path.is_dir() else source).resolve(),
        programs=programs,
        selected=programs.index(selected),
        only_selected=tags is not None,
    )


def reselected(
    model: Model, tags: Sequence[str] | None, inputs: Sequence[str], outputs: Sequence[str]
) -> Model:
    """The model as if it had been read with these arguments: itself, or else a copy."""
    program = model.program if tags is None else _select(model.programs, tags)
    fed = program.main.fed
    unfed = [] if program.signatures else [n for n in inputs if n.partition(":")[0] not in fed]
    outputs = tuple(outputs) or program.requested_outputs
    if program is model.program and not unfed and outputs == program.requested_outputs:
        return model
    copy = model.copy()
    copy.selected = model.programs.index(program)
    copy.only_selected |= tags is not None
    pin_roots(copy.program, [*program.requested_inputs, *unfed], outputs)
    return copy


def _meta_graphs(kind: Format, message: Proto) -> list[Proto]:
    if kind is Format.SAVED_MODEL:
        return list(message.meta_graphs)
    return [meta_graph_pb2.MetaGraphDef(graph_def=message) if kind is Format.GRAPH_DEF else message]


def _weights(folder: Path, meta_graphs: Sequence[Proto]) -> Weights:
    prefix = folder / CHECKPOINT_PREFIX
    index = prefix.with_suffix(".index")
    if index.is_file():
        check_checkpoint(prefix)
        return Weights(prefix.resolve())
    is_v1_checkpoint = prefix.is_file() or any(prefix.parent.glob("variables-*"))
    if not is_v1_checkpoint and any(map(_restores_variables, meta_graphs)):
        raise InputError(
            f"The checkpoint index {index} is missing, and the model has variables. Copy the "
            "whole SavedModel folder, with variables/."
        )
    return Weights()


def _restores_variables(meta_graph: Proto) -> bool:
    return bool(meta_graph.saver_def.restore_op_name) and any(
        node.op in VARIABLES for node in meta_graph.graph_def.node
    )


def _select(programs: Sequence[Program], tags: Sequence[str] | None) -> Program:
    for program in programs:
        if set(program.tags) == set(["serve"] if tags is None else tags):
            return program
    if tags is None:
        return next((program for program in programs if "serve" in program.tags), programs[0])
    present = "; ".join(",".join(program.tags) or "(none)" for program in programs)
    raise InputError(f"No MetaGraph has the tags {','.join(tags)}. Use --tags with: {present}.")
