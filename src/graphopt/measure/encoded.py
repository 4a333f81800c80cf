"""Generated values for inputs with a structure: audio, images, tf.Examples and composites.

A TF1 signature names the parts of a sparse `s`. A TF2 signature flattens any composite `s` to
`s`, `s_1`, `s_2`, so there the parts can only be told by their names and shapes.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from graphopt.analysis.facts import Facts
from graphopt.analysis.input_uses import eventual_uses
from graphopt.ir import Node, Shape, Value
from graphopt.targets.runner import Arrays
from graphopt.tfapi.lazy import tf

Encoder: TypeAlias = Callable[[np.random.Generator], bytes]

_SAMPLE_RATE = 16_000
_IMAGE_SHAPE = (64, 64, 3)
_IMAGE_DECODERS = ("DecodeJpeg", "DecodePng", "DecodeImage", "DecodeAndCropJpeg")
_EXAMPLE_PARSERS = ("ParseExample", "ParseExampleV2", "ParseSingleExample")


def encoder_for(facts: Facts, value: Value) -> Encoder | None:
    """None when the model reads the strings as they are."""
    for reader, slot in eventual_uses(facts, value):
        if slot == 0 and reader.op == "DecodeWav":
            return _audio
        if slot == 0 and reader.op in _IMAGE_DECODERS:
            return _image
        if slot == 0 and reader.op in _EXAMPLE_PARSERS:
            return functools.partial(_example, list(_features(facts, reader)))
    return None


def _audio(random: np.random.Generator) -> bytes:
    samples = random.uniform(-0.5, 0.5, (_SAMPLE_RATE, 1)).astype(np.float32)
    return bytes(tf.audio.encode_wav(samples, _SAMPLE_RATE).numpy())


def _image(random: np.random.Generator) -> bytes:
    """A JPEG, which the PNG decoder accepts as well."""
    return bytes(tf.io.encode_jpeg(random.integers(256, size=_IMAGE_SHAPE, dtype=np.uint8)).numpy())


def _example(features: list[tuple[str, str, Shape]], random: np.random.Generator) -> bytes:
    example = tf.train.Example()
    for key, dtype, shape in features:
        count = math.prod(size or 1 for size in shape or ())
        feature = example.features.feature[key]
        if dtype == "float32":
            feature.float_list.value.extend(random.uniform(0.1, 1, count))
        elif dtype == "int64":
            feature.int64_list.value.extend(random.integers(2, size=count))
        else:
            feature.bytes_list.value.extend([b"a"] * count)
    return bytes(example.SerializeToString(deterministic=True))


def _features(facts: Facts, parser: Node) -> Iterator[tuple[str, str, Shape]]:
    """The key, dtype and shape of each. The parsers list sparse, dense and ragged keys in turn."""
    sparse, ragged = parser.attr("sparse_types"), parser.attr("ragged_value_types") or []
    dense = parser.attr("Tdense")
    if parser.op == "ParseSingleExample":
        keys = [*parser.attr("sparse_keys"), *parser.attr("dense_keys")]
    else:
        listed = parser.inputs[2 : len(parser.inputs) - len(dense)]
        constants = [known for value in listed if (known := facts.of(value).constant)]
        keys = [key.decode(errors="replace") for known in constants for key in known.array.flat]
    shapes = [*[()] * len(sparse), *parser.attr("dense_shapes"), *[()] * len(ragged)]
    return zip(keys, [*sparse, *dense, *ragged], shapes, strict=False)


def align_sparse(arrays: Arrays) -> None:
    """One value in each row, along the diagonal."""
    for name, indices in arrays.items():
        stem = name.removesuffix("/indices")
        shape_name = f"{name}_2" if stem == name else f"{stem}/dense_shape"
        if _are_int64(arrays, name, 2) and _are_int64(arrays, shape_name, 1):
            count, rank = indices.shape
            if stem != name or len(arrays[shape_name]) == rank:
                arrays[name] = np.arange(count, dtype=np.int64)[:, None].repeat(rank, 1)
                arrays[shape_name] = np.full(rank, count, np.int64)


def align_ragged(arrays: Arrays) -> None:
    """One value in each row. It would spoil an ordinary input of such a name, so it is a guess."""
    for name, values in arrays.items():
        if values.ndim and _are_int64(arrays, f"{name}_1", 1):
            arrays[f"{name}_1"] = np.arange(len(values) + 1, dtype=np.int64)


def _are_int64(arrays: Arrays, name: str, rank: int) -> bool:
    return name in arrays and arrays[name].dtype.name == "int64" and arrays[name].ndim == rank
