"""Complex numbers as two real tensors.

Each rule returns `Complex(real, imaginary)`, which the next one takes apart again. So the Complex
ops move towards the outputs, and vanish where a real number is read.
"""

from typing import Annotated

from graphopt.ir import Node
from graphopt.passes.split_complex import arithmetic, transforms
from graphopt.rewriting import PassContext, Place, apply_rules, register_pass


@register_pass("split-complex", place=Place("port", after=["lower-xla", "no-xla"]))
def split_complex(
    context: PassContext,
    *,
    keep_rfft: Annotated[bool, "leave an RFFT whose length is a fixed power of two"] = False,
) -> None:
    """Compute with the real and imaginary parts of complex numbers, and write each Fourier
    transform as matrix products."""
    rules = [*arithmetic.RULES, transforms.rule_for(keep_rfft)]
    apply_rules(context, rules, [graph for graph in context.graphs if any(map(_is_complex, graph))])


def _is_complex(node: Node) -> bool:
    return any("complex" in dtype for dtype in node.output_dtypes or ())
