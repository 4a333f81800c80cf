"""Builds small models, and looks inside rewritten ones."""

from collections import Counter

import numpy as np
import tensorflow as tf

import graphopt
from graphopt.analysis.calls import CallGraph
from graphopt.analysis.entry_points import select_signature
from graphopt.measure.request import Request
from graphopt.measure.subject import subject_of


def weights(*shape, seed=0):
    """Values without symmetry, so that a swapped axis or a dropped factor shows."""
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def save_model(path, function, *specs, **tracked):
    """A TF2 SavedModel whose signature is `function`. A spec may be just a float32 shape."""
    module = tf.Module()
    for name, value in tracked.items():
        setattr(module, name, value)
    specs = [s if isinstance(s, tf.TensorSpec) else tf.TensorSpec(s) for s in specs]
    module.serve = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(path), signatures=module.serve)
    return path


def save_graph(path, build):
    """A binary GraphDef of whatever `build()` adds to the default graph."""
    with tf.Graph().as_default() as graph:
        build()
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return path


def placeholder(*shape, name="x", dtype=tf.float32):
    return tf.compat.v1.placeholder(dtype, shape, name)


def served_nodes(model):
    """The nodes that the default signature runs, those in its functions included."""
    program = model.program
    calls = CallGraph(program)
    main = calls.signature_nodes(select_signature(program))
    return [*main, *(node for function in calls.functions_of(main) for node in function)]


def op_counts(model):
    return Counter(node.op for node in served_nodes(model))


def run(model, **feeds):
    """The default signature's outputs, for a Model or a path."""
    with subject_of(model, Request()) as subject, subject.loaders()[0].opened() as runner:
        return runner.run(subject.signature(None), feeds)


def rewrite(model, *passes, **options):
    """Rewrite with full verification, and check that a second run finds nothing to do."""
    result = graphopt.rewrite(model, passes, **options)
    assert result.verification.ok
    again = graphopt.rewrite(result.model, passes[-1:], **{**options, "verify": False})
    assert [site for report in again.passes for site in report.applied_sites] == []
    return result


def decline_reasons(result):
    return {site.detail for report in result.passes for site in report.declined_sites}
