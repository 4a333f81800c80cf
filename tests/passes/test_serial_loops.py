from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.analysis import op_kinds
from graphopt.rewriting.serial import is_serial
from tests.loops import COUNT, repeat
from tests.support import decline_reasons, rewrite, run, save_model, served_nodes, weights

FEEDS = {"x": weights(2, 4), "count": np.array(5, np.int32)}


def saved(path, step=lambda i, y: y):
    kernel = tf.Variable(weights(4, 4))

    def serve(x, count):
        return repeat(count, lambda i, y: step(i, tf.tanh(y @ kernel) * 0.5 + y), x)

    return save_model(path / "model", serve, [None, 4], COUNT, kernel=kernel)


def serial_loops(model):
    return [is_serial(node) for node in served_nodes(model) if node.op in op_kinds.LOOPS]


def test_a_flat_loop_runs_serially(tmp_path):
    result = rewrite(saved(tmp_path), "serial-loops", inputs=FEEDS)
    assert serial_loops(graphopt.load(result.model.save(tmp_path / "out"))) == [True]
    assert [caveat.kind for caveat in result.caveats] == ["cpu-executor"]


def test_many_callers_share_one_thread(tmp_path):
    model = saved(tmp_path)
    graphopt.rewrite(model, "serial-loops", output=tmp_path / "out", verify=False)
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=1, use_per_session_threads=True)
    config.operation_timeout_in_ms = 60_000
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path / "out"))
        signature = meta_graph.signature_def["serving_default"]
        feeds = {signature.inputs[name].name: array for name, array in FEEDS.items()}
        fetch = signature.outputs["output_0"].name
        with ThreadPoolExecutor(6) as pool:
            found = list(pool.map(lambda _: session.run(fetch, feeds), range(30)))
    np.testing.assert_allclose(found, [run(model, **FEEDS)["output_0"]] * 30, atol=1e-6)


def test_only_the_inner_loop_changes(tmp_path):
    model = saved(tmp_path, lambda i, y: repeat(i, lambda _, z: tf.sin(z), y))
    result = rewrite(model, "serial-loops", inputs=FEEDS)
    assert sorted(serial_loops(result.model)) == [False, True]
    assert "would wait for another thread" in decline_reasons(result).pop()


@pytest.mark.parametrize("name", ["serial-loops", "hoist-slices"])
@pytest.mark.parametrize("holder", [tf.constant, tf.Variable])
def test_a_variable_that_nobody_reads_fails_only_if_it_did(tmp_path, name, holder):
    """Tracing waits for a loop that reads a variable, and so for all of it."""
    kernel = holder(weights(4, 4))

    def serve(x):
        def step(i, y, total):
            return i + 1, tf.tanh(y @ (kernel * tf.reduce_sum(x))), total + tf.gather(x, i)

        return tf.while_loop(lambda i, *_: i < 5, step, (0, x, tf.zeros(4)))[1]

    model, x = save_model(tmp_path / "model", serve, [None, 4], kernel=kernel), weights(2, 4)
    result = graphopt.rewrite(model, ["simplify", name], verify=False)
    assert result.passes[-1].applied
    if holder is tf.constant:
        want, got = (run(each, x=x)["output_0"] for each in (model, result.model))
        np.testing.assert_allclose(got, want, atol=1e-5)
    for each in (model, result.model) if holder is tf.Variable else ():
        with pytest.raises(graphopt.InputError, match="is not in"):
            run(each, x=x)


def test_an_assertion_still_fails(tmp_path):
    def step(i, y):
        with tf.control_dependencies([tf.raw_ops.Assert(condition=i < 6, data=[i])]):
            return tf.identity(y)

    result = rewrite(saved(tmp_path, step), "serial-loops", inputs=FEEDS)
    assert serial_loops(result.model) == [True]
    with pytest.raises(graphopt.InputError, match="assertion failed"):
        run(result.model, **FEEDS | {"count": np.array(7, np.int32)})


def test_a_cluster_that_comes_later_gets_the_default_executor_back(tmp_path):
    passes = ["serial-loops", "jit-cluster:scope=Tanh|mul|MatMul"]
    result = graphopt.rewrite(saved(tmp_path), passes, inputs=FEEDS)
    assert (result.passes[1].applied > 0, serial_loops(result.model)) == (True, [False])


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_the_result_exports(tmp_path, target):
    model = graphopt.rewrite(saved(tmp_path), "serial-loops", verify=False).model
    assert graphopt.export(model, target, tmp_path / f"m.{target}", inputs=FEEDS).verification.ok
