"""Checks that a checkpoint is whole, and writes one with changed values."""

import io
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from graphopt.errors import InputError
from graphopt.ir import Weights
from graphopt.limits import MIB
from graphopt.tfapi.kernels import run_kernel
from graphopt.tfapi.lazy import tensor_bundle_pb2, tf

_NEXT_STEP = "Copy or export the model again."
_FOOTER_BYTES = 48
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
_SHARD_BYTES = 256 * MIB


class _CompressedIndexError(Exception):
    pass


def check_checkpoint(prefix: Path) -> None:
    """Compare each shard's length with the index, without reading any values."""
    index = prefix.with_name(f"{prefix.name}.index")
    try:
        header, *entries = _index_values(index.read_bytes())
        shard_count = tensor_bundle_pb2.BundleHeaderProto.FromString(header).num_shards
        needed = dict.fromkeys(range(shard_count), 0)
        for entry in map(tensor_bundle_pb2.BundleEntryProto.FromString, entries):
            needed[entry.shard_id] = max(needed[entry.shard_id], entry.offset + entry.size)
    except _CompressedIndexError:
        return  # TensorFlow reports a fault in such a checkpoint when it reads the value.
    except (ValueError, LookupError, DecodeError):
        raise InputError(
            f"The checkpoint index {index} is truncated or corrupt{_lfs_hint(index)}. {_NEXT_STEP}"
        ) from None
    for number, size in needed.items():
        shard = prefix.with_name(f"{prefix.name}.data-{number:05d}-of-{shard_count:05d}")
        if size and not shard.is_file():
            raise InputError(f"The checkpoint shard {shard} is missing. {_NEXT_STEP}")
        if size and shard.stat().st_size < size:
            raise InputError(
                f"The checkpoint shard {shard} is truncated: {shard.stat().st_size} of {size} "
                f"bytes{_lfs_hint(shard)}. {_NEXT_STEP}"
            )


def _lfs_hint(file: Path) -> str:
    with file.open("rb") as stream:
        is_pointer = stream.read(32).startswith(b"version https://git-lfs")
    return " (it is a Git LFS pointer; run `git lfs pull`)" if is_pointer else ""


def _index_values(table: bytes) -> Iterator[bytes]:
    """The index is a LevelDB table. TensorFlow's reader does not expose the offsets in it."""
    if not table.endswith(_TABLE_MAGIC):
        raise ValueError("not a table")
    footer = io.BytesIO(table[-_FOOTER_BYTES:])
    _varint(footer), _varint(footer)  # The position of the meta index, which bundles leave empty.
    for position in _block_values(table, footer):
        yield from _block_values(table, io.BytesIO(position))


def _block_values(table: bytes, position: io.BytesIO) -> Iterator[bytes]:
    offset, size = _varint(position), _varint(position)
    if table[offset + size] != 0:
        raise _CompressedIndexError
    restarts = int.from_bytes(table[offset + size - 4 : offset + size], "little")
    body = table[offset : offset + size - 4 * (restarts + 1)]
    stream = io.BytesIO(body)
    while stream.tell() < len(body):
        _, key_size, value_size = _varint(stream), _varint(stream), _varint(stream)
        stream.seek(key_size, io.SEEK_CUR)
        yield stream.read(value_size)


def _varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("overlong varint")


def write_checkpoint(weights: Weights, prefix: Path) -> None:
    """Write every value, a bounded shard at a time."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=prefix.parent) as scratch:
        parts = []
        for number, shard in enumerate(_shards(weights)):
            parts.append(f"{scratch}/part{number}")
            inputs = [parts[-1], list(shard), [""] * len(shard), *shard.values()]
            dtypes = [tf.as_dtype(array.dtype).as_datatype_enum for array in shard.values()]
            if run_kernel("SaveV2", inputs, {"dtypes": dtypes}, 0) is None:
                raise OSError(f"TensorFlow could not write the checkpoint {prefix}")
        merging = {"delete_old_dirs": False}
        if run_kernel("MergeV2Checkpoints", [parts, str(prefix)], merging, 0) is None:
            raise OSError(f"TensorFlow could not write the checkpoint {prefix}")


def _shards(weights: Weights) -> Iterator[dict[str, np.ndarray]]:
    shard: dict[str, np.ndarray] = {}
    size = 0
    for key in weights.keys():  # noqa: SIM118 (Weights is not a dict)
        shard[key] = weights[key]
        size += shard[key].nbytes
        if size >= _SHARD_BYTES:
            yield shard
            shard, size = {}, 0
    if shard:
        yield shard
