"""Any mask for ONNX's recurrent ops, which take only lengths.

Each row's steps that count are moved to its front. Afterwards, each step looks up the output of the
last one that counted.
"""

from graphopt.targets.onnx.writer import Writer, element_type


class Packing:
    def __init__(self, writer: Writer, mask: str) -> None:
        """`mask` has the axes step, row, and one of size 1. It has at least one step."""
        self._writer, self._mask = writer, mask
        counted = writer.op("Cast", mask, to=element_type("int64"))
        self._counts = writer.op("CumSum", counted, writer.constant(0))
        self._has_run = writer.op("Greater", self._counts, writer.constant(0))
        steps = writer.op(
            "Slice", writer.op("Shape", mask), writer.constant([0]), writer.constant([1])
        )
        # Of equal values, TopK gives the first one first.
        self._order = writer.name("order")
        writer.node("TopK", [counted, steps], [writer.name("mask"), self._order], axis=0)
        totals = writer.op("ReduceSum", counted, writer.constant([0, 2]), keepdims=0)
        self._is_used = writer.op(
            "Unsqueeze", writer.op("Greater", totals, writer.constant(0)), writer.constant([1])
        )
        # ONNX Runtime's GRU aborts if no row has a step.
        self.lengths = writer.op(
            "Cast", writer.op("Max", totals, writer.constant(1)), to=element_type("int32")
        )

    def packed(self, steps: str) -> str:
        return self._gathered(steps, self._order)

    def last(self, state: str, initial: str) -> str:
        return self._writer.op("Where", self._is_used, state, initial)

    def unpacked(self, outputs: str, filler: str, repeats: bool) -> str:
        """A hidden step gives the `filler`, unless an earlier output `repeats`."""
        writer = self._writer
        places = writer.op(
            "Max", writer.op("Sub", self._counts, writer.constant(1)), writer.constant(0)
        )
        shown = self._has_run if repeats else self._mask
        return writer.op("Where", shown, self._gathered(outputs, places), filler)

    def _gathered(self, steps: str, places: str) -> str:
        spread = self._writer.op("Expand", places, self._writer.op("Shape", steps))
        return self._writer.op("GatherElements", steps, spread, axis=0)
