"""Verification catches a fault that the outputs hide: `python -m benchmarks.wrong_rule`.

A fresh ConvNeXt scales each block by 1e-6, so a wrong block hardly moves the model's outputs.
"""

import graphopt
from benchmarks import zoo
from graphopt.rewriting import Any, Op, apply_rules, register_pass, rule


@rule(Op("Conv2D", Any("x"), Any("kernel")))
def transposed_kernel(rw, x, kernel):
    if rw.static_shape(kernel)[2] != 1:
        return None
    swapped = rw.transpose(kernel, [1, 0, 3, 2])
    return rw.op("DepthwiseConv2dNative", x, swapped, strides=[1, 1, 1, 1], padding="SAME")


@register_pass("wrong-depthwise")
def wrong_depthwise(context):
    """Like depthwise, but with the kernel's height and width swapped."""
    apply_rules(context, [transposed_kernel])


def main() -> None:
    model = zoo.ensure("convnext-tiny-fresh")
    try:
        graphopt.rewrite(model, "wrong-depthwise", inputs=zoo.inputs("convnext-tiny-fresh"))
    except graphopt.VerificationError as error:
        print(f"The outputs differ by {error.verification.max_error:.2g} of their scale.")
        print(*error.verification.failures, sep="\n")
    else:
        raise SystemExit("The wrong rule was not caught.")


if __name__ == "__main__":
    main()
