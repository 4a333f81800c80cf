"""Other ways to compute a convolution. Which is fastest depends on its shape and the machine."""

from graphopt.passes.convolutions import as_matmul, fans, strides, unrolling, winograd

__all__ = ["as_matmul", "fans", "strides", "unrolling", "winograd"]
