"""What a kernel costs among others: threads, loops, fusions, and the call round them."""

import dataclasses

import pytest
import tensorflow as tf

from graphopt.cost import Device
from tests.support import placeholder as x

PLAIN = Device("plain", "rough", 1e9, [(1, 4e9)], 1e-6, 0, 0, cores=2)
ONEDNN = dataclasses.replace(PLAIN, machine={"onednn": "on"})
BORDER = [[0, 0], [1, 1], [1, 1], [0, 0]]


def device(**changes):
    return dataclasses.replace(PLAIN, **changes)


def variable(*shape):
    return tf.Variable(tf.ones(shape))


def kernels(estimate):
    return sorted(op.op for op in estimate.ops if op.fused_into is None and op.bytes)


@pytest.mark.parametrize(("share", "products"), [(0.5, 2), (0.75, 3), (1.0, 4)])
def test_branches_overlap_as_far_as_their_kernels_leave_room(cost, share, products):
    sharing = device(efficiencies={"matmul": [[1]]}, shares={"matmul": [[share]]})
    one = cost(lambda: x(200, 200) @ x(200, 200), sharing).predicted_seconds
    four = cost(lambda: [x(200, 200) @ x(200, 200) for _ in range(4)], sharing).predicted_seconds
    assert four == pytest.approx(products * one, rel=0.02)


def test_a_loops_brief_kernels_take_turns_while_two_loops_overlap(cost):
    def loop():
        def step(index, y):
            return index + 1, tf.add_n([tf.tanh(y), tf.sigmoid(y), tf.exp(y), tf.sin(y)])

        return tf.while_loop(lambda index, _: index < 100, step, [0, x(1000)])[1]

    one, two = cost(loop, PLAIN), cost(lambda: [loop(), loop()], PLAIN)
    assert one.predicted_seconds == pytest.approx(one.work_seconds, rel=0.05)
    assert two.predicted_seconds == pytest.approx(two.work_seconds / 2, rel=0.1)


def test_what_needs_only_the_counter_runs_ahead(cost):
    def build():
        steps, kernel = x(50, 8, 64), x(64, 64)

        def step(index, y):
            return index + 1, y @ kernel + tf.gather(steps, index) @ kernel

        return tf.while_loop(lambda index, _: index < 50, step, [0, x(8, 64)])[1]

    estimate = cost(build, device(efficiencies={"matmul": [[1]]}, shares={"matmul": [[0.5]]}))
    assert estimate.predicted_seconds < 0.65 * estimate.work_seconds


def test_only_a_kernel_that_wakes_threads_pays_for_that(cost):
    table = {
        "efficiencies": {"matmul": [[1]]},
        "wakes": {"matmul": [[8] * 3 + [1], [512] * 3 + [3]]},
    }
    free, dear = device(**table), device(**table, in_models={"wake": 1e-3})

    def extra(side):
        times = (cost(lambda: x(side, side) @ x(side, side), d) for d in (dear, free))
        return next(times).predicted_seconds - next(times).predicted_seconds

    assert extra(8) == pytest.approx(0, abs=3e-5)
    assert extra(512) == pytest.approx(2e-3, rel=0.03)


def test_a_law_gives_a_small_kernel_its_fixed_cost(cost):
    lawful = device(efficiencies={"softmax": [[1]]}, laws={"softmax": [20, 1, 1]})
    (op,) = cost(lambda: tf.nn.softmax(x(1, 4)), lawful).ops
    assert (op.predicted_seconds, op.bound) == (pytest.approx(20e-6, rel=0.01), "overhead")


@pytest.mark.parametrize(("in_session", "seconds"), [(False, 1 + 2e-1 + 4e-2), (True, 2 + 4e-3)])
def test_a_call_pays_for_each_variable_and_tensor(cost, in_session, seconds):
    calling = device(
        call_seconds=1, variable_seconds=0.1, tensor_seconds=0.01, session_seconds=[2, 0, 1e-3]
    )

    def build():
        return tf.concat([x(1), x(1), x(1), variable(1), variable(1)], 0)

    estimate = cost(build, calling, in_session=in_session)
    assert estimate.predicted_seconds == pytest.approx(seconds, abs=1e-4)


def conv(y, padding="SAME"):
    return tf.nn.bias_add(tf.nn.conv2d(y, variable(3, 3, 8, 8), 1, padding), variable(8))


def images():
    return x(1, 16, 16, 8)


def dense():
    return tf.nn.bias_add(x(32, 32) @ variable(32, 32), variable(32))


def gelu(y):
    return 0.5 * y * (1 + tf.math.erf(y * 0.7071))


@pytest.mark.parametrize(
    ("build", "fused", "apart"),
    [
        (lambda: tf.nn.silu(images()), "Sigmoid", "Mul Sigmoid"),
        (lambda: tf.nn.relu(conv(images()) + images()), "Conv2D", "AddV2 Conv2D Relu"),
        (lambda: conv(tf.pad(images(), BORDER), "VALID"), "Conv2D", "Conv2D Pad"),
        (lambda: conv(images()) + conv(images()), "Conv2D Conv2D", "AddV2 Conv2D Conv2D"),
        (lambda: gelu(dense()), "MatMul", "AddV2 Erf MatMul Mul Mul Mul"),
        (lambda: x(32, 32) @ variable(32, 32) + variable(32), "MatMul", "AddV2 MatMul"),
        (lambda: tf.sigmoid(images()) * images(), "Mul Sigmoid", "Mul Sigmoid"),
    ],
)  # fmt: skip
def test_onednn_fuses_more(cost, build, fused, apart):
    assert kernels(cost(build, ONEDNN)) == fused.split()
    assert kernels(cost(build, PLAIN)) == apart.split()


def test_a_grouped_convolutions_gradients_are_not_priced_as_dense_ones(cost):
    rates = {"xla/conv": [[1]], "xla/grouped": [[1]], "xla/grouped/filter-gradient": [[0.01]]}

    def build():
        grouped = tf.function(lambda y, w: tf.nn.conv2d(y, w, 1, "SAME"), jit_compile=True)
        return grouped(x(1, 16, 16, 32), variable(7, 7, 1, 32))

    times = {
        g.name: g.predicted_seconds
        for g in cost(build, device(efficiencies=rates), train=True).by_type()
    }
    assert times["Conv2DBackpropFilter"] == pytest.approx(100 * times["Conv2D"], rel=0.01)


def recurrence(units, dtype="float32"):
    weights = tf.Variable(tf.ones([units, units], dtype))

    def step(index, y):
        return index + 1, tf.tanh(y @ weights)

    return tf.while_loop(lambda index, _: index < 100, step, [0, x(1, units, dtype=dtype)])[1]


@pytest.mark.parametrize(("wakes", "paid"), [(0, 0), (0.5, 50), (2, 100)])
def test_a_product_that_uses_the_pool_wakes_it_in_each_step_of_a_loop(cost, wakes, paid):
    def added(build):
        pooled = {"efficiencies": {"matvec": [[1]]}, "wakes": {"matvec": [[1 + wakes]]}}
        sleepy = cost(build, device(in_models={"wake/loop": 1e-3}, **pooled))
        return sleepy.work_seconds - cost(build, device(**pooled)).work_seconds

    assert added(lambda: recurrence(64)) == pytest.approx(paid * 1e-3)
    assert added(lambda: x(1, 64) @ variable(64, 64)) == 0


@pytest.mark.parametrize(
    ("units", "dtype", "overlap"), [(4, "float32", 1), (64, "float32", 2), (4, "float16", 2)]
)
def test_two_loops_overlap_only_if_a_longer_kernel_parts_them(cost, units, dtype, overlap):
    parting = device(
        in_models={"inline share": 2, "parted": 0.5}, efficiencies={"float16/products": [[0.25]]}
    )
    both = cost(lambda: [recurrence(units, dtype), recurrence(units, dtype)], parting)
    assert both.work_seconds / both.predicted_seconds == pytest.approx(overlap, rel=0.1)


@pytest.mark.parametrize(
    ("depth", "way", "law", "growth"),
    [(1, "masked", [0, 1, 0], 16), (4, "stacked", [0, 0, 1], 16), (1, "", [0, 1, 0], 4)],
)
def test_xlas_grouped_filter_gradient_grows_with_the_square_of_the_groups_where_that_was_measured(
    cost, depth, way, law, growth
):
    kind = f"xla/grouped/filter-gradient/{way}".rstrip("/")
    measured = device(efficiencies={kind: [[1]]}, laws={kind: law})

    def seconds(channels):
        grouped = tf.function(lambda y, w: tf.nn.conv2d(y, w, 1, "SAME"), jit_compile=True)
        step = cost(
            lambda: grouped(x(1, 16, 16, channels), variable(3, 3, depth, channels)),
            measured,
            train=True,
        )
        (gradient,) = (op for op in step.ops if op.op == "Conv2DBackpropFilter")
        assert gradient.macs == 16 * 16 * 9 * depth * channels
        return gradient.predicted_seconds

    assert seconds(256) == pytest.approx(growth * seconds(64), rel=0.02)


def test_each_loop_has_the_caches_to_itself(cost):
    def loops(counts):
        y = x(1, 256)
        for count in counts:
            kernel = variable(256, 256)
            y = tf.while_loop(
                lambda i, _, n=count: i < n, lambda i, y, k=kernel: (i + 1, y @ k), [0, y]
            )[1]
        return y

    cached = device(bandwidths=[(1 << 19, 4e9), (1 << 20, 1e8)])
    same, unlike = (cost(lambda c=c: loops(c), cached) for c in ([10] * 5, range(8, 13)))
    assert same.predicted_seconds == pytest.approx(unlike.predicted_seconds, rel=0.01)


def test_a_compiled_loop_is_launched_once(cost):
    @tf.function(jit_compile=True)
    def loop(y):
        return tf.while_loop(lambda i, _: i < 100, lambda i, y: (i + 1, tf.tanh(y)), [0, y])[1]

    seconds = cost(lambda: loop(x(4)), device(xla_launch_seconds=1)).predicted_seconds
    assert seconds == pytest.approx(1, rel=0.01)


def test_a_launch_costs_more_once_the_model_outgrows_the_caches(cost):
    compiled = tf.function(tf.tanh, jit_compile=True)

    def extra(size):
        dear, free = (
            cost(lambda: compiled(x(size)), device(in_models=causes)).predicted_seconds
            for causes in ({"xla/launch/cold": 1}, {})
        )
        return dear - free

    assert extra(4) < 0.01
    assert extra(1 << 26) == pytest.approx(1, rel=0.02)


def test_a_launch_pays_once_and_for_each_tensor_and_variable(cost):
    def build():
        kernel = variable(4, 4)
        compiled = tf.function(lambda a, b: a @ kernel * b + a + 2, jit_compile=True)
        return compiled(x(4, 4), x(4, 4))

    estimate = cost(build, device(in_models={"xla/launch": 10, "xla/operand": 1}))
    assert estimate.predicted_seconds == pytest.approx(13, rel=0.01)


@pytest.mark.parametrize(("wakes", "product", "stream"), [(0, 1, 1000), (2, 210, 21_000)])
def test_a_cold_kernel_pays_by_its_kind_and_its_threads(cost, wakes, product, stream):
    kinds = ("matmul", "softmax")
    causes = {"cold/serial": 1, "cold/products": 10, "wake/products": 100}
    cold = device(
        efficiencies={kind: [[1]] for kind in kinds},
        wakes={kind: [[1 + wakes]] for kind in kinds},
        in_models=causes | {"cold/streams": 1000, "wake/streams": 10_000},
    )
    estimate = cost(lambda: tf.nn.softmax(x(1 << 23, 8) @ x(8, 8)), cold)
    first, second = (op.predicted_seconds for op in estimate.ops)
    free = cost(
        lambda: tf.nn.softmax(x(1 << 23, 8) @ x(8, 8)), dataclasses.replace(cold, in_models={})
    )
    assert first - free.ops[0].predicted_seconds == pytest.approx(product, rel=0.02)
    assert second - free.ops[1].predicted_seconds == pytest.approx(stream, rel=0.02)


@pytest.mark.parametrize("looped", [False, True])
@pytest.mark.parametrize("pause", [False, True])
def test_the_thread_pool_is_slow_to_wake_only_after_a_pause(cost, pause, looped):
    def build():
        kernel = x(8, 8)

        def step(y):
            return tf.tanh(y @ kernel) if pause else y @ kernel

        if not looped:
            return step(step(step(step(x(1 << 23, 8)))))
        start = [0, x(1 << 23, 8)]
        return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, step(y)), start)[1]

    pooled = {"efficiencies": {"matmul": [[1]]}, "wakes": {"matmul": [[2]]}}
    slow, prompt = (
        cost(build, device(in_models=causes, **pooled)).predicted_seconds
        for causes in ({"wake/idle": 1}, {})
    )
    assert slow - prompt == pytest.approx(3 * pause, abs=0.3)


@pytest.mark.parametrize(("mebibytes", "count", "refaulted"), [(2, 8, 0), (8, 16, 32), (32, 4, 0)])
def test_only_a_large_heap_of_small_tensors_is_faulted_in_again(cost, mebibytes, count, refaulted):
    def seconds(rate):
        def build():
            return [tf.fill([mebibytes << 18], x()) for _ in range(count)]

        return cost(build, device(refault_seconds_per_byte=rate)).predicted_seconds

    assert seconds(2**-20) - seconds(0) == pytest.approx(refaulted, abs=0.01)


def test_a_large_tensor_that_is_overwritten_in_place_is_no_part_of_the_heap(cost):
    def seconds(rate):
        refaulting = device(refault_seconds_per_byte=rate)
        return cost(lambda: tf.tanh(-tf.fill([1 << 24], x())), refaulting).predicted_seconds

    assert seconds(1) == seconds(0)


def test_a_large_input_is_no_part_of_the_heap(cost):
    def seconds(rate):
        refaulting = device(refault_seconds_per_byte=rate)
        return cost(lambda: tf.reduce_sum(x(1 << 25)), refaulting).predicted_seconds

    assert seconds(1) == seconds(0)


def test_a_profile_without_a_rate_for_the_heap_uses_that_for_new_pages(cost):
    def seconds(**rates):
        return cost(lambda: [-x(1 << 21) for _ in range(8)], device(**rates)).predicted_seconds

    assert seconds(fault_seconds_per_byte=1e-6) == seconds(refault_seconds_per_byte=1e-6) > 1


@pytest.mark.parametrize(("elements", "count"), [(1 << 24, 1), (1 << 21, 16)])
@pytest.mark.parametrize(("onednn", "faults"), [("off", True), ("on", False)])
def test_the_pool_of_onednn_needs_no_new_pages(cost, elements, count, onednn, faults):
    def seconds(rate):
        faulting = device(fault_seconds_per_byte=rate, machine={"onednn": onednn})
        return cost(lambda: [tf.fill([elements], x()) for _ in range(count)], faulting)

    assert (seconds(1).predicted_seconds > seconds(0).predicted_seconds) == faults


@pytest.mark.parametrize(("window", "channels", "faults"), [(7, 768, 1), (7, 96, 0), (3, 4096, 0)])
def test_onednn_pads_a_wide_depthwise_gradient_into_new_pages(cost, window, channels, faults):
    def build():
        images, weights = x(1, 7, 7, channels), (window, window, channels, 1)
        return tf.nn.depthwise_conv2d_backprop_filter(images, weights, images, [1] * 4, "SAME")

    def seconds(rate):
        machine = {"onednn": "on", "vectors": "avx512f"}
        return cost(build, device(fault_seconds_per_byte=rate, machine=machine, cores=1))

    added = seconds(1).predicted_seconds - seconds(0).predicted_seconds
    assert added == pytest.approx(faults * 4 * window**2 * channels * 16 * 16)


def test_the_backward_pass_waits_for_the_activations_that_were_kept(cost):
    def build():
        y = x(1 << 16) * variable()
        for _ in range(32):
            y = tf.tanh(y)
        return y

    near, far = (
        {g.name: g.predicted_seconds for g in cost(build, each, train=True).by_type()}
        for each in (PLAIN, device(bandwidths=[(1 << 20, 4e9), (1 << 22, 4e7)]))
    )
    assert far["Tanh"] == pytest.approx(near["Tanh"])
    assert far["TanhGrad"] > 10 * near["TanhGrad"]


def test_a_result_that_is_fetched_keeps_its_activation_apart(cost):
    assert "Erf" in kernels(cost(lambda: [y := dense(), gelu(y)], ONEDNN))


def test_a_slow_kernels_law_does_not_multiply_its_wait_for_memory(cost):
    rates = {"efficiencies": {"softmax": [[1]]}, "laws": {"softmax": [1, 1e-9, 100]}}
    cached, distant = (device(bandwidths=[(1, 4e9), (9, rate)], **rates) for rate in (4e9, 1e9))
    near, far = (cost(lambda: tf.nn.softmax(x(1, 10**6)), d).ops[0] for d in (cached, distant))
    assert far.predicted_seconds / near.predicted_seconds == pytest.approx(1.03, rel=0.01)


@pytest.mark.parametrize(
    ("vectors", "filters", "computed"),
    [("avx512f", 16, 16), ("avx512f", 20, 32), ("avx2", 20, 24), ("avx2", 3, 8), ("other", 3, 4)],
)
def test_a_convolution_pays_for_whole_vectors_of_filters(cost, vectors, filters, computed):
    lawful = device(
        laws={"conv": [1e-9, 1, 1e-9]}, efficiencies={"conv": [[1]]}, machine={"vectors": vectors}
    )
    estimate = cost(lambda: tf.nn.conv2d(x(1, 32, 32, 8), x(3, 3, 8, filters), 1, "SAME"), lawful)
    assert estimate.macs == 32 * 32 * 9 * 8 * filters
    assert estimate.work_seconds == pytest.approx(2 * 32 * 32 * 9 * 8 * computed / 1e9, rel=0.03)


@pytest.mark.parametrize(("width", "extra"), [(64, 0), (1024, 0.75)])
def test_a_call_costs_more_once_its_model_outgrows_the_caches(cost, width, extra):
    def seconds(causes):
        cached = device(bandwidths=[(2**20, 4e9), (2**21, 1e9)], in_models=causes)
        return cost(lambda: x(1, width) @ variable(width, width), cached).predicted_seconds

    assert seconds({"call/cold": 1}) - seconds({}) == pytest.approx(extra)


def test_a_loop_that_runs_as_a_function_has_its_own_products(cost):
    def build(is_lowered):
        kernel = x(64, 64)
        y = tf.while_loop(lambda i, _: i < 9, lambda i, y: (i + 1, y @ kernel), [0, x(1, 64)])[1]
        (loop,) = (op for op in y.graph.get_operations() if op.type == "StatelessWhile")
        loop._set_attr("_lower_using_switch_merge", tf.compat.v1.AttrValue(b=is_lowered))
        return y

    rates = device(efficiencies={"matvec": [[1]], "matvec/function": [[0.25]]})
    usual, plain = (cost(lambda b=b: build(b), rates).by_type()[0] for b in (True, False))
    assert plain.predicted_seconds == pytest.approx(4 * usual.predicted_seconds)
