"""Which layer an op belongs to, going by its name."""

import re

from graphopt.analysis.calls import without_calls

# Scopes that TensorFlow's own Python functions open inside a layer.
_INNER = re.compile(
    r"(Tensordot|Gelu|moments|batchnorm|convolution|conv1d|Conv1D|einsum|dropout|Cast|BiasAdd|"
    r"MatMul|Conv2D|Reshape|ExpandDims|strided_slice|depthwise|separable_conv2d|zeros|ones|"
    r"TensorArray\w*|gradient)(_\d+)?"
)
TOP_LEVEL = "(top level)"


def scope_of(name: str, depth: int | None = None) -> str:
    *path, _ = without_calls(name).partition("/gradient/")[0].split("/")
    while path and _INNER.fullmatch(path[-1]):
        path.pop()
    return "/".join(path[:depth]) or TOP_LEVEL
