"""How TensorFlow's executor runs kernels side by side, and how long that takes."""

import heapq
from collections.abc import Container, Mapping

from graphopt.cost.ops import FlatOp, FlatWorkload
from graphopt.cost.roofline import Time
from graphopt.ir import types

_FREE = Time(0.0, "overhead")


class Schedule:
    """A loop's iterations follow one another, so each of its ops stands for all its runs."""

    def __init__(self, workload: FlatWorkload, brief: Container[FlatOp] = ()) -> None:
        """In a loop, the `brief` ops take turns: another thread would wake too late to help."""
        self._ops = workload.ops
        position = {op: index for index, op in enumerate(self._ops)}
        self._sources = [
            {position[t.producer] for t in op.inputs if t.producer in position} for op in self._ops
        ]
        self._take_turns(brief)
        self._readers: list[list[int]] = [[] for _ in self._ops]
        for index, sources in enumerate(self._sources):
            for source in sources:
                self._readers[source].append(index)

    def _take_turns(self, brief: Container[FlatOp]) -> None:
        """What needs only a loop's counter runs steps ahead, on a thread of its own."""
        recurrent: set[int] = set()
        latest: dict[tuple[str, bool], int] = {}
        for index, op in enumerate(self._ops):
            if op.loop is None:
                continue
            fed = any(self._ops[i].loop == op.loop for i in self._sources[index] & recurrent)
            if fed or (op.type == "Merge" and op.output.dtype in types.FLOATS):
                recurrent.add(index)
            if op in brief:
                lane = op.loop, index in recurrent
                self._sources[index] |= {latest[lane]} if lane in latest else set()
                latest[lane] = index

    def critical_path_seconds(self, times: Mapping[FlatOp, Time]) -> float:
        finished: list[float] = []
        for op, sources in zip(self._ops, self._sources, strict=True):
            start = max((finished[source] for source in sources), default=0.0)
            finished.append(start + times.get(op, _FREE).seconds)
        return max(finished, default=0.0)

    def latency(self, times: Mapping[FlatOp, Time], threads: int) -> float:
        """Each thread runs one kernel. All slow down alike while their shares exceed the whole."""
        costs = [times.get(op, _FREE) for op in self._ops]
        missing = [len(sources) for sources in self._sources]
        ready = [index for index, count in enumerate(missing) if not count]
        running: list[tuple[float, int]] = []
        # `progress` is the clock of a kernel that is never slowed down.
        elapsed = progress = load = 0.0

        def finish(index: int) -> None:
            for reader in self._readers[index]:
                missing[reader] -= 1
                if not missing[reader]:
                    heapq.heappush(ready, reader)

        while ready or running:
            if ready and not costs[ready[0]].seconds:
                finish(heapq.heappop(ready))
            elif ready and len(running) < threads:
                index = heapq.heappop(ready)
                heapq.heappush(running, (progress + costs[index].seconds, index))
                load += costs[index].share
            else:
                end, index = heapq.heappop(running)
                elapsed += (end - progress) * max(load, 1.0)
                progress, load = end, load - costs[index].share
                finish(index)
        return elapsed
