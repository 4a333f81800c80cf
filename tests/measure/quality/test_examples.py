import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import graphopt
from graphopt.ir import Signature, TensorRef
from graphopt.measure.quality.examples import Examples
from graphopt.measure.quality.parts import divided, spooled
from graphopt.measure.request import Request
from tests.support import save_model, weights


def taking(**shapes):
    refs = {key: TensorRef(f"in_{key}:0", "float32", shape) for key, shape in shapes.items()}
    return Signature("serve", refs, {})


def calls(data, signature, labels=None, **request):
    return list(Examples(data, labels, signature, Request(**request)))


@given(st.lists(st.integers(0, 7), min_size=1).filter(any), st.integers(1, 5), st.booleans())
def test_batches_of_any_size_become_calls_of_the_timed_size(sizes, rows, is_fixed):
    whole = np.arange(2 * sum(sizes)).reshape(-1, 2)
    stream = iter(np.split(whole, np.cumsum(sizes)[:-1]))
    signature = taking(x=(rows if is_fixed else None, 2))
    found = calls(stream, signature, inputs={"x": np.zeros((rows, 2))})
    assert np.array_equal(np.concatenate([c.feeds["x"][: c.size] for c in found]), whole)
    assert {len(c.feeds["x"]) for c in (found if is_fixed else found[:-1])} <= {rows}
    assert {c.feeds["x"].dtype for c in found} == {np.dtype("float32")}


def test_other_lengths_scalars_and_inputs_without_a_batch():
    stream = [{"x": np.ones((2, n)), "gain": 2.0} for n in (3, 5)]
    found = calls(stream, taking(x=(None, None), gain=()), inputs={"x": np.ones((4, 1))})
    assert [(c.feeds["x"].shape, c.feeds["gain"]) for c in found] == [((2, 3), 2), ((2, 5), 2)]
    found = calls({"x": np.ones((3, 7)), "gain": np.arange(3)}, taking(x=(7,), gain=()))
    assert [(c.feeds["x"].shape, c.feeds["gain"]) for c in found] == [((7,), n) for n in range(3)]


def test_a_dataset_of_pairs_has_labels():
    dataset = tf.data.Dataset.from_tensor_slices((np.ones((5, 2)), np.arange(5))).batch(2)
    assert [c.labels[0] for c in calls(dataset, taking(x=(None, 2)))] == list(range(5))
    with pytest.raises(graphopt.InputError, match="repeats for ever"):
        calls(dataset.repeat(), taking(x=(None, 2)))


@given(st.integers(3, 900))
def test_the_parts_are_separate_and_mixed(tmp_path_factory, count):
    examples = calls(np.arange(count)[:, None], taking(x=(None, 1)))
    parts = divided(spooled(examples, tmp_path_factory.mktemp("spool")), selects=True)
    found = [[int(call.feeds["x"].item()) for call in part] for part in parts]
    assert sorted(n for part in found for n in part) == list(range(count))
    assert all(found) and len(found[0]) <= 128
    assert count < 100 or all(min(part) < count / 2 < max(part) for part in found)


@pytest.mark.parametrize("count", [65, 640])
def test_large_calls_of_sorted_data_are_mixed_too(tmp_path, count):
    rows = np.arange(count)[:, None]
    whole = spooled(Examples(rows, None, taking(x=(32, 1)), Request(), mixes=True), tmp_path)
    parts = divided(whole, selects=True)
    assert all(parts)
    full = [call.feeds["x"] for part in parts for call in part if call.size == 32]
    assert all(np.ptp(x) > count / 2 for x in full)


def test_examples_that_are_not_divided_keep_their_order(tmp_path):
    whole = spooled(calls(np.arange(9)[:, None], taking(x=(None, 1))), tmp_path)
    assert [call.feeds["x"].item() for call in whole] == list(range(9))


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    path = tmp_path_factory.mktemp("classifier") / "model"
    return save_model(path, lambda x, y: {"logits": (x + y) @ weights(4, 3)}, [None, 4], [None, 4])


X = np.ones((6, 4))


@pytest.mark.parametrize(
    ("arrays", "flags", "message"),
    [
        ({"x": X, "z": X}, [], "lacks the input y. It has: x, z"),
        ({"x": X, "y": X[:5]}, [], "differ in length: x has 6, y has 5"),
        ({"x": X, "y": X[:, :3]}, [], "y has shape"),
        ({"x": X[:0], "y": X[:0]}, [], "no examples"),
        ({"x": X, "y": X.astype(str)}, [], "has dtype"),
        ({"x": X, "y": X}, ["--labels", "k"], "no labels named k"),
        ({"x": X, "y": X}, ["--metric", "accuracy"], "needs labels"),
        ({"x": X, "y": X, "k": np.arange(6)}, ["--labels", "k"], "label 3 does not fit"),
        ({"x": X, "y": X, "k": np.full(6, 0.5)}, ["--labels", "k"], "not whole numbers"),
        ({"x": X, "y": X, "k": X}, ["--labels", "k"], "fits labels of shape"),
        ({"x": X, "y": X}, ["--metric", "top5"], "no metric top5"),
        ({"x": X, "y": X}, ["--metric", "top1:scores"], "no output scores"),
        ({"x": X, "y": X}, ["--metric", "absent.py:f"], "Cannot use the metric"),
    ],
)
def test_bad_data_gets_its_cause(classifier, cli, tmp_path, here, arrays, flags, message):
    np.savez(tmp_path / "data.npz", **arrays)
    outcome = cli("verify", classifier, classifier, "--data", tmp_path / "data.npz", *flags)
    assert outcome.code == 2 and message in outcome.err


def test_a_stream_takes_constant_memory(tmp_path, here):
    model = save_model(tmp_path / "m", lambda x: 2 * x, [None, 4096])

    def peak(count):
        stream = (np.ones((10, 4096)) for _ in range(count // 10))
        tracemalloc.start()
        try:
            assert graphopt.verify(model, model, data=stream).quality.examples == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)
    assert peak(1000) < peak(100) + 100 * 4096 * 4
