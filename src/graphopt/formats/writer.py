"""Writes programs in the format that they were read from."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import EncodeError

from graphopt.errors import InputError
from graphopt.formats.checkpoint import write_checkpoint
from graphopt.formats.detect import SAVED_MODEL_FILES, Format
from graphopt.formats.keras_metadata import METADATA_FILE, update_layer_widths
from graphopt.ir import Program
from graphopt.ir.protos import write_program
from graphopt.limits import MAX_PROTO_BYTES
from graphopt.tfapi.fingerprint import write_fingerprint
from graphopt.tfapi.lazy import Proto, saved_model_pb2

CHECKPOINT_PREFIX = Path("variables/variables")
_FINGERPRINT = "fingerprint.pb"


def write_graph_file(program: Program, kind: Format, is_text: bool, file: Path) -> None:
    meta_graph = write_program(program)
    write_message(meta_graph.graph_def if kind is Format.GRAPH_DEF else meta_graph, is_text, file)


def write_saved_model(
    programs: Sequence[Program], source: Path, folder: Path, link_side_files: bool = False
) -> None:
    """Links make a cheap scratch copy. A real output must own all of its files."""
    weights = programs[0].weights
    rewritten = {source / name for name in (*SAVED_MODEL_FILES, _FINGERPRINT)}
    if any(program.is_dismantled for program in programs):
        rewritten.add(source / METADATA_FILE)
    if weights.changed or weights.removed:
        rewritten.update((source / CHECKPOINT_PREFIX).parent.glob("variables.*"))
    _copy_tree(source, folder, rewritten, link if link_side_files else shutil.copyfile)
    if weights.changed or weights.removed:
        write_checkpoint(weights, folder / CHECKPOINT_PREFIX)
        update_layer_widths(programs[0], folder)

    saved_model = saved_model_of(programs)
    for name in SAVED_MODEL_FILES:
        if (source / name).exists():
            write_message(saved_model, name.endswith("txt"), folder / name)
    if (source / _FINGERPRINT).exists() and (folder / SAVED_MODEL_FILES[0]).exists():
        write_fingerprint(folder)


def saved_model_of(programs: Sequence[Program]) -> Proto:
    saved_model = saved_model_pb2.SavedModel(saved_model_schema_version=1)
    for program in programs:
        write_program(program, saved_model.meta_graphs.add())
    return saved_model


def write_message(message: Proto, is_text: bool, file: Path) -> None:
    too_large = InputError(
        "The graph would exceed protobuf's limit of 2 GiB. Keep large weights as variables, "
        "for example with a lower freeze:max_bytes."
    )
    try:
        if is_text:
            data = text_format.MessageToString(message).encode()
        else:
            data = message.SerializeToString(deterministic=True)
    except EncodeError:
        raise too_large from None
    if not is_text and len(data) > MAX_PROTO_BYTES:
        raise too_large
    file.write_bytes(data)


def _copy_tree(
    source: Path,
    target: Path,
    skipped: set[Path],
    transfer: Callable[[Path, Path], object],
    enclosing: tuple[Path, ...] = (),
) -> None:
    if source.resolve() in enclosing:
        raise InputError(f"The link {source} leads back to its own folder. Remove the link.")
    target.mkdir()
    for child in source.iterdir():
        if child.is_dir():
            _copy_tree(
                child, target / child.name, skipped, transfer, (*enclosing, source.resolve())
            )
        elif not child.exists():
            raise InputError(f"The link {child} leads nowhere. Restore its target, or remove it.")
        elif child.is_file() and child not in skipped:
            transfer(child, target / child.name)


def link(source: Path, target: Path) -> None:
    """A copy where links need privileges, as on Windows."""
    try:
        os.symlink(source, target)
    except OSError:
        shutil.copyfile(source, target)
