import numpy as np
import pytest
import tensorflow as tf

from tests.porting.test_export import exported
from tests.support import rewrite, run, save_model, served_nodes, weights

signal = tf.signal


def paired(x):
    return tf.complex(x, tf.reverse(x, [-1]) * 0.5 + 1)


def denoised(x):
    spectrum = signal.stft(x, 12, 4, 16)
    mask = tf.sigmoid(tf.abs(spectrum) @ weights(9, 9))
    return signal.inverse_stft(spectrum * tf.cast(mask, tf.complex64), 12, 4, 16)


def by_phase(x):
    spectrum = signal.rfft(x[:, :20])
    turned = tf.exp(1j * tf.cast(tf.math.angle(spectrum[:, 1:-1]), tf.complex64))
    return signal.irfft(tf.cast(tf.abs(spectrum[:, 1:-1]), tf.complex64) * turned)


FORMS = {
    "stft": lambda x: signal.stft(x, 12, 4, 16),
    "odd-stft": lambda x: signal.stft(x, 12, 5, 15),
    "denoised": denoised,
    "by-phase": by_phase,
    "edge-phases": lambda x: tf.math.angle(signal.stft(x, 12, 12, 12))[..., ::6],
    "native-phases": lambda x: tf.math.angle(signal.stft(x, 16, 16))[..., ::8],
    "unit": lambda x: tf.math.divide_no_nan(paired(x), tf.cast(tf.nn.relu(x), tf.complex64)),
    "whole-signal": lambda x: signal.irfft(signal.rfft(x) * 2, tf.shape(x)[1:]),
    "long": lambda x: signal.rfft(x, [1100]),
    "fft": lambda x: signal.ifft(signal.fft(paired(x)) * paired(x)),
    "fft2d": lambda x: signal.irfft2d(signal.rfft2d(x, [3, 10]) + signal.ifft2d(paired(x[:1, :6]))),
    "quotient": lambda x: tf.math.conj(paired(x)) / (paired(x + 1) + 3j) - tf.square(paired(x)),
    "products": lambda x: tf.matmul(paired(x)[None], paired(x * x)[None], adjoint_b=True),
    "moved": lambda x: tf.reduce_mean(
        tf.concat([paired(x), tf.pad(paired(x), [[1, 0], [0, 0]])], 0), 0
    ),
}


def in_real_numbers(x):
    found = {name: form(x) for name, form in FORMS.items()}
    return {
        name: tf.stack([tf.math.real(z), tf.math.imag(z)]) if z.dtype.is_complex else z
        for name, z in found.items()
    }


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("complex") / "m", in_real_numbers, [None, None])


def assert_same(result, model):
    for length in (40, 301):
        x = weights(3, length)
        got, want = run(result, x=x), run(model, x=x)
        for name, array in want.items():
            np.testing.assert_allclose(
                got[name], array, atol=1e-4 * np.abs(array).max(), err_msg=name
            )


def test_no_complex_number_is_left(model):
    result = rewrite(model, "simplify", "split-complex", inputs={"x": weights(3, 40)})
    assert not [n for n in served_nodes(result.model) if "complex64" in n.output_dtypes]
    assert_same(result.model, model)


@pytest.mark.parametrize("target", ["onnx", "tflite"])
def test_they_export_at_any_length(model, tmp_path, in_process, target):
    assert_same(exported(model, target, tmp_path, inputs={"x": weights(3, 40)}), model)
