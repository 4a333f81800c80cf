"""Drives NNCF. The functions run in a worker."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from graphopt.analysis.op_kinds import ops
from graphopt.analysis.shape_branches import Sizes
from graphopt.ir import Program
from graphopt.targets.job import Job
from graphopt.targets.openvino import library
from graphopt.targets.openvino.branching import copy_names, with_fixed_copy, without_fixed_copy
from graphopt.targets.quantising import (
    SMALLEST_TABLE,
    Layers,
    Order,
    Role,
    Step,
    labelled,
    layers_of,
    members,
    without_counter,
)
from graphopt.tfapi.lazy import LazyModule

_passes = LazyModule("openvino.passes")
_CONVOLUTIONS = ops("Convolution GroupConvolution ConvolutionBackpropData")
_WEIGHTED = dict.fromkeys(_CONVOLUTIONS | {"MatMul"}, 1) | {"Gather": 0}
"""The position of each one's weights."""
_FOLLOWERS = ops(
    "Add Multiply Relu Clamp Swish HSwish Sigmoid Concat Pad Transpose MaxPool AvgPool ReduceMean"
)


class OpenVinoQuantiser:
    def layers(self, order: Order, program: Program, job: Job) -> Layers:
        if order.scheme == "float16":
            return {}
        library.nncf()
        return job.call(_prepare, order)

    def write(self, order: Order, chosen: Layers, kept: Layers, path: Path, job: Job) -> None:
        if order.scheme == "float16":
            job.call(_halve, order.source, path)
        else:
            job.call(_quantise, order, members(kept), job.usual_shapes, path)


def _read(path: Path) -> Any:
    return library.imported().Core().read_model(str(path))


def _halve(source: Path, path: Path) -> None:
    library.imported().save_model(_read(source), str(path), compress_to_fp16=True)


def _prepare(order: Order) -> Layers:
    """Saving applies no transformation, so weights may still lie behind a Transpose."""
    openvino, model = library.imported(), without_fixed_copy(_read(order.source))
    manager = _passes.Manager()
    manager.register_pass(_passes.ConstantFolding())
    manager.run_passes(model)
    openvino.save_model(model, str(path := order.scratch / "float.xml"), compress_to_fp16=False)
    saved = _read(path)  # Saving has made the names unique.
    steps = (_step(op) for each in (saved, *_bodies(saved)) for op in each.get_ordered_ops())
    return labelled(layers_of(steps), without_counter)


def _bodies(model: Any) -> Iterator[Any]:
    for op in model.get_ordered_ops():
        if op.get_type_name() == "Loop":
            yield (body := op.get_function())
            yield from _bodies(body)


def _step(op: Any) -> Step:
    sources = [value.get_node() for value in op.input_values()]
    varying = [node.get_name() for node in sources if node.get_type_name() != "Constant"]
    return Step(op.get_friendly_name(), _role(op, sources), varying, [op.get_name()])


def _role(op: Any, sources: list[Any]) -> Role:
    if (kind := op.get_type_name()) not in _WEIGHTED:
        return "follower" if kind in _FOLLOWERS else "other"
    weights = sources[_WEIGHTED[kind]]
    if weights.get_type_name() != "Constant" or not weights.get_element_type().is_real():
        return "other"
    if kind == "Gather" and np.prod(weights.shape) < SMALLEST_TABLE:
        return "other"
    return "convolution" if kind in _CONVOLUTIONS else "layer"


def _quantise(order: Order, kept: Collection[str], usual_shapes: Sizes | None, path: Path) -> None:
    """NNCF does not calibrate inside a loop, so only the weights are quantised there."""
    nncf, plain = library.nncf(), _read(order.scratch / "float.xml")
    ignored = nncf.IgnoredScope(names=list(kept), validate=False)
    with library.reported("Quantising"):
        model = plain.clone()
        if order.scheme == "int8":
            model = _calibrated(nncf, model, order, kept)
        for each in [*_bodies(model), *([model] if order.scheme == "dynamic" else [])]:
            nncf.compress_weights(each, ignored_scope=ignored)
        if usual_shapes is not None:
            model = with_fixed_copy(model, list(usual_shapes.values()))
        copy_names(plain, model)
        library.imported().save_model(model, str(path), compress_to_fp16=False)


def _calibrated(nncf: Any, model: Any, order: Order, kept: Collection[str]) -> Any:
    """With 8 bits on both sides of a product, x86 without VNNI saturates. The overflow fix gives
    weights 7 bits, and the products of two activations stay in float."""
    products = [_step(op) for op in model.get_ops() if op.get_type_name() == "MatMul"]
    attention = [step.name for step in products if step.role == "other"]
    return nncf.quantize(
        model,
        nncf.Dataset(order.calibration),
        preset=nncf.QuantizationPreset.MIXED,
        subset_size=sum(1 for _ in order.calibration),
        model_type=nncf.ModelType.TRANSFORMER if attention else None,
        ignored_scope=nncf.IgnoredScope(names=[*kept, *attention], validate=False),
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE
        ),
    )
