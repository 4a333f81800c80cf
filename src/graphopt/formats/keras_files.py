"""Loads .keras and .h5 files without running any code that they carry."""

import importlib
import importlib.util
import io
import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from graphopt.errors import InputError, explained
from graphopt.formats.exporting import Scratch, export, first_sentence
from graphopt.formats.writer import link

SUFFIXES = (".keras", ".h5", ".hdf5")

_EXPORT = "load it in Keras yourself, call model.export('folder'), and give graphopt that folder"
# Keras 2 stores a bare TensorFlow call under its name. These only compute.
_HARMLESS_CALL = re.compile(
    r"(compat\.v1\.)?((__operators__|math|nn|linalg|image|signal)\.[\w.]+|cast|clip_by_value|concat"
    r"|convert_to_tensor|einsum|expand_dims|fill|gather|gather_nd|identity|one_hot|ones|ones_like"
    r"|pad|range|repeat|reshape|reverse|roll|shape|slice|split|squeeze|stack|stop_gradient|tile"
    r"|transpose|unstack|where|zeros|zeros_like|broadcast_to|tensordot|norm|strided_slice)"
)


def keras_suffix(file: Path) -> str | None:
    """The ending that Keras expects for the file's content. None for any other file."""
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        start = stream.read(4)
    if start == b"\x89HDF":
        return ".h5"
    if start != b"PK\x03\x04":
        return None
    try:
        with zipfile.ZipFile(file) as archive:
            return ".keras" if {"config.json", "metadata.json"} <= {*archive.namelist()} else None
    except zipfile.BadZipFile:
        return ".keras" if file.suffix == ".keras" else None


def export_keras_file(file: Path, suffix: str) -> Scratch:
    scratch = Scratch()
    problem = f"{file} is a truncated or corrupt Keras file"
    with explained(problem, "Copy or save the model again.", first_sentence):
        version, config = _description(file, suffix)
    is_keras_2 = version.startswith(("1.", "2."))
    package = "tf_keras" if is_keras_2 and importlib.util.find_spec("tf_keras") else "keras"
    keras = importlib.import_module(package)
    has_keras_3 = hasattr(keras, "ops")
    if not is_keras_2 and not has_keras_3:
        raise InputError(
            f"{file} was saved by Keras 3, and this TensorFlow has Keras 2. With TensorFlow 2.16 "
            f"or later, {_EXPORT}."
        )
    if danger := next(_dangers(config, None if has_keras_3 else keras), None):
        raise InputError(
            f"{file} holds {danger}, which Keras' safe mode does not load. If you trust the file, "
            f"{_EXPORT}."
        )
    if is_keras_2 and has_keras_3 and "hard_sigmoid" in json.dumps(config):
        raise InputError(
            f"{file} was saved by Keras 2, whose hard_sigmoid differs from Keras 3's. Install "
            "tf-keras."
        )
    named = scratch.path / f"model{suffix}"  # Keras goes by the ending.
    link(file.resolve(), named)
    install = "Install tf-keras. " if is_keras_2 and has_keras_3 else ""
    with explained(
        f"Keras cannot load {file} in safe mode",
        f"{install}Register custom layers with --import MODULE, or {_EXPORT}.",
        lambda error: first_sentence(error).replace(str(named), str(file)),
    ):
        model = keras.models.load_model(str(named), compile=False, safe_mode=True)
    export(model, scratch.model)
    return scratch


def _description(file: Path, suffix: str) -> tuple[str, Any]:
    """The version of Keras that wrote the file, and the model's configuration."""
    import h5py

    if suffix == ".keras":
        with zipfile.ZipFile(file) as archive:
            version = str(json.loads(archive.read("metadata.json")).get("keras_version", ""))
            if not version.startswith("3.") and "model.weights.h5" in archive.namelist():
                with h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as weights:
                    _check_self_contained(file, weights)
            return version, json.loads(archive.read("config.json"))
    with h5py.File(file) as store:
        if "model_config" not in store.attrs:
            raise InputError(
                f"{file} is an HDF5 file without a Keras model, perhaps only its weights. Save the "
                "whole model with model.save('model.keras')."
            )
        _check_self_contained(file, store)
        version = store.attrs.get("keras_version", "2.")
        text = version.decode() if isinstance(version, bytes) else str(version)
        return text, json.loads(store.attrs["model_config"])


def _check_self_contained(file: Path, store: Any) -> None:
    import h5py

    def leads_outside(name: str, link: Any) -> bool | None:
        if not isinstance(link, h5py.HardLink):
            return True
        item = store[name]
        return (isinstance(item, h5py.Dataset) and bool(item.external or item.is_virtual)) or None

    if store.visititems_links(leads_outside):
        raise InputError(f"{file} takes weights from other files. If you trust it, {_EXPORT}.")


def _dangers(config: Any, keras_2: Any) -> Iterator[str]:
    """If that package is to load it, this stands in for the checks that its safe mode lacks."""
    strictly = keras_2 is not None
    if isinstance(config, dict):
        kind, settings = config.get("class_name"), config.get("config")
        settings = settings if isinstance(settings, dict) else {}
        module = str(config.get("module") or "keras").partition(".")[0]
        if kind == "__lambda__" or (kind == "Lambda" and (strictly or "function_type" in settings)):
            yield "a Lambda layer with Python code"
        elif strictly and kind == "TensorFlowOpLayer":
            yield "a raw TensorFlow op"
        elif strictly and kind in ("TFOpLambda", "SlicingOpLambda"):
            if not _HARMLESS_CALL.fullmatch(str(settings.get("function"))):
                yield f"a call of tf.{settings.get('function')}"
        elif strictly and isinstance(settings.get("vocabulary"), str):
            yield "the path of a vocabulary file"
        elif strictly and not _is_known(module, config, keras_2):
            yield f"a reference to the module {module} (register its layers with --import)"
    if isinstance(config, dict | list):
        for child in config.values() if isinstance(config, dict) else config:
            yield from _dangers(child, keras_2)


def _is_known(module: str, config: dict[str, Any], keras_2: Any) -> bool:
    """Keras 2 imports whichever module a file names, unless the object is registered."""
    if module in ("keras", "tf_keras", "builtins"):
        return module != "builtins" or config.get("class_name") == "function"
    return keras_2.saving.get_registered_object(str(config.get("registered_name"))) is not None
