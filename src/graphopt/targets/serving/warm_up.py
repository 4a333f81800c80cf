"""The requests that TF Serving replays before it takes traffic. One that fails stops the load."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from graphopt.errors import reported
from graphopt.ir import Program, Signature
from graphopt.targets.runner import Arrays
from graphopt.tfapi.lazy import LazyModule, tf

FILE = Path("assets.extra/tf_serving_warmup_requests")
_MOST_REQUESTS = 1000
"""A server refuses a file with more."""

_logs = LazyModule("tensorflow_serving.apis.prediction_log_pb2")


def can_request(program: Program, signature: Signature, feeds: Arrays) -> bool:
    """A request must feed every input, each as one tensor."""
    inputs = program.meta.signature_def[signature.name].inputs
    return {*feeds} == {*inputs} and all(info.name for info in inputs.values())


def extended(file: Path, signature: Signature, calls: Sequence[Arrays]) -> bytes:
    """The requests of `file`, if it exists, and then one for each call."""
    with reported(f"Cannot read {file}"):
        own = list(tf.data.TFRecordDataset(str(file)).as_numpy_iterator()) if file.exists() else []
    new = [record for feeds in calls if (record := _request(signature, feeds)) not in own]
    with tempfile.TemporaryDirectory(prefix="graphopt-") as scratch:
        draft = Path(scratch, file.name)
        with tf.io.TFRecordWriter(str(draft)) as writer:
            for record in [*own, *new[: max(_MOST_REQUESTS - len(own), 0)]]:
                writer.write(record)
        return draft.read_bytes()


def _request(signature: Signature, feeds: Arrays) -> bytes:
    log = _logs.PredictionLog()
    log.predict_log.request.model_spec.signature_name = signature.name
    for name, array in feeds.items():
        log.predict_log.request.inputs[name].CopyFrom(tf.make_tensor_proto(array))
    return bytes(log.SerializeToString(deterministic=True))
