"""Exports JAX functions, and compares their translations with JAX's own results."""

import jax
import numpy as np
import tensorflow as tf
from jax.experimental import jax2tf

import graphopt
from tests.support import decline_reasons, op_counts, save_graph, save_model

AWKWARD = {
    "f": [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, 0.49999997, 90, -90, 3e9, -3e9,
          np.inf, -np.inf, np.nan],
    "i": [0, 1, -1, 2, 7, -7, 31, 32, 33, 2**31 - 1, -(2**31)],
}  # fmt: skip


def sample(shape, dtype="float32", awkward=0.0, seed=0):
    """`awkward` is the share of the elements that are edge cases."""
    random = np.random.default_rng([seed, *shape])
    kind = "f" if "float" in dtype else "i"
    plain = random.standard_normal(shape) if kind == "f" else random.integers(-4, 9, shape)
    mixed = np.where(random.random(shape) < awkward, random.choice(AWKWARD[kind], shape), plain)
    return np.asarray(mixed).astype(dtype)


def sized(spec, **sizes):
    """A spec such as `b, n, 4` at those sizes."""
    return tuple(sizes.get(size) or int(size) for size in spec.replace(",", " ").split())


def _open_shape(spec):
    return [int(size) if size.isdigit() else None for size in spec.replace(",", " ").split()]


def saved(path, function, spec, dtype="float32", variables=(), **options):
    """A SavedModel of `function(x, *variables)`."""
    shapes = [spec, *[None] * len(variables)]
    converted = jax2tf.convert(function, polymorphic_shapes=shapes, **options)
    held = [tf.Variable(value) for value in variables]
    signature = tf.TensorSpec(_open_shape(spec), dtype, "x")
    return save_model(path, lambda x: converted(x, *held), signature, held=held)


class Translated:
    """`function(x)`, exported for a spec such as `b, n, 4` and passed through no-xla."""

    def __init__(self, folder, function, spec, dtype="float32", **options):
        self._function = jax.jit(lambda x: jax.tree.leaves(function(x)))
        self._outputs = []

        def build():
            x = tf.compat.v1.placeholder(dtype, _open_shape(spec), "x")
            converted = jax2tf.convert(
                self._function, polymorphic_shapes=[spec], with_gradient=False, **options
            )
            self._outputs += [tf.identity(y, f"y{n}").name for n, y in enumerate(converted(x))]

        path = save_graph(folder / "module.pb", build)
        self.result = graphopt.rewrite(path, "no-xla", verify=False, outputs=self._outputs)
        self.ops, self.declined = op_counts(self.result.model), decline_reasons(self.result)
        self._path = self.result.save(folder / "translated.pb", force=True)

    def __call__(self, x):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(self._path.read_bytes()), name="")
            return session.run(self._outputs, {"x:0": x})

    def check(self, x, tolerance=2e-5):
        assert "XlaCallModule" not in self.ops, self.declined
        for number, (got, want) in enumerate(zip(self(x), self._function(x), strict=True)):
            got, want = np.asarray(got), np.asarray(want)
            assert (got.dtype, got.shape) == (want.dtype, want.shape), f"output {number}"
            if want.dtype.kind in "biu":
                np.testing.assert_array_equal(got, want, f"output {number}")
            else:
                got, want = (y.astype(np.result_type(want, np.float32)) for y in (got, want))
                np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=f"{number}")
