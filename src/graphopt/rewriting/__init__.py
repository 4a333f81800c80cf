"""The rewrite engine, and what a pass of your own needs from it."""

from graphopt.rewriting.context import PassContext
from graphopt.rewriting.driver import apply_rules
from graphopt.rewriting.patterns import Any, Either, Op, rule
from graphopt.rewriting.place import Place, Stake, Try
from graphopt.rewriting.registry import register_pass
from graphopt.rewriting.rewriter import Rewriter

__all__ = [
    "Any",
    "Either",
    "Op",
    "PassContext",
    "Place",
    "Rewriter",
    "Stake",
    "Try",
    "apply_rules",
    "register_pass",
    "rule",
]
