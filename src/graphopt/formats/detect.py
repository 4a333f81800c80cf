"""Finds the file that a path means, and tells its format from its content."""

import re
from enum import Enum
from pathlib import Path

from google.protobuf import text_format, unknown_fields
from google.protobuf.message import DecodeError

from graphopt.errors import InputError
from graphopt.tfapi.lazy import Proto, graph_pb2, meta_graph_pb2, saved_model_pb2

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")

_DOWNLOAD = "Download the raw file again."
_FOREIGN = (
    (rb"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull` to fetch the model."),
    (rb"(?is)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)", "an HTML page", _DOWNLOAD),
    (rb"(?s)PK\x03\x04.{26}(metadata|config)\.json", "a broken Keras archive", _DOWNLOAD),
    (rb"PK\x03\x04", "a zip archive", "Unpack it first."),
    (rb"\x1f\x8b", "a gzip archive", "Unpack it first."),
)


class Format(Enum):
    SAVED_MODEL = "SavedModel"
    GRAPH_DEF = "GraphDef"
    META_GRAPH = "MetaGraphDef"


def is_version(path: Path) -> bool:
    """Whether TF Serving would take a folder of this name for a version of a model."""
    return bool(re.fullmatch("[0-9]+", path.name))


def versions_in(path: Path) -> list[Path]:
    """The SavedModels of a Serving folder, the newest first. Any other path has none."""
    if not path.is_dir() or _is_saved_model(path):
        return []
    found = [child for child in path.iterdir() if is_version(child) and _is_saved_model(child)]
    return sorted(found, key=lambda version: -int(version.name))


def _is_saved_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in SAVED_MODEL_FILES)


def locate(path: Path) -> Path:
    """The protobuf file for a file, a SavedModel folder, or a Serving folder's newest version."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a SavedModel, a GraphDef or a Keras file.")
    if not path.is_dir():
        return path
    for folder in [path, *versions_in(path)]:
        for name in SAVED_MODEL_FILES:
            if (folder / name).is_file():
                return folder / name
    if (path / "saved_model.cpb").exists():
        raise InputError(
            f"{path} is a chunked SavedModel, which Python cannot read. Export it again with its "
            "weights as variables."
        )
    nearby = sorted([*path.glob("*.pb"), *path.glob("*.pbtxt"), *path.glob("*/saved_model.pb*")])
    hint = f"Did you mean {nearby[0]}?" if nearby else "Give a SavedModel folder or a GraphDef."
    raise InputError(f"{path} holds no saved_model.pb or saved_model.pbtxt. {hint}")


def parse(file: Path) -> tuple[Format, Proto, bool]:
    """The file's format, its message, and whether it is text."""
    data = file.read_bytes()
    if not data.strip():
        raise InputError(f"{file} is empty. Copy or export the model again.")
    for signature, what, next_step in _FOREIGN:
        if re.match(signature, data[:1024]):
            raise InputError(f"{file} is {what}, not a TensorFlow graph. {next_step}")
    text = _as_text(data)
    if text is not None:
        return (*_parse_text(file, text), True)
    for kind in Format:
        message = _new_message(kind)
        try:
            message.ParseFromString(data)
        except DecodeError:
            continue
        if _is_plausible(kind, message):
            return kind, message, False
    raise InputError(
        f"{file} is truncated, corrupt or not a TensorFlow graph. Copy or export the model again."
    )


def _new_message(kind: Format) -> Proto:
    if kind is Format.SAVED_MODEL:
        return saved_model_pb2.SavedModel()
    return graph_pb2.GraphDef() if kind is Format.GRAPH_DEF else meta_graph_pb2.MetaGraphDef()


def _is_plausible(kind: Format, message: Proto) -> bool:
    """Protobuf parses many foreign messages without complaint."""
    if kind is Format.SAVED_MODEL:
        return bool(message.meta_graphs) and all(
            _is_plausible(Format.META_GRAPH, meta) for meta in message.meta_graphs
        )
    graph_def = message if kind is Format.GRAPH_DEF else message.graph_def
    unknown: Proto = unknown_fields.UnknownFieldSet(message)
    misread = any(field.field_number <= 2 for field in unknown)
    nodes = graph_def.node
    return (
        bool(nodes) and not misread and all(n.name and n.op.isprintable() and n.op for n in nodes)
    )


def _as_text(data: bytes) -> str | None:
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    if encoding != "utf-16" and re.search(rb"[\x00-\x08\x0e-\x19]", data[:4096]):
        return None
    # Bytes outside UTF-8 are harmless in a comment, and the parser rejects them elsewhere.
    text = data.decode(encoding, "surrogateescape" if encoding != "utf-16" else "replace")
    return re.sub(r"\r\n?", "\n", text).rstrip("\x1a\x00")


def _parse_text(file: Path, text: str) -> tuple[Format, Proto]:
    first = re.search(r"^[ \t]*(\w+)", text, re.MULTILINE)
    kinds = [k for k in Format if first and first[1] in _new_message(k).DESCRIPTOR.fields_by_name]
    if not kinds:
        raise InputError(
            f"{file} is text, but not a TensorFlow graph. Give a SavedModel folder or a GraphDef."
        )
    message = _new_message(kinds[0])
    try:
        text_format.Merge(text, message)
    except RecursionError:
        raise InputError(f"{file} nests its messages too deeply. Export it again.") from None
    except (text_format.ParseError, UnicodeError) as error:
        raise InputError(
            f"{file} is not a valid text {kinds[0].value} (line:column {str(error)[:200]}). "
            "Repair that line, or copy the file again if it is truncated."
        ) from None
    if not _is_plausible(kinds[0], message):
        raise InputError(
            f"{file} has no nodes, or a node without a name or op. Export the model again."
        )
    return kinds[0], message
