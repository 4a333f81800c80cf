"""The rewrite engine, and what a pass of your own needs from it."""

from graphopt.rewrite.context import PassContext
from graphopt.rewrite.driver import apply_rules
from graphopt.rewrite.patterns import Any, Either, Op, rule
from graphopt.rewrite.registry import register_pass
from graphopt.rewrite.rewriter import Rewriter

__all__ = [
    "Any",
    "Either",
    "Op",
    "PassContext",
    "Rewriter",
    "apply_rules",
    "register_pass",
    "rule",
]
