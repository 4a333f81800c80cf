import pytest
import tensorflow as tf

from graphopt.analysis.entry_points import select_signature
from graphopt.cost import estimate_program
from graphopt.cost.profiles import reference_device
from graphopt.ir import Weights
from graphopt.ir.protos import read_program


@pytest.fixture(scope="session")
def cost():
    """The estimate of the tensors that `build()` returns, on the same device everywhere."""

    def estimate(build, device=None, **options):
        with tf.Graph().as_default() as graph:
            outputs = tf.nest.flatten(build())
        meta = tf.compat.v1.MetaGraphDef(graph_def=graph.as_graph_def())
        program = read_program(meta, Weights())
        program.requested_outputs = tuple(tensor.name for tensor in outputs)
        signature = select_signature(program)
        shapes = {key: ref.shape for key, ref in signature.inputs.items()}
        return estimate_program(program, signature, shapes, device or reference_device(), **options)

    return estimate
