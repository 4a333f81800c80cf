"""Drops ops that return their input."""

from graphopt.analysis import calls
from graphopt.ir import Node, Value, types
from graphopt.ir.traversal import behind_identities
from graphopt.rewriting import Any, Op, Rewriter, rule

_NEUTRAL = {"Add": 0, "AddV2": 0, "Sub": 0, "Mul": 1, "RealDiv": 1}


@rule(Op(["Identity", "IdentityN"], name="node"), checked=False)
def drop_identity(rw: Rewriter, node: Node) -> list[Value] | None:
    has_purpose = (
        node.name in rw.graph.pinned
        or calls.has_custom_gradient(node)
        or rw.context.facts.effects.reads_ref(node)
        # An IdentityN makes each output wait for every input.
        or len(node.inputs) != 1
    )
    return None if has_purpose else node.inputs


@rule(Op("Cast", Any("x"), name="cast"), checked=False)
def drop_idle_cast(rw: Rewriter, cast: Node, x: Value) -> Value | None:
    return x if x.dtype == cast.output().dtype else None


@rule(Op(_NEUTRAL, Any("x"), Any("operand"), name="node"))
def drop_neutral_operand(rw: Rewriter, node: Node, x: Value, operand: Value) -> Value | None:
    if (
        x.dtype not in types.FLOATS | types.INDEX_TYPES
        or rw.fact(operand).scalar != _NEUTRAL[node.op]
    ):
        return None
    # The read of a v1 variable shares its buffer. Adding zero is the idiom for taking a copy.
    return None if (behind_identities(x).dtype or "").endswith("_ref") else x


RULES = [drop_identity, drop_idle_cast, drop_neutral_operand]
