"""Convolutions side by side as one grouped convolution."""

from graphopt.passes.convolutions.merge_convs import merge_fan
from graphopt.rewriting import PassContext, Place, Try, apply_rules, register_pass

_PLACE = Place("fold", [Try(0.1, usual=True)], serves="any", does="merge grouped convolutions")


@register_pass("merge-groups", use="inference", place=_PLACE)
def merge_groups(context: PassContext) -> None:
    """Do what merge-convs does, and also write grouped convolutions, whose gradient TensorFlow
    lacks on a CPU."""
    apply_rules(context, [merge_fan])
