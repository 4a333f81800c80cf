"""What the name and the type of one of TensorFlow's kernels say about the stored graph."""

import re
from collections.abc import Iterator

from graphopt.analysis.calls import without_calls

# TensorFlow puts this in front of the names of the nodes of a loop or a branch that it lowers.
_LOWERED = re.compile(r"/(?:body|cond|then|else|branch\d+)/_\d+/")
# And this is how it names the Switches, Merges and Identities that it adds for them, and for calls.
_WIRING = re.compile(r"(?:Func/)*(.+)/_\d+")
_GRADIENT = re.compile(r"(?:.*/)?gradients/(.+)_grad/(.+)")
# Grappler's ways to name a node after the one that it replaces.
_REWRITTEN = re.compile(r"(.*?)(?<![^/])ArithmeticOptimizer/(.+)")
_DERIVED = re.compile(
    r"(?:ConstantFolding|VariancePlusEpsilon|Inv|Scaled|Mul2?|Offset|Add)/(?P<prefixed>.+)"
    r"|(?P<suffixed>.+)(?:/unary_ops_composition|/merged_input|-\d[\d-]*-\w+-LayoutOptimizer)"
)
_DECORATIONS = re.compile(r"^_(?:Mkl)?(?:Native)?|PadWith|Fused|WithBias|Ex$|V\d$")
_FUSED = re.compile(r"^_.*(Fused|With|Swish|LayerNorm|Composition)")


def plain(name: str) -> str:
    """Without the calls, loops and branches that TensorFlow has dissolved."""
    if gradient := _GRADIENT.fullmatch(name):
        return f"{plain(gradient[1]).rstrip('/')}/gradient/{gradient[2]}"
    outer, *inner = _LOWERED.split(name)
    scope = without_calls(outer)
    for part in inner:
        scope = inside(f"{scope}/", without_calls(part))
    return scope


def inside(prefix: str, name: str) -> str:
    """The nodes of a loop's body usually repeat the loop's name."""
    return name if name.startswith(prefix) else prefix + name


def wired_scopes(name: str) -> list[str]:
    """Those that a kernel may only hand values on for, the innermost first. Others have none."""
    wiring = _WIRING.fullmatch(name)
    return scopes_around(plain(wiring[1])) if wiring else []


def scopes_around(name: str) -> list[str]:
    """Each ends in a slash, but for the top level, which is last."""
    return [*reversed([name[: slash.end()] for slash in re.finditer("/", name)]), ""]


def origins(name: str) -> Iterator[str]:
    """The names that the node may have had before Grappler, the likeliest first."""
    yield name
    if rewritten := _REWRITTEN.fullmatch(name):
        words = rewritten[2].replace("ArithmeticOptimizer/", "").split("_")
        yield from (rewritten[1] + "_".join(words[start:]) for start in range(1, len(words)))
    elif derived := _DERIVED.fullmatch(name):
        words = (derived["prefixed"] or derived["suffixed"]).split("_")
        for end in range(len(words), 0, -1):
            yield from origins("_".join(words[:end]))


def kind_of(op: str) -> str:
    """The same for an op and for each kernel that is built round it."""
    return _DECORATIONS.sub("", op)


def is_fused(op: str) -> bool:
    return _FUSED.match(op) is not None
