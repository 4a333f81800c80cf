"""Convolutions side by side as one grouped convolution."""

from graphopt.passes.convolutions.merge_convs import merge_fan
from graphopt.rewriting import PassContext, apply_rules, register_pass


@register_pass("merge-groups", use="inference")
def merge_groups(context: PassContext) -> None:
    """Do what merge-convs does, and also write grouped convolutions, whose gradient TensorFlow
    lacks on a CPU."""
    apply_rules(context, [merge_fan])
