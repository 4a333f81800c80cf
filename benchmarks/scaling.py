"""How the time of `simplify` grows with the graph: `python -m benchmarks.scaling`."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import tensorflow as tf

import graphopt

_FLOAT = tf.compat.v1.AttrValue(type=tf.float32.as_datatype_enum)
_MAX_RATIO, _MAX_SECONDS = 12, 60


class Writer:
    """Adds NodeDefs directly, since TensorFlow's own ops take a millisecond each."""

    def __init__(self) -> None:
        self.graph_def = tf.compat.v1.GraphDef(versions={"producer": 1000})
        shape = {"shape": tf.TensorShape([None, 4]).as_proto()}
        self.graph_def.node.add(name="x", op="Placeholder", attr={"dtype": _FLOAT, "shape": shape})

    def op(self, op: str, *inputs: str, **attrs) -> str:
        name = f"n{len(self.graph_def.node)}"
        self.graph_def.node.add(name=name, op=op, input=inputs, attr=attrs or {"T": _FLOAT})
        return name

    def const(self, value: np.ndarray) -> str:
        tensor = tf.make_tensor_proto(value)
        return self.op("Const", value={"tensor": tensor}, dtype={"type": tensor.dtype})


def chain(out: Writer, last: str) -> str:
    return out.op("Identity", out.op("Tanh", last))


def identities(out: Writer, last: str) -> str:
    return out.op("Identity", last)


def constants(out: Writer, last: str) -> str:
    """One chain that folds completely, through values that are all different."""
    start = out.const(np.float32(0)) if last == "x" else last
    return out.op("AddV2", start, out.const(np.float32(1)))


def fan(out: Writer, last: str) -> str:
    """Every block reads the input, in the same way."""
    return out.op("AddV2", last, out.op("Neg", out.op("Identity", "x")))


def mixed(out: Writer, last: str) -> str:
    swap = np.int32([1, 0])
    back = out.op("Transpose", out.op("Transpose", last, out.const(swap)), out.const(swap))
    scaled = out.op("Mul", back, out.op("Neg", out.const(np.float32(0.5))))
    out.op("Exp", scaled)
    return out.op("AddV2", out.op("Sin", scaled), out.op("Sin", scaled))


GRAPHS = {block.__name__: block for block in (chain, identities, constants, fan, mixed)}


def seconds(block: Callable[[Writer, str], str], nodes: int, folder: Path) -> float:
    """Processor time to read, simplify and write the graph."""
    out, last = Writer(), "x"
    while len(out.graph_def.node) < nodes:
        last = block(out, last)
    (folder / "graph.pb").write_bytes(out.graph_def.SerializeToString())
    options = {"output": folder / "out.pb", "force": True, "verify": False, "outputs": last}
    start = time.process_time()
    graphopt.rewrite(folder / "graph.pb", "simplify", **options)
    return time.process_time() - start


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(GRAPHS)))
@click.option("--nodes", default=100_000, show_default=True, help="The larger of the two sizes.")
def main(names: tuple[str, ...], nodes: int) -> None:
    """Exits with 1 when ten times the nodes take over 12 times as long, or over 60 s."""
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name in names or GRAPHS:
            _, small, large = (
                seconds(GRAPHS[name], count, Path(scratch)) for count in (100, nodes // 10, nodes)
            )
            missed |= large > min(_MAX_RATIO * small, _MAX_SECONDS)
            click.echo(f"{name:12}{small:6.2f} s{large:7.2f} s{large / small:6.1f} times")
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
