"""A Session, loaded in the way of TF Serving. It also runs bare graphs."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphopt.errors import reported
from graphopt.formats import detect
from graphopt.formats.detect import Format
from graphopt.ir import Signature
from graphopt.targets.runner import Arrays, Loader
from graphopt.tfapi.lazy import Proto, tf
from graphopt.tfapi.xla_switch import xla_disabled
from graphopt.workers import conditions


class SessionRunner:
    def __init__(self, optimised: bool = True, ignores_pins: bool = True) -> None:
        """Without `optimised`, Grappler leaves the graph as it is written."""
        config = tf.compat.v1.ConfigProto(allow_soft_placement=ignores_pins)
        if conditions.current().on == "cpu":
            config.device_count["GPU"] = 0
        config.graph_options.rewrite_options.disable_meta_optimizer = not optimised
        self.session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        self._set_up: set[tuple[str, ...]] = set()

    def load(self, loader: Loader) -> "SessionRunner":
        if not loader.path.is_dir():
            kind, message, _ = detect.parse(loader.path)
            return self.load_graph(message if kind is Format.GRAPH_DEF else message.graph_def)
        with reported("A Session cannot load the model"), self.session.graph.as_default():
            # The wrapper only adds a deprecation warning, which is not the user's to act on.
            load_into = inspect.unwrap(tf.compat.v1.saved_model.load)
            load_into(self.session, list(loader.tags), str(loader.path))
        return self

    def load_graph(self, graph_def: Proto) -> "SessionRunner":
        with reported("A Session cannot load the graph"), self.session.graph.as_default():
            tf.import_graph_def(graph_def, name="")
        return self

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray], **options: Any) -> Arrays:
        """`options` go to `Session.run`."""
        fed = {_tensor(signature.inputs[name].tensor): array for name, array in feeds.items()}
        fetches = {name: _tensor(ref.tensor) for name, ref in signature.outputs.items()}
        with reported("The model fails in a Session"):
            for step in signature.setup:
                if step not in self._set_up:
                    self.session.run(list(step), fed)
                    self._set_up.add(step)
            outputs = self.session.run(fetches, fed, **options)
        return {
            name: np.asarray(value, object if isinstance(value, bytes) else None)
            for name, value in outputs.items()
        }

    def close(self) -> None:
        self.session.close()


class ServingRunner:
    """With a default server's settings: XLA is off, and a pin to an absent device is an error."""

    def __init__(self, loader: Loader) -> None:
        with xla_disabled():
            self._runner = SessionRunner(ignores_pins=False).load(loader)

    def run(self, signature: Signature, feeds: Mapping[str, np.ndarray]) -> Arrays:
        with xla_disabled():
            return self._runner.run(signature, feeds)

    def close(self) -> None:
        self._runner.close()


def _tensor(name: str) -> str:
    return name if ":" in name else f"{name}:0"
