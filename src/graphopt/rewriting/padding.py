"""Keeps EXPLICIT padding off the convolutions that cannot take it on every CPU."""

from graphopt.analysis.convolution import ConvLayout
from graphopt.analysis.op_kinds import DEPTHWISE
from graphopt.ir import Node
from graphopt.rewriting.rewriter import Rewriter


def is_fragile(node: Node) -> bool:
    """With oneDNN, Grappler drops the amounts when it fuses a bias, and the process aborts.

    The bias may be any later sum, in any function, so the node alone decides.
    """
    return node.op == DEPTHWISE and node.attr("padding") == "EXPLICIT"


def settle_padding(rw: Rewriter) -> None:
    """Give each staged fragile node SAME padding where that is equal, and a Pad otherwise."""
    for conv in [node for node in rw.added if is_fragile(node)]:
        layout, (x, kernel) = ConvLayout.of(conv), conv.inputs
        height, width = (rw.shape(kernel) or (None, None))[:2]
        padding: object = "EXPLICIT"
        if height and width:
            attrs = layout.padding_attrs((height, width), rw.shape(x), list(layout.explicit))
            padding = attrs["padding"]
        if padding == "EXPLICIT":
            amounts = conv.attr("explicit_paddings")
            pairs = rw.const(list(zip(amounts[::2], amounts[1::2], strict=True)))
            rw.graph.set_input(conv, 0, rw.op("Pad", x, pairs))
            padding = "VALID"
        conv.set_attr("padding", padding)
        conv.set_attr("explicit_paddings", [])
