"""The kernels that OpenVINO's performance counters see."""

from typing import Any

from graphopt.ir import Signature
from graphopt.targets.openvino.runner import OpenVinoRunner
from graphopt.targets.runner import WARM_UP_CALLS, Arrays, Loader, Recording
from graphopt.tfapi.profiler import KernelEvent

_NOTE = (
    "OpenVINO gives each kernel's mean in whole microseconds, so a trace lays them end to end. "
    "A loop is one kernel."
)


def record(loader: Loader, signature: Signature, feeds: Arrays, calls: int) -> Recording:
    runner = OpenVinoRunner(loader, profiled=True)

    def means_after(count: int) -> dict[tuple[str, str], float]:
        for _ in range(count):
            runner.run(signature, feeds)
        counters = runner.request.profiling_info
        return {(c.node_name, c.node_type): c.real_time.total_seconds() for c in counters}

    # The counters cannot be reset, and their means include the slow first calls.
    cold, overall = means_after(WARM_UP_CALLS), means_after(calls)
    steady = {
        key: max(mean + (mean - cold.get(key, 0)) * WARM_UP_CALLS / calls, 0)
        for key, mean in overall.items()
        if mean
    }
    nodes = runner.request.get_compiled_model().get_runtime_model().get_ordered_ops()
    names = {node.get_friendly_name(): _name(node) for node in nodes}
    events, clock = [], 0.0
    for (name, op), seconds in [*steady.items()] * calls:
        events.append(KernelEvent(names.get(name, name), op, "OpenVINO", clock, seconds))
        clock += seconds
    return Recording(events, notes=[_NOTE])


def _name(node: Any) -> str:
    """The first of the ops that it was made of whose name says which layer it is in."""
    about = node.get_rt_info()
    if about["layerType"].astype(str) == "Reorder" and (readers := _readers(node)):
        return f"{_name(readers[0])}_reorder"  # Its own name joins those of both neighbours.
    sources = [node.get_friendly_name(), *about["originalLayersNames"].astype(str).split(",")]
    names = [name.removesuffix("/WithoutBiases") for name in sources]
    return str(max(names, key=lambda name: "/" in name))


def _readers(node: Any) -> list[Any]:
    readers = [port.get_node() for port in node.output(0).get_target_inputs()]
    return sorted(readers, key=lambda reader: reader.get_friendly_name())
