"""Writes a live model or function as a scratch SavedModel, which is then read like any other."""

import contextlib
import io
from pathlib import Path
from typing import Any

from graphopt.errors import InputError, explained
from graphopt.scratch import Folder
from graphopt.tfapi.keras_state import is_keras_3, keras_of
from graphopt.tfapi.lazy import tf


class Scratch(Folder):
    """It lasts as long as any Model that reads its weights from there."""

    @property
    def model(self) -> Path:
        return self.path / "model"


def export(live: Any, folder: Path, example_args: tuple[Any, ...] | None = None) -> None:
    """The weights are copied: later training does not change the export."""
    if not callable(live) and not _is_module(live):
        raise InputError(
            f"Cannot load a {type(live).__name__}. Give a path, a Keras model, a tf.Module or a "
            "tf.function."
        )
    advice = (
        "Give graphopt.load example_args=(x,), or save a SavedModel yourself and give its folder."
    )
    silenced = contextlib.redirect_stdout(io.StringIO())  # Keras describes what it exports.
    with explained(f"Cannot export the {type(live).__name__}", advice, first_sentence), silenced:
        if keras_of(live):
            _export_keras(live, folder, example_args)
        else:
            _export_function(live, folder, example_args)


def first_sentence(error: BaseException) -> str:
    """Keras repeats a model's whole configuration, and puts the cause at the end."""
    cause = str(error).rpartition("Exception encountered: ")[2]
    return " ".join(cause.split()).partition(". ")[0][:200].rstrip(".") or type(error).__name__


def _export_keras(model: Any, folder: Path, example_args: tuple[Any, ...] | None) -> None:
    keras = keras_of(model)
    if example_args is None:
        model.export(str(folder), **({"verbose": False} if is_keras_3(model) else {}))
        return
    if not model.built:
        model(*example_args)
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", model.__call__, _specs(example_args, any_batch=True))
    archive.write_out(str(folder))


def _export_function(live: Any, folder: Path, example_args: tuple[Any, ...] | None) -> None:
    is_concrete = isinstance(live, tf.types.experimental.ConcreteFunction)
    owner = live if _is_module(live) else None
    if owner is not None and example_args is None:
        tf.saved_model.save(owner, str(folder), getattr(owner, "signatures", None))
        if not tf.saved_model.load(str(folder)).signatures:
            raise ValueError("it has no signature, and no tf.function with an input_signature")
        return
    if not is_concrete:
        function = live if hasattr(live, "get_concrete_function") else tf.function(live)
        live = function.get_concrete_function(*_specs(example_args or (), any_batch=False))
    module = tf.Module()
    module.owner, module.weights = owner, list(live.variables)
    tf.saved_model.save(module, str(folder), signatures=live)


def _is_module(live: Any) -> bool:
    """What `tf.saved_model.load` returns counts too."""
    return isinstance(live, tf.Module) or hasattr(live, "signatures")


def _specs(example_args: tuple[Any, ...], any_batch: bool) -> list[Any]:
    def spec(leaf: Any) -> Any:
        if isinstance(leaf, tf.TypeSpec) or not hasattr(leaf, "dtype"):
            return leaf
        shape = list(leaf.shape)
        return tf.TensorSpec([None, *shape[1:]] if any_batch and shape else shape, leaf.dtype)

    return list(tf.nest.map_structure(spec, example_args))
