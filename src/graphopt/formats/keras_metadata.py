"""Keeps Keras 2's record of its layers in line with resized variables.

Keras' own loader builds each stock layer from that record, and only then restores the weights.
"""

import json
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from graphopt.ir import Program, types
from graphopt.tfapi.lazy import keras_metadata_pb2

METADATA_FILE = "keras_metadata.pb"
_WIDTH_KEYS = {"Dense": "units", "Conv1D": "filters", "Conv2D": "filters", "Conv3D": "filters"}


def update_layer_widths(program: Program, folder: Path) -> None:
    """`folder` holds a copy of the model's side files, or links to them."""
    file, objects = folder / METADATA_FILE, program.meta.object_graph_def.nodes
    if not file.is_file():
        return
    try:
        metadata = keras_metadata_pb2.SavedMetadata.FromString(file.read_bytes())
        is_changed = False
        for node in metadata.nodes:
            shapes = {
                child.local_name: types.shape_from_proto(objects[child.node_id].variable.shape)
                for child in objects[node.node_id].children
            }
            layer = json.loads(node.metadata)
            _resize(layer, shapes)
            if layer != json.loads(node.metadata):
                node.metadata, is_changed = json.dumps(layer), True
    except (DecodeError, ValueError, LookupError, TypeError):
        return  # What graphopt does not understand passes through.
    if is_changed:
        file.unlink()
        file.write_bytes(metadata.SerializeToString())


def _resize(layer: dict[str, Any], shapes: dict[str, types.Shape]) -> None:
    kind, config = layer.get("class_name"), layer.get("config") or {}
    built = (layer.get("build_input_shape") or {}) if kind else {}
    sizes = built.get("items") if isinstance(built, dict) else None
    if kind in _WIDTH_KEYS and (kernel := shapes.get("kernel")) and config.get("groups", 1) == 1:
        config[_WIDTH_KEYS[kind]] = kernel[-1]
        if sizes:
            sizes[1 if config.get("data_format") == "channels_first" else -1] = kernel[-2]
    elif kind == "BatchNormalization" and sizes and len(mean := shapes["moving_mean"] or ()) == 1:
        sizes[config["axis"][0]] = mean[0]
