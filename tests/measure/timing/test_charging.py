"""Which op each of TensorFlow's kernels is charged to."""

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.analysis.entry_points import select_signature
from graphopt.cost.scopes import scope_of
from graphopt.measure.hosts import Host, WorkerHost
from graphopt.measure.timing import profiling
from graphopt.measure.timing.charging import COMPILED, charge, dataflow
from graphopt.measure.timing.kernel_names import kind_of, origins, plain
from graphopt.targets.runner import Recording
from graphopt.tfapi.profiler import KernelEvent
from tests.support import placeholder, save_graph, save_model, weights


def in_scope(name, function, *arguments):
    with tf.name_scope(name):
        return function(*arguments)


def block():
    x = placeholder(1, 48, 48, 16)

    def convolved(x, seed):
        return tf.nn.conv2d(x, weights(3, 3, 16, 16, seed=seed), 1, "SAME")

    def biased(x, seed):
        return tf.nn.bias_add(convolved(x, seed), weights(16, seed=seed))

    x = in_scope("relu", tf.nn.relu, in_scope("first", biased, x, 1))
    x = in_scope("scale", tf.multiply, in_scope("second", convolved, x, 2), weights(16, seed=3))
    x = in_scope("sum", tf.add, in_scope("third", biased, x, 4), in_scope("side", biased, x, 5))
    x = in_scope("swish", lambda x: x * tf.sigmoid(x), in_scope("last", tf.nn.relu, x))
    rows = tf.reshape(x, [-1, 256])
    tf.nn.relu(in_scope("dense", lambda: tf.nn.bias_add(rows @ weights(256, 64), weights(64))))


def profiled(model):
    profiling._TIMED_SECONDS, usual = 0, profiling._TIMED_SECONDS
    try:
        return graphopt.profile(model, calls=2)
    finally:
        profiling._TIMED_SECONDS = usual


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    return save_graph(tmp_path_factory.mktemp("charging") / "block.pb", block)


@pytest.mark.parametrize("onednn", [True, False])
def test_each_product_is_charged_to_its_own_layer(frozen, onednn):
    host = Host(False) if Host().onednn == onednn else WorkerHost(onednn)
    try:
        profile = host.call(profiled, frozen)
    finally:
        host.close()
    heavy = {k.name: k for k in profile.kernels if kind_of(k.op) in ("Conv2D", "MatMul")}
    products = {op.name: op for op in profile.estimate.ops if op.macs}
    assert heavy.keys() == products.keys() and len(heavy) == 5
    assert "Fused" in heavy["first/Conv2D"].op
    for name, kernel in heavy.items():
        assert kernel.runs == 1
        assert products[name].flops <= kernel.flops < 1.05 * products[name].flops
    assert not {"relu", "scale"} & {group.name for group in profile.by_scope()}


def test_a_cluster_counts_once_and_a_called_functions_kernels_get_its_scope(tmp_path):
    matrix = tf.Variable(weights(200, 200))
    compiled = tf.function(lambda x: tf.tanh(x @ matrix), jit_compile=True)
    called = tf.function(
        lambda x: tf.matmul(x, matrix, name="product"), experimental_attributes={"_noinline": True}
    )

    def serve(x):
        return in_scope("two", called, in_scope("one", called, in_scope("fast", compiled, x)))

    profile = profiled(save_model(tmp_path / "model", serve, [200, 200], matrix=matrix))
    assert [event.name for event in profile.events if event.op == COMPILED] == ["fast/xla"] * 2
    products = {k.name: (k.runs, k.flops) for k in profile.kernels if "MatMul" in k.op}
    assert products == dict.fromkeys(["one/product", "two/product"], (1, 2 * 200**3))


@pytest.fixture(scope="module")
def charged(tmp_path_factory):
    """The ops that kernels of given names and types compute."""

    def build():
        x = placeholder(1, 8, 8, 4)
        with tf.name_scope("StatefulPartitionedCall"):
            padded = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], name="pad")
            main = tf.nn.conv2d(padded, weights(3, 3, 4, 4), 1, "VALID", name="main")
            side = tf.nn.conv2d(x, weights(1, 1, 4, 4), 1, "VALID", name="side")
            total = tf.add(side, tf.nn.bias_add(main, weights(4), name="bias"), "sum")
            swish = tf.multiply(total, tf.sigmoid(total, "gate"), "swish")
            scores = tf.matmul(swish, swish, transpose_b=True, name="scores")
            tf.add(tf.multiply(scores, 0.5, "scaled"), weights(8), "masked")

    path = save_graph(tmp_path_factory.mktemp("charging") / "graph.pb", build)
    program, estimate = graphopt.load(path).program, graphopt.estimate(path)
    flow = dataflow(program, select_signature(program), {"x": np.zeros((1, 8, 8, 4), np.float32)})
    prefix = "StatefulPartitionedCall/"

    def computed(*kernels):
        events = [KernelEvent(*f"{prefix}{k}".split(":"), "", i, 1) for i, k in enumerate(kernels)]
        return {
            name.replace(prefix, "/"): sorted(op.name.removeprefix(prefix) for op in ops)
            for (name, _), ops in charge(events, estimate, flow).ops.items()
        }

    return computed


def test_fusions_that_no_estimate_needs_to_foresee(charged):
    assert charged(
        "side:_MklNativeConv2D",
        "ArithmeticOptimizer/AddOpsRewrite_sum:_MklNativePadWithFusedConv2D",
        "swish:_MklSwish",
        "masked:_MklFusedBatchMatMulV2",
        "invented:Transpose",
    ) == {
        "/side": ["side"],
        "/main": ["bias", "main", "pad", "sum"],
        "/gate": ["gate", "swish"],
        "/scores": ["masked", "scaled", "scores"],
        "invented": [],
    }


def test_an_activation_of_several_ops_counts_whole(charged):
    found = charged("side:Conv2D", "swish:_MklNativeFusedConv2D")
    assert found["/main"] == ["bias", "gate", "main", "sum", "swish"]


def test_a_product_fuses_past_an_op_that_was_moved_aside(charged):
    found = charged("scaled:Mul", "masked:_MklFusedBatchMatMulV2")
    assert found == {"/scaled": ["scaled"], "/scores": ["masked", "scores"]}


def test_a_fusion_that_did_not_happen_takes_nothing(charged):
    assert charged("main:Conv2D", "bias:BiasAdd") == {"/main": ["main"], "/bias": ["bias"]}


@pytest.mark.parametrize(
    "name",
    [
        "a/ArithmeticOptimizer/AddOpsRewrite_Leaf_1_add_2",
        "a/ArithmeticOptimizer/ReplaceMulWithSquare_add_2",
        "ConstantFolding/a/add_2_recip",
        "a/add_2/unary_ops_composition",
        "a/add_2-0-TransposeNCHWToNHWC-LayoutOptimizer",
        "Mul/a/add_2",
    ],
)
def test_grapplers_names_lead_back_to_the_stored_one(name):
    assert next(each for each in origins(name) if each in ("a/add_2", "a/add")) == "a/add_2"


def test_a_loop_keeps_only_the_time_that_its_kernels_leave():
    spans = [("outer", "Loop", 0, 10), ("inner", "Loop", 1, 5), ("a", "Add", 2, 3)]
    spans += [("a", "Add", 7, 1), ("after", "Add", 10, 2)]
    events = [KernelEvent(name, op, "", start, seconds) for name, op, start, seconds in spans]
    kernels = profiling.kernel_times(Recording(events, ["Loop"]), {}, calls=1)
    found = {kernel.name: (kernel.runs, kernel.measured_seconds) for kernel in kernels}
    assert found == {"outer": (1, 4), "inner": (1, 2), "a": (2, 4), "after": (1, 2)}


def test_a_gradients_kernel_belongs_to_its_layer():
    name = "gradients/StatefulPartitionedCall_grad/gradients/block/conv/convolution_grad/Shape"
    assert scope_of(plain(name)) == "block/conv"


def test_a_loop_of_cheap_kernels_is_recorded_whole_and_in_its_own_scope(tmp_path):
    def step(index, y):
        return index + 1, in_scope("cell", tf.tanh, y)

    def serve(x):
        # After about a hundred runs, TensorFlow has learned that a kernel is cheap.
        return tf.while_loop(lambda index, _: index < 500, step, (0, x), name="rnn")[1]

    profile = profiled(save_model(tmp_path / "model", serve, [4]))
    assert {k.name: k.runs for k in profile.kernels if k.op == "Tanh"} == {"rnn/cell/Tanh": 500}
    assert {k.name for k in profile.kernels if k.op in ("Switch", "Merge")} == {"rnn/(wiring)"}
    assert {group.name for group in profile.by_scope()} - {"(top level)"} == {"rnn", "rnn/cell"}
