"""The requests that TF Serving replays before it takes traffic. One that fails stops the load."""

from collections.abc import Sequence
from pathlib import Path

from google.protobuf.wrappers_pb2 import BytesValue

from graphopt.errors import reported
from graphopt.ir import Program, Signature
from graphopt.scratch import Folder
from graphopt.targets.runner import Arrays
from graphopt.tfapi.lazy import tf

FILE = Path("assets.extra/tf_serving_warmup_requests")
_MOST_REQUESTS = 1000
"""A server refuses a file with more."""


def can_request(program: Program, signature: Signature, feeds: Arrays) -> bool:
    """A request must feed every input, each as one tensor."""
    inputs = program.meta.signature_def[signature.name].inputs
    return {*feeds} == {*inputs} and all(info.name for info in inputs.values())


def extended(file: Path, signature: Signature, calls: Sequence[Arrays]) -> bytes:
    """The requests of `file`, if it exists, and then one for each call."""
    with reported(f"Cannot read {file}"):
        own = list(tf.data.TFRecordDataset(str(file)).as_numpy_iterator()) if file.exists() else []
    new = [record for feeds in calls if (record := _request(signature, feeds)) not in own]
    with Folder() as scratch:
        draft = Path(scratch, file.name)
        with tf.io.TFRecordWriter(str(draft)) as writer:
            for record in [*own, *new[: max(_MOST_REQUESTS - len(own), 0)]]:
                writer.write(record)
        return draft.read_bytes()


def _request(signature: Signature, feeds: Arrays) -> bytes:
    """A PredictionLog. The package that defines it would install a TensorFlow over the user's."""
    model_spec = _field(1, _field(3, signature.name.encode()))
    inputs = (
        _field(2, _field(1, name.encode()) + _field(2, tf.make_tensor_proto(a).SerializeToString()))
        for name, a in sorted(feeds.items())
    )
    return _field(6, _field(1, model_spec + b"".join(inputs)))


def _field(number: int, content: bytes) -> bytes:
    """Of a message, a string or bytes. BytesValue spells its length, under the number 1."""
    return bytes([number << 3 | 2]) + (BytesValue(value=content).SerializeToString()[1:] or b"\0")
