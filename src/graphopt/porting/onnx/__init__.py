"""Writes a serving graph as ONNX.

tf2onnx converts the ordinary ops. The graph is cut open around what tf2onnx does slowly or badly
(large weights, loops, branches, and layers that ONNX has one op for), and put together again here.
"""

from pathlib import Path

from graphopt.formats.model import Model
from graphopt.porting.job import Job


def write_onnx(model: Model, path: Path, job: Job) -> None:
    # ONNX's own import is slow enough to keep out of the commands that do not need it.
    from graphopt.porting.onnx import assembly, converter
    from graphopt.porting.onnx.pieces import cut_into_pieces

    pieces = cut_into_pieces(model.program)
    converted = job.call(converter.convert_graphs, [piece.task for piece in pieces.values()])
    assembly.save(model.program, pieces, dict(zip(pieces, converted, strict=True)), path)
