import numpy as np
import pytest
import tensorflow as tf

from graphopt import InputError
from graphopt.ir import Weights
from tests.support import weights

STORED = {"kernel": weights(2, 3), "step": np.array(7, np.int64), "word": np.array(b"a\0", object)}


@pytest.fixture
def stored(tmp_path):
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "variables"),
        tensor_names=list(STORED),
        shape_and_slices=[""] * len(STORED),
        tensors=[tf.constant(value) for value in STORED.values()],
    )
    return Weights(tmp_path / "variables")


def test_values_come_back_as_arrays(stored):
    assert stored.keys() == list(STORED)
    assert [stored.dtype(key) for key in STORED] == ["float32", "int64", "string"]
    for key, value in STORED.items():
        assert stored.shape(key) == value.shape
        np.testing.assert_array_equal(stored[key], value, strict=True)


def test_an_assignment_hides_the_stored_value_and_leaves_the_file(stored):
    stored["kernel"] = np.float16([1, 2])
    assert (stored.shape("kernel"), stored.dtype("kernel")) == ((2,), "float16")
    np.testing.assert_array_equal(Weights(stored.prefix)["kernel"], STORED["kernel"])


def test_a_deleted_key_is_gone_until_it_is_assigned(stored):
    stored["step"] = np.array(8)
    del stored["step"]
    assert "step" not in stored and stored.keys() == ["kernel", "word"]
    with pytest.raises(KeyError):
        stored["step"]
    stored["step"] = np.array(9)
    assert "step" in stored and stored["step"] == 9


def test_a_copy_shares_arrays_but_no_later_change(stored):
    stored["new"] = weights(4)
    copy = stored.copy()
    assert copy["new"] is stored["new"]
    copy["step"] = np.array(8)
    del copy["new"], copy["kernel"]
    assert (stored.keys(), stored["step"]) == (["kernel", "new", "step", "word"], 7)


def test_values_are_read_only_on_demand_and_damage_is_named(stored):
    (shard,) = stored.prefix.parent.glob("*.data-*")
    shard.write_bytes(bytes(shard.stat().st_size))
    assert stored.shape("kernel") == (2, 3)
    with pytest.raises(InputError, match="Cannot read kernel from the checkpoint"):
        stored["kernel"]


def test_without_a_checkpoint_there_is_nothing():
    assert Weights().keys() == [] and "kernel" not in Weights()
