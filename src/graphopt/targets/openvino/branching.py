"""A copy of a model for its usual shapes. OpenVINO picks better kernels when it knows them."""

from functools import reduce
from typing import Any

import numpy as np

from graphopt.targets.openvino import library

_BRANCH = "graphopt/usual_shapes"


def with_fixed_copy(model: Any, shapes: list[tuple[int, ...]]) -> Any:
    """There is a shape for each input. The file holds equal weights once."""
    openvino = library.imported()
    ops, declared = openvino.opset13, [port.get_partial_shape() for port in model.inputs]
    if not any(shape.is_dynamic for shape in declared) or not _can_branch(model):
        return model
    fixed = model.clone()
    fixed.reshape(dict(enumerate(map(openvino.PartialShape, map(list, shapes)))))
    inputs, tests, arguments = [], [], []
    for inner, free, sizes in zip(fixed.get_parameters(), declared, shapes, strict=True):
        outer, argument = (ops.parameter(free, inner.get_element_type()) for _ in range(2))
        wanted = ops.constant(np.array(sizes, np.int64))
        # A branch takes on the shapes of its operands, so only a Reshape keeps the fixed ones.
        inner.output(0).replace(ops.reshape(argument, wanted, False).output(0))
        tests += [ops.reduce_logical_and(ops.equal(ops.shape_of(outer), wanted), 0)] * bool(sizes)
        inputs.append(outer)
        arguments.append(argument)
    fixed = openvino.Model(fixed.get_results(), arguments)
    branch = ops.if_op(reduce(ops.logical_and, tests).output(0))
    branch.set_friendly_name(_BRANCH)
    branch.set_then_body(fixed)
    branch.set_else_body(model)
    for outer, *inner in zip(inputs, arguments, model.get_parameters(), strict=True):
        branch.set_input(outer.output(0), *inner)
    pairs = zip(fixed.get_results(), model.get_results(), strict=True)
    branched = openvino.Model([branch.set_output(*pair) for pair in pairs], inputs, model.name)
    branched.validate_nodes_and_infer_types()
    return branched


def without_fixed_copy(model: Any) -> Any:
    """The branch for any shape, with the names of the whole."""
    branch = next((op for op in model.get_ops() if op.get_friendly_name() == _BRANCH), None)
    if branch is None:
        return model
    plain = branch.get_else_body()
    copy_names(model, plain)
    return plain


def copy_names(source: Any, model: Any) -> None:
    ports = ([*each.inputs, *each.outputs] for each in (source, model))
    for named, port in zip(*ports, strict=True):
        port.set_names(named.get_names())


def _can_branch(model: Any) -> bool:
    """A loop's sizes change from step to step anyway."""
    has_ranks = all(port.get_partial_shape().rank.is_static for port in model.inputs)
    has_text = any(
        p.get_element_type().to_dtype().kind in "SU" for p in model.inputs + model.outputs
    )
    return (
        has_ranks and not has_text and all(op.get_type_name() != "Loop" for op in model.get_ops())
    )
