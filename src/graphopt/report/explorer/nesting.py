"""The nested groups that Model Explorer draws the nodes in."""

from collections import Counter
from collections.abc import Mapping
from typing import TypeAlias

from graphopt.report.explorer.quoting import as_group

Group: TypeAlias = tuple[str, ...]

# Model Explorer splits a larger group itself, but by a recursion that a long chain overflows.
_MAX_CHILDREN = 200
_MAX_DEPTH = 24


def nested(layers: Mapping[str, str]) -> dict[str, Group]:
    """The group of each node, given its layer. A crowded group is cut into parts, in order.

    A node that is alone in its layer has no group for it, since Model Explorer would drop that.
    """
    groups = {name: _group_of(layer) for name, layer in layers.items()}
    sizes = Counter(path for group in groups.values() for path in paths_to(group))
    for name, group in groups.items():
        groups[name] = next((path for path in reversed(paths_to(group)) if sizes[path] > 1), ())
    pending = [(0, list(groups))]
    while pending:
        depth, names = pending.pop()
        # A child is an inner group, or the name of a node.
        children: dict[Group | str, list[str]] = {}
        for name in names:
            children.setdefault(groups[name][depth : depth + 1] or name, []).append(name)
        if len(children) <= _MAX_CHILDREN:
            pending += [(depth + 1, m) for key, m in children.items() if isinstance(key, tuple)]
            continue
        count = min(-(-len(children) // _MAX_CHILDREN), _MAX_CHILDREN)
        for index, members in enumerate(children.values()):
            part = f"part {index * count // len(children) + 1} of {count}"
            for name in members:
                groups[name] = (*groups[name][:depth], part, *groups[name][depth:])
        pending.append((depth, names))
    return groups


def paths_to(group: Group) -> list[Group]:
    """From the whole graph down to the group itself."""
    return [group[:depth] for depth in range(len(group) + 1)]


def _group_of(layer: str) -> Group:
    return tuple(as_group(part) for part in layer.split("/") if part)[:_MAX_DEPTH]
