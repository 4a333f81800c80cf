"""Random jax.numpy programs against their translations, at awkward values and sizes."""

import jax.numpy as jnp
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax, nn

from tests.jax_programs import Translated, sample, sized


def _like(y, x):
    """Another tensor of the program, brought to this one's shape by broadcasts."""
    return y if y.shape == x.shape else jnp.broadcast_to(y.reshape(-1)[0], x.shape)


def _row(x, axis):
    return lax.slice_in_dim(x, 0, 1, axis=axis)


def _scan(x, y, axis):
    rows = jnp.moveaxis(x, axis, 0)
    return lax.scan(lambda c, row: (jnp.minimum(c, row), c), rows[0], rows, reverse=axis == 1)[1]


def _index(x):
    return jnp.clip(x, -9, 9).astype(jnp.int32)


# None rounds, so that a comparison or a sort behind it has one right answer.
EXACT = {
    "maximum": lambda x, y, axis: jnp.maximum(x, _like(y, x)),
    "where": lambda x, y, axis: jnp.where(_row(x, axis) > _like(y, x), x, 2.0),
    "negate": lambda x, y, axis: -jnp.abs(x),
    "round": lambda x, y, axis: jnp.round(x),
    "to integers": lambda x, y, axis: (x.astype(jnp.int32) // (_index(_like(y, x)))).astype(
        x.dtype
    ),
    "transpose": lambda x, y, axis: jnp.moveaxis(x, axis, 0 if axis else -1),
    "expand": lambda x, y, axis: jnp.expand_dims(x, axis) if x.ndim < 4 else x,
    "broadcast": lambda x, y, axis: jnp.broadcast_to(_row(x, axis), x.shape),
    "merge": lambda x, y, axis: x.reshape(*x.shape[:axis], -1),
    "flip": lambda x, y, axis: jnp.flip(x, axis),
    "join": lambda x, y, axis: jnp.concatenate([x, _like(y, x)], axis),
    "stride": lambda x, y, axis: x[(slice(None),) * axis + (slice(None, None, 2),)],
    "pad": lambda x, y, axis: lax.pad(x, 0.5, [(a == axis, 0, 0) for a in range(x.ndim)]),
    "least": lambda x, y, axis: x.min(axis, keepdims=x.ndim == 1),
    "argmax": lambda x, y, axis: jnp.argmax(x, axis, keepdims=True).astype(x.dtype),
    "sort": lambda x, y, axis: jnp.sort(x, axis),
    "iota": lambda x, y, axis: jnp.minimum(x, lax.broadcasted_iota(x.dtype, x.shape, axis)),
    "take": lambda x, y, axis: jnp.take_along_axis(x, _index(_like(y, x)), axis),
    "set": lambda x, y, axis: x.at[(slice(None),) * axis + (_index(y.reshape(-1)[0]),)].set(3.0),
    "update": lambda x, y, axis: lax.dynamic_update_slice_in_dim(
        x, -_row(x, axis), _index(y.reshape(-1)[0]), axis
    ),
    "scan": _scan,
    "cond": lambda x, y, axis: lax.cond(y.max() > 1, lambda: -x, lambda: jnp.flip(x, axis)),
}
# These end a program, on values of a size at which rounding stays small.
ROUNDING = {
    "softmax": lambda x, axis: nn.softmax(x, axis),
    "standardise": lambda x, axis: (
        (x - x.mean(axis, keepdims=True)) / (x.var(axis, keepdims=True) + 1)
    ),
    "gelu": lambda x, axis: nn.gelu(x, approximate=bool(axis)),
    "cumsum": lambda x, axis: jnp.cumsum(x, axis),
    "product": lambda x, axis: (
        jnp.tensordot(_row(x, 0), _row(x, 0), (axis, axis)) if x.ndim < 4 else x
    ),
    "gram": lambda x, axis: x @ jnp.swapaxes(x, -1, -2) if x.ndim > 1 else x @ x,
}
choices = st.integers(0, 11)
steps = st.lists(st.tuples(st.sampled_from(list(EXACT)), choices, choices), min_size=3, max_size=8)


@settings(max_examples=40)
@given(
    steps,
    st.sampled_from(list(ROUNDING)),
    st.sampled_from(["b, n, 3", "b, 1, n", "n, n", "2, 1, 5", "1, 4", "n"]),
)
def test_a_random_program_agrees(tmp_path_factory, steps, last, spec):
    def program(x):
        values = [x]
        for name, other, axis in steps:
            x = EXACT[name](x, values[other % len(values)], axis % x.ndim)
            values.append(x)
        return values, ROUNDING[last](jnp.clip(jnp.nan_to_num(x), -3, 3), axis % x.ndim)

    translated = Translated(tmp_path_factory.mktemp("program"), program, spec)
    for shape in {sized(spec, b=1, n=1), sized(spec, b=2, n=7)}:
        for awkward in (0.0, 0.5):
            translated.check(sample(shape, awkward=awkward), 1e-4)
