"""The kernels that ONNX Runtime's profiler sees."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphopt.ir import Signature
from graphopt.scratch import Folder
from graphopt.targets.onnx.contents import graphs_in
from graphopt.targets.onnx.runner import OnnxRunner
from graphopt.targets.runner import WARM_UP_CALLS, Arrays, Loader, Recording
from graphopt.tfapi.profiler import KernelEvent

_KERNEL = "_kernel_time"
# In its blocked layout, the runtime calls a kernel after the last tensor that was fused into it.
_BLOCKED = re.compile(r"(.+?)(?:_bn|_mul)?_nchwc(?:_token_\d+)?")
_FUSION = re.compile(r"(/\w+Fusion/?)+(_token_\d+)?$")
_LONGEST_FUSION = 4
_FULL = "ONNX Runtime's profiler filled up, so kernels are missing. Record fewer --calls."


def record(loader: Loader, signature: Signature, feeds: Arrays, calls: int) -> Recording:
    with Folder() as folder:
        runner = OnnxRunner(loader, trace=Path(folder, "trace"))
        for _ in range(WARM_UP_CALLS + calls):
            runner.run(signature, feeds)
        trace = Path(runner.session.end_profiling()).read_text("utf-8", errors="replace")
    # It writes the nodes' names as they are, control characters included.
    entries = json.loads(trace, strict=False)
    runs = [entry for entry in entries if entry["name"] == "model_run"]
    last_cold = runs[:WARM_UP_CALLS][-1] if runs else {"ts": 0, "dur": 0}
    graphs = graphs_in(loader.path)
    producers = {name: node for graph in graphs for node in graph.node for name in node.output}
    events = [
        KernelEvent(
            _name(entry["name"].removesuffix(_KERNEL), entry["args"]["op_name"], producers),
            entry["args"]["op_name"],
            f"thread {entry['tid']}",
            entry["ts"] * 1e-6,
            entry["dur"] * 1e-6,
        )
        for entry in sorted(entries, key=lambda entry: (entry["ts"], -entry["dur"]))
        if entry["name"].endswith(_KERNEL) and entry["ts"] >= last_cold["ts"] + last_cold["dur"]
    ]
    is_cut_short = len(runs) < WARM_UP_CALLS + calls
    return Recording(events, ("Loop", "Scan", "If"), [_FULL] * is_cut_short)


def _name(kernel: str, op: str, producers: Mapping[str, Any]) -> str:
    """Of the file's node that does the work, if that name says which layer it is in."""
    if not (blocked := _BLOCKED.fullmatch(kernel)):
        return _FUSION.sub("", kernel) or kernel
    last = node = producers.get(blocked[1])
    for _ in range(_LONGEST_FUSION):
        if node is None or node.op_type == op:
            break
        node = producers.get(node.input[0]) if node.input else None
    is_found = node is not None and node.op_type == op
    names = [each.name for each in (node if is_found else None, last) if each and each.name]
    return str(max(names, key=lambda name: "/" in name, default=blocked[1]))
