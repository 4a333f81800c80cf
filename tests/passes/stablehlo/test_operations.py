"""Each kind of operation, with fixed and with symbolic sizes, against JAX itself."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax, nn

from tests.jax_programs import Translated, sample, sized
from tests.support import weights

NHWC = ("NHWC", "HWIO", "NHWC")


def halves(x):
    return x[..., :3], x[..., 3:]


def ids(x):
    """Some are out of range."""
    return (x * 4).astype(jnp.int32)


def arithmetic(x):
    a, b = halves(x)
    unary = [jnp.abs, jnp.sign, jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.cbrt, jnp.sqrt]
    unary += [jnp.exp, jnp.expm1, jnp.log, jnp.log1p, jnp.tanh, lax.rsqrt, jnp.isfinite, jnp.isnan]
    unary += [lax.erf, lax.erfc, jnp.arctan, jnp.arcsinh, nn.sigmoid, nn.softplus, nn.silu]
    binary = [jnp.add, jnp.divide, jnp.maximum, jnp.minimum, jnp.arctan2, jnp.fmod, jnp.less]
    signs = 1 / jnp.sign(x), 1 / lax.round(x), 1 / (x + 0.0)
    return [f(x) for f in unary], [f(a, b) for f in binary], signs[:2], jnp.clip(x, -1, 2)


def conversions(x):
    dtypes = ["int8", "uint8", "int32", "uint32", "bool", "float16", "bfloat16"]
    half = x.astype(jnp.bfloat16) * jnp.asarray(weights(6), jnp.bfloat16)
    rounded = lax.reduce_precision(x, 5, 10), lax.reduce_precision(x, 8, 7)
    bits = lax.bitcast_convert_type(jnp.nan_to_num(x), jnp.uint8)
    return [x.astype(dtype) for dtype in dtypes], half, rounded, bits


def integers(x):
    found = []
    for dtype in ("int32", "uint32", "int8", "uint16"):
        a, b = halves(x.astype(dtype))
        ops = [lax.div, lax.rem, lax.shift_left, lax.shift_right_logical, lax.bitwise_xor, lax.max]
        ops += [lax.shift_right_arithmetic, jnp.floor_divide, jnp.mod, lax.mul, lax.le]
        found += [[f(a, b) for f in ops], -a, ~a, jnp.sign(a), lax.population_count(a), a.sum(1)]
    a, b = halves(x > 0)
    return (
        found,
        a & b,
        a ^ b,
        ~a,
        a < b,
        a.any(1),
        a.all(),
        x**3,
        jnp.abs(x),
        x[0, 0, 0] * x[0, 0, 1],
        [x[0, 0, i] + 1 > x[0, 0, i] for i in range(6)],
    )


def extremes(x):
    by_axis = [f(x, axis) for f in (jnp.argmax, jnp.argmin, jnp.max, jnp.min) for axis in (1, 2)]
    return by_axis, jnp.argmax(x), jnp.argmin(ids(x), 1), jnp.argmax(x > 0, 2)


def sorts(x):
    both = jnp.lexsort((x[0], ids(x[0]) // 3), axis=1)
    by_axis = jnp.sort(x, 1), jnp.argsort(x, 2), jnp.argsort(x, 1, descending=True)
    return by_axis, both, jnp.sort(ids(x)), jnp.argsort(x > 0), lax.top_k(ids(x), 2)


def reductions(x):
    moments = x.mean((0, 2)), x.var(1), x.prod(2), x.sum(), jnp.sum(x, 1, initial=2.0)
    odd = lax.reduce(x, 0.0, lambda a, b: a + b + a * b, (2,))
    return (
        moments,
        odd,
        nn.softmax(x, 1),
        nn.log_softmax(x),
        nn.logsumexp(x, 0),
        x.max(1, initial=0),
    )


def running(x):
    sums = [
        f(x, axis, reverse=r)
        for f in (lax.cumsum, lax.cummax)
        for axis, r in ((1, False), (2, True))
    ]
    return sums, jnp.cumprod(x, 1), lax.cumlogsumexp(x, 2), lax.cummin(x, 1, reverse=True)


def rearranged(x):
    b, n, _ = x.shape
    moved = x.transpose(2, 0, 1) + 1, x.reshape(b * n, 2, 3), x.T.reshape(-1), x[:, ::-1, 1:5:2]
    joined = jnp.concatenate([x, 2 * x], 1), jnp.stack([x[0], x[-1]], 2), jnp.tile(x, (2, 1, 2))
    pads = lax.pad(x, 1.5, [(1, 0, 0), (0, 2, 1), (-1, 1, 2)]), jnp.pad(x, [(0, n), (b, 0), (0, 0)])
    made = (
        jnp.tril(jnp.ones((n, n))),
        jnp.eye(n, 6) * x,
        jnp.broadcast_to(x[:, :1, :1], (3, b, 2, 6)),
    )
    return moved, joined, pads, made, x[:, 1:], x[..., :0], jnp.roll(x, 2, 2), x[:, ::2], x * n


def slices(x):
    at = ids(x)[0, 0]
    windows = lax.dynamic_slice(x, at[:3], (1, 1, 2)), lax.dynamic_slice_in_dim(x, at[3], 3, 2)
    rows = lax.dynamic_index_in_dim(x, at[0]), lax.dynamic_update_index_in_dim(x, -x[0], at[1], 0)
    return windows, rows, lax.dynamic_update_slice(x, x[:, :1, :2] * 3, at[3:].astype("int8"))


def gathers(x):
    at, table = ids(x), weights(5, 3)
    taken = (
        jnp.take(table, at, 0),
        jnp.take(x, at[0, 0], 1, mode="clip"),
        x[at[0, :, 0], :, at[0, :, 1]],
    )
    windows = jax.vmap(lambda row, i: lax.dynamic_slice(row, (i, i), (1, 3)))(x, at[:, 0, 0])
    return taken, windows, jnp.take_along_axis(x, at, 1), x[:, -1], x[:, :, at[0, 0, 0]]


def scatters(x):
    at = ids(x)[0, 0]
    added = x.at[:, at].add(1.0), x.at[at, 0, at].max(x[0, 0]), x.at[at].mul(2.0, mode="drop")
    placed = x.at[:, 0].set(3.0), x.at[:, :, 1:3].set(x[:, :, :2]), (x > 0).at[at].max(True)
    each = jax.vmap(lambda rows, i: rows.at[i].add(rows[0]))(x, ids(x)[:, 0, 0])
    return added, placed, each, jnp.bincount(jnp.abs(at), length=4)


def products(x):
    w = weights(6, 2, 3)
    heads = jnp.einsum("bnd,dhk->bnhk", x, w)
    scores = jnp.einsum("bqhk,bnhk->bhqn", heads, heads)
    mixed = jnp.einsum("bhqn,bnhk->bqhk", scores, heads)
    plain = x @ w[:, 0], x[0].T @ x[0], w[:, 0].T @ x[0].T, x[0, 0] @ x[0, 0], x @ x[0, 0]
    small = lax.dot(
        ids(x[0]).astype("int8"), ids(w[:, 0]).astype("int8"), preferred_element_type="int32"
    )
    return (
        plain,
        mixed,
        jnp.einsum("bqhk,dhk->bqd", mixed, w),
        small,
        jnp.outer(x[0, 0], x[0, :, 0]),
    )


def contractions(x):
    """Each split of the axes into batch, summed and free. Equal sizes hide no wrong order."""
    cube = x[0, 0, :2, None, None, None] * weights(2, 2, 2, 2)
    found = []
    for batch, summed, left, right in itertools.product(range(2), range(3), range(3), range(3)):
        ranks = batch + summed + left, batch + summed + right
        if max(ranks) <= 4:
            a, b = (y[(0,) * (4 - rank)] for y, rank in zip((cube, cube.T + 1), ranks, strict=True))
            inner = range(ranks[0] - summed, ranks[0]), range(batch, batch + summed)
            found.append(lax.dot_general(a, b, (inner, [range(batch)] * 2)))
    return found


def conv(x, kernel, strides=(1, 1), padding="SAME", **options):
    return lax.conv_general_dilated(
        x, weights(*kernel), strides, padding, dimension_numbers=NHWC, **options
    )


def convolutions(x):
    images = jnp.repeat(x[:, :, None], 5, 2) * weights(5, 6)
    dense = (
        conv(images, (3, 2, 6, 4), (2, 1)),
        conv(images, (2, 3, 6, 2), padding=[(2, 0), (-1, 1)]),
    )
    grouped = [
        conv(images, (3, 3, 6 // g, 12), (s, s), feature_group_count=g)
        for g, s in ((6, 1), (6, 2), (2, 1))
    ]
    dilated = [
        conv(images, (3, 2, 6 // g, 6), (s, s), rhs_dilation=(2, 2), feature_group_count=g)
        for g, s in ((1, 1), (1, 2), (6, 1))
    ]
    transposed = [
        lax.conv_transpose(images, weights(k, k, 6, 2), (2, 2), padding)
        for k, padding in ((3, "SAME"), (4, "SAME"), (3, "VALID"), (1, "SAME"))
    ]
    first = lax.conv(images.transpose(0, 3, 1, 2), weights(4, 6, 1, 3), (1, 2), "VALID")
    line = lax.conv(x.transpose(0, 2, 1), weights(2, 6, 3), (1,), "SAME")
    volume = lax.conv(images[:, None], weights(2, 1, 2, 2, 3), (1, 1, 2), "SAME")
    return dense, grouped, dilated, transposed, nn.relu(first), line, volume


def pooling(x):
    images = jnp.repeat(x[:, :, None], 5, 2) * weights(5, 6)
    forms = [(-np.inf, lax.max), (0.0, lax.add), (np.inf, lax.min)]
    planar = [lax.reduce_window(images, *f, (1, 3, 2, 1), (1, 2, 1, 1), "SAME") for f in forms]
    first = lax.reduce_window(images, *forms[0], (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
    apart = lax.reduce_window(x, *forms[1], (1, 2, 2), (1, 1, 1), "SAME", None, (1, 1, 2))
    return (
        planar,
        first,
        apart,
        lax.reduce_window(ids(x), -(2**31), lax.max, (1, 3, 1), (1, 1, 1), "SAME"),
    )


def gradients(x):
    def loss(images, dense, depthwise, grouped):
        y = lax.conv_general_dilated(images, dense, (2, 2), "SAME", dimension_numbers=NHWC)
        for kernel, groups in ((depthwise, 4), (grouped, 2)):
            y = lax.conv_general_dilated(y, kernel, (1, 1), "SAME", None, None, NHWC, groups)
        return jnp.sin(
            lax.reduce_window(y, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 1, 1), "SAME")
        ).sum()

    kernels = [weights(*shape) / 4 for shape in ((3, 3, 1, 4), (3, 3, 1, 8), (2, 2, 4, 4))]
    images = jnp.einsum("bnd,n,dhw->bhw", x, jnp.ones(x.shape[1]), weights(6, 7, 6))[..., None]
    return jax.grad(loss, (0, 1, 2, 3))(images / 4, *kernels)


def fourier(x):
    spectrum = jnp.fft.rfft(x)
    both = jnp.fft.fft2(x[:, :, None] * weights(4, 6)) * (weights(6) + 1j * weights(6, seed=1))
    return spectrum, jnp.abs(spectrum), jnp.fft.irfft(spectrum.conj()), jnp.fft.ifft(both).imag


def flow(x):
    def step(state, row):
        state = jnp.tanh(state @ weights(6, 6) + row)
        return state, lax.cond(row.sum() > 0, lambda: state, lambda: -x[:, 0])

    rows = x.transpose(1, 0, 2)
    scans = [lax.scan(step, x[:, 0], rows, reverse=reverse) for reverse in (False, True)]
    halved = lax.while_loop(lambda y: jnp.abs(y).max() > 0.1, lambda y: y / 2, x)
    nested = lax.fori_loop(
        0, 3, lambda i, y: lax.fori_loop(i, 4, lambda j, z: z + x[:, j], y), x[:, 0]
    )
    arms = [lambda y: y + 1, lambda y: y * x, jnp.zeros_like]
    return scans, halved, nested, [lax.switch(index, arms, x) for index in ids(x)[0, 0]]


def chance(x):
    key = jax.random.key(ids(x)[0, 0, 0])
    return (
        jax.random.bits(key, (5,)),
        jax.random.uniform(key, (2, 3)),
        jax.random.randint(key, (4,), 0, 9),
    )


def carries(x):
    """One that changes in the module, and not in its translation."""
    return lax.fori_loop(0, 3, lambda _, s: (s[0] + 1, s[1] * 1.0, s[2] * 2), (x, x + 10, x + 20))


def counts(x):
    ones, window = jnp.ones((*x.shape[:2], 9, 1)) + 0 * x[..., None, :1], (1, 7, 7, 1)
    pooled = lax.reduce_window(ones, 0.0, lax.add, window, (1,) * 4, "SAME").astype("int32")
    halves = jnp.tile(ones[0, 0, 0], 3000).astype("float16")
    whole = lax.reduce_window(x, -np.inf, lax.max, (1, x.shape[1], 6), (1, 1, 1), "VALID")
    narrow = lax.dot(
        ones[0, 0, :2].T * np.float32([1001, 1000]),
        np.float32([[1], [-1]]),
        preferred_element_type="bfloat16",
    )
    return pooled, lax.reduce_sum(halves[:, None] * np.float16([1, 2]), [0]), whole, narrow


def many_axes(x):
    return jnp.tile(x, (2, 2, 2)), jnp.kron(x, x), x.at[:, 0].subtract(1.0)


def ranks(x):
    lowest = np.finfo("float32").min
    return lax.top_k(x, 6), lax.reduce(x - np.inf, lowest, lax.max, (2,)), jnp.argmin(x > 0, 1)


AT_EDGES = [ranks, arithmetic, conversions, integers, extremes, sorts]
ORDINARY = [reductions, running, rearranged, slices, gathers, scatters, products, convolutions]
ORDINARY += [pooling, gradients, fourier, flow, chance, carries, counts, many_axes, contractions]


@pytest.mark.parametrize("spec", ["b, n, 6", "1, 5, 6"])
@pytest.mark.parametrize("function", AT_EDGES + ORDINARY)
def test_it_computes_what_jax_does(tmp_path, function, spec):
    dtype = "int32" if function is integers else "float32"
    translated = Translated(tmp_path, function, spec, dtype)
    awkward = 0.6 * (function in AT_EDGES)
    for shape in {sized(spec, b=3, n=8), sized(spec, b=1, n=1)}:
        for seed in range(3):
            translated.check(sample(shape, dtype, awkward, seed), 1e-4)
