"""TensorFlow, imported on first use: the import takes seconds that `--help` must not pay."""

import importlib
from typing import Any, TypeAlias

Proto: TypeAlias = Any
"""A TensorFlow protobuf message. The wheel ships no type stubs for them."""


class LazyModule:
    def __init__(self, name: str) -> None:
        self._module_name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") and attribute != "__version__":
            raise AttributeError(attribute)  # Introspection must not trigger the import.
        value = getattr(importlib.import_module(self._module_name), attribute)
        setattr(self, attribute, value)
        return value


tf: Any = LazyModule("tensorflow")
attr_value_pb2: Any = LazyModule("tensorflow.core.framework.attr_value_pb2")
function_pb2: Any = LazyModule("tensorflow.core.framework.function_pb2")
graph_pb2: Any = LazyModule("tensorflow.core.framework.graph_pb2")
node_def_pb2: Any = LazyModule("tensorflow.core.framework.node_def_pb2")
keras_metadata_pb2: Any = LazyModule("tensorflow.python.keras.protobuf.saved_metadata_pb2")
meta_graph_pb2: Any = LazyModule("tensorflow.core.protobuf.meta_graph_pb2")
saved_model_pb2: Any = LazyModule("tensorflow.core.protobuf.saved_model_pb2")
tensor_bundle_pb2: Any = LazyModule("tensorflow.core.protobuf.tensor_bundle_pb2")
trackable_pb2: Any = LazyModule("tensorflow.core.protobuf.trackable_object_graph_pb2")
variable_pb2: Any = LazyModule("tensorflow.core.framework.variable_pb2")
control_flow_pb2 = LazyModule("tensorflow.core.protobuf.control_flow_pb2")
eager_context = LazyModule("tensorflow.python.eager.context")
