import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from graphopt.cost import Device, find_device
from tests.support import placeholder as x

MEGA = 1 << 20
# No efficiencies, so each kernel runs at half of its roofline.
PLAIN = Device("plain", "rough", 1e9, [(MEGA, 4e9), (2 * MEGA, 1e9)], 1e-6, 0, 0)


def variable(*shape):
    return tf.Variable(tf.zeros(shape))


def row(estimate, op):
    (found,) = [each for each in estimate.ops if each.op == op]
    return found


def test_each_bound(cost):
    def build():
        return x(100, 100) @ x(100, 100), -x(MEGA), x(4) + x(4)

    estimate = cost(build, PLAIN)
    assert {op.op: op.bound for op in estimate.ops} == {
        "MatMul": "compute",
        "Neg": "memory",
        "AddV2": "overhead",
    }
    assert row(estimate, "MatMul").predicted_seconds == pytest.approx(2 * (2e-3 + 1e-6))


def test_data_in_the_cache_is_faster(cost):
    small, large = (cost(lambda n=n: -x(n), PLAIN) for n in (MEGA // 16, MEGA))
    assert large.predicted_seconds / small.predicted_seconds == pytest.approx(64, rel=0.02)


def test_weights_that_do_not_fit_the_cache_together_are_slower(cost):
    def seconds_each(layers):
        def build():
            y = x(1, 256)
            for _ in range(layers):
                y = y @ variable(256, 256)
            return y

        return cost(build, PLAIN).by_type()[0].predicted_seconds / layers

    assert seconds_each(16) > 1.3 * seconds_each(2)


def test_efficiency_is_interpolated_and_flat_outside():
    device = dataclasses.replace(PLAIN, efficiencies={"k": [[4, 0.1], [4096, 0.4]]})
    assert device.efficiency("k", [128]) == pytest.approx(0.2)
    assert device.efficiency("k", [1e9]) == pytest.approx(0.4, rel=0.05)
    assert device.efficiency("other", [1]) is None


@pytest.mark.parametrize("is_shared", [False, True])
def test_bias_and_activation_fuse_unless_something_else_reads_the_product(cost, is_shared):
    def build():
        product = x(64, 64) @ variable(64, 64)
        return [tf.nn.relu(tf.nn.bias_add(product, variable(64))), *[-product] * is_shared]

    relu = row(cost(build), "Relu")
    assert (relu.fused_into is None, relu.predicted_seconds > 0) == (is_shared, is_shared)
    assert relu.flops == 64 * 64


def test_xla_does_not_store_what_it_fuses(cost):
    def chain(y):
        return tf.nn.relu(y * 2 + 1) * 3

    plain = cost(lambda: chain(x(MEGA)))
    compiled = cost(lambda: tf.function(chain, jit_compile=True)(x(MEGA)))
    assert compiled.flops == plain.flops
    assert compiled.bytes == pytest.approx(plain.bytes / 4, rel=0.01)
    assert {op.is_compiled for op in compiled.ops} == {True}


@pytest.mark.parametrize("is_gathered", [False, True])
def test_a_gathered_variable_is_copied_by_each_read(cost, is_gathered):
    def build():
        table = variable(1000, 64)
        rows = tf.gather(table, x(2, dtype=tf.int32)) if is_gathered else x(2, 64)
        return tf.matmul(rows, table, transpose_b=True)

    assert row(cost(build), "ReadVariableOp").bytes == is_gathered * 2 * 1000 * 64 * 4


def test_a_shared_variable_and_a_frozen_weight_count_once(cost):
    def build():
        shared, unused = variable(8, 8), variable(99)  # noqa: F841
        return (x(1, 8) @ shared @ shared @ np.ones((8, 20), np.float32)) * 2.0

    estimate = cost(build)
    assert (estimate.parameters, estimate.parameter_bytes) == (64 + 160, 4 * 224)


def test_peak_memory_follows_liveness(cost):
    def build(has_skip):
        first = y = x(1000)
        for _ in range(5):
            y = tf.reshape(tf.tanh(y), [-1])
        return y + first if has_skip else y

    assert cost(lambda: build(False)).peak_memory_bytes == 2 * 4000
    assert cost(lambda: build(True)).peak_memory_bytes == 3 * 4000


def test_training_keeps_the_activations_and_skips_the_first_input_gradient(cost):
    def build():
        y = x(512, 8)
        for _ in range(6):
            y = tf.tanh(y @ variable(8, 8))
        return y

    forward, step = cost(build), cost(build, train=True)
    assert step.macs == forward.macs // 6 * 17
    assert step.peak_memory_bytes > 3 * forward.peak_memory_bytes
    assert step.predicted_seconds > 2 * sum(op.predicted_seconds for op in forward.ops)


def test_the_backward_pass_of_a_loop_repeats_too(cost):
    def build():
        kernel = variable(4, 4)
        return tf.while_loop(lambda i, _: i < 7, lambda i, y: (i + 1, y @ kernel), [0, x(4, 4)])[1]

    assert cost(build, train=True).macs == 3 * 7 * 64


def test_the_critical_path_tells_branches_from_a_chain(cost):
    def branches():
        y = x(200, 200)
        return [y @ variable(200, 200) for _ in range(3)]

    def chain():
        return x(200, 200) @ variable(200, 200) @ variable(200, 200)

    assert cost(branches, PLAIN).parallelism == pytest.approx(3, rel=0.01)
    assert cost(chain, PLAIN).parallelism == pytest.approx(1, rel=0.01)


def test_a_gpu_is_faster_in_half_precision(cost):
    def seconds(dtype):
        return cost(
            lambda: x(4096, 4096, dtype=dtype) @ x(4096, 4096, dtype=dtype), t4
        ).work_seconds

    t4 = find_device("T4")
    assert seconds(tf.float32) > 5 * seconds(tf.float16)
    assert "not validated" in t4.caveat


def test_scopes_leave_out_tensorflows_own(cost):
    def build():
        with tf.name_scope("block"), tf.name_scope("dense"):
            return tf.tensordot(x(9, 9, 50), variable(50, 50), 1)

    estimate = cost(build)
    assert [estimate.by_scope(depth)[0].name for depth in (None, 1)] == ["block/dense", "block"]


def test_an_update_without_outputs_in_a_cluster(cost):
    def build():
        total = variable(1000)

        @tf.function(jit_compile=True)
        def update(step, y):
            total.assign_add(step, read_value=False)
            return y

        return update(x(1000), x(1))

    assert row(cost(build), "AssignAddVariableOp").flops == 1000
