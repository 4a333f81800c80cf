"""Who calls which function, and how often."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TypeVar

from graphopt.analysis import op_kinds
from graphopt.errors import InputError
from graphopt.ir import CONTROL_RESULT, Graph, Node, Program, Signature, Value
from graphopt.ir.custom_gradients import captured_values, paired_gradients, registered_gradients
from graphopt.ir.interface import marks
from graphopt.ir.node import INTERFACE_OPS
from graphopt.ir.traversal import ancestors, behind_identities, post_order, reachable
from graphopt.limits import MAX_NESTING
from graphopt.tfapi.registries import registered_op

T = TypeVar("T")

MUST_COMPILE = "_XlaMustCompile"
COMPILE_MARKS = (MUST_COMPILE, "_noinline")
"""What `jit_compile=True` puts on a function."""
SKIPS_GRAPPLER = "_tf_data_function"
"""The one mark for which a Session's Grappler leaves a function's body as it is."""
_CALL_NAME = re.compile(r"(?<![^/])(?:Stateful)?PartitionedCall(?:_\d+)?(?:/|$)")
_FORWARDING = INTERFACE_OPS | op_kinds.CALLS | {"Identity", "NoOp"}
_SELECTED_BY_ATTRIBUTE = ("api_implements", "_implements", "forward_function_name")


def without_calls(name: str) -> str:
    """The names of call nodes say nothing, and come and go with inlining."""
    return _CALL_NAME.sub("", name)


def callee(program: Program, node: Node) -> Graph | None:
    """The function that a plain call runs; None for any other node."""
    return program.functions.get(node.attr("f") if node.op in op_kinds.CALLS else node.op)


def runs_function(node: Node) -> bool:
    """Whether the node is a call, a branch or a loop. A call's op may be its function's name."""
    return node.op in op_kinds.FUNCTIONAL or (
        node.op not in INTERFACE_OPS and registered_op(node.op) is None
    )


def bodies(program: Program, node: Node) -> list[Graph]:
    """The functions of a call, a branch or a loop (condition, then body), if all are known."""
    if node.op in op_kinds.LOOPS:
        names = [node.attr("cond"), node.attr("body")]
    elif node.op in op_kinds.BRANCHES:
        names = node.attr("branches") or [node.attr("then_branch"), node.attr("else_branch")]
    else:
        names = [node.attr("f") if node.op in op_kinds.CALLS else node.op]
    found = [program.functions[name] for name in names if name in program.functions]
    if len(found) != len(names):
        return []
    count = len(operands(node))
    return found if all(len(function.arguments) == count for function in found) else []


def operands(node: Node) -> list[Value]:
    """The inputs that become the arguments of the node's bodies."""
    return node.inputs[1:] if node.op in op_kinds.BRANCHES else node.inputs


def taken(branch: Node, selector: int, options: Sequence[T]) -> T:
    """Of one option for each of an If's or a Case's bodies, the one that the selector picks."""
    index = int(not selector) if branch.op.endswith("If") else int(selector)
    return options[index if 0 <= index < len(options) else -1]


def invariants(body: Graph) -> list[int]:
    """The variables that a loop's body hands on as they came."""
    returned = (behind_identities(result.inputs[0]).node for result in body.results)
    return [i for i, node in enumerate(returned) if [node] == body.arguments[i : i + 1]]


def live_nodes(function: Graph) -> dict[Node, None]:
    """The nodes that a call runs."""
    return ancestors([*function.results, *function.find(CONTROL_RESULT)])


def only_forwards(graph: Graph) -> bool:
    """Whether all that the graph does is make one call."""
    return len(graph.find(*op_kinds.CALLS)) == 1 and _FORWARDING.issuperset(graph.op_types)


def call_sites(program: Program, graph: Graph) -> list[Node]:
    """The nodes of `graph` that may name a function."""
    return graph.find(*(op for op in graph.op_types if _may_name_function(program, op)))


def _may_name_function(program: Program, op: str) -> bool:
    if op in program.functions or op in program.opaque_functions:
        return True
    op_def = program.op_def(op)
    return not op.startswith("_") if op_def is None else any("func" in a.type for a in op_def.attr)


def header_flag(function: Graph, name: str) -> bool:
    header = function.header
    return header is not None and name in header.attr and bool(header.attr[name].b)


def must_compile(program: Program, node: Node) -> bool:
    """Whether the call, or the function that it calls, asks for XLA."""
    function = callee(program, node)
    return bool(node.attr(MUST_COMPILE)) or bool(function and header_flag(function, MUST_COMPILE))


def is_selected_by_attribute(function: Graph) -> bool:
    """Whether TensorFlow or a converter looks the function up by what it says it implements."""
    return any(name in _SELECTED_BY_ATTRIBUTE for name in marks(function))


def has_custom_gradient(node: Node) -> bool:
    # Calls carry the attribute too, but name a gradient that TensorFlow derives from the body.
    name = node.attr("_gradient_op_type") if "_gradient_op_type" in node.attrs else None
    return name is not None and not name.startswith("PartitionedCall")


class CallGraph:
    """A snapshot. Make a new one after adding or removing calls."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.callers: dict[Graph, list[Node]] = {graph: [] for graph in program.graphs}
        self.callees: dict[Graph, list[Graph]] = {graph: [] for graph in program.graphs}
        for graph in program.graphs:
            for node in call_sites(program, graph):
                for function in self.referenced(node):
                    self.callers[function].append(node)
                    self.callees[graph].append(function)

    def referenced(self, node: Node) -> list[Graph]:
        functions = self.program.functions
        return [functions[n] for n in self.program.referenced_functions(node) if n in functions]

    @cached_property
    def bottom_up(self) -> list[Graph]:
        """Every graph, after the functions that it calls."""
        return post_order(self.program.graphs, self.callees.__getitem__)

    @cached_property
    def recursive(self) -> set[Graph]:
        """The functions that call themselves, directly or not."""
        position = {graph: index for index, graph in enumerate(self.bottom_up)}
        if all(position[c] < position[g] for g, called in self.callees.items() for c in called):
            return set()
        return {g for g, called in self.callees.items() if g in self.below(called)}

    @cached_property
    def exposed(self) -> set[Graph]:
        """The functions that something other than a node of this program may call or look into."""
        return self.called_from_outside | {v.node.graph for v in captured_values(self.program)}

    @cached_property
    def called_from_outside(self) -> set[Graph]:
        program = self.program
        names = {*program.meta.object_graph_def.concrete_functions, *self.gradient_names}
        for function in program.functions.values():
            if function.header is not None and is_selected_by_attribute(function):
                names.add(function.name)
                partner = function.header.attr.get("backward_function_name")
                names.add(partner.s.decode() if partner is not None else "")
        for template in program.opaque_functions.values():
            names.update(node.op for node in template.node_def)
            names.update(a.func.name for node in template.node_def for a in node.attr.values())
        return {program.functions[name] for name in names if name in program.functions}

    @cached_property
    def gradient_names(self) -> set[str]:
        """Of the functions that are a gradient, or have one of their own."""
        paired, registered = paired_gradients(self.program), registered_gradients(self.program)
        return {*paired, *paired.values(), *(function.name for function in registered.values())}

    @cached_property
    def crossings(self) -> dict[tuple[Node, int], list[Value]]:
        """For each input slot of a call, a branch, a loop or a result: what it becomes."""
        found: dict[tuple[Node, int], list[Value]] = defaultdict(list)
        for site in {n: None for sites in self.callers.values() for n in sites if n in n.graph}:
            functions, is_loop = bodies(self.program, site), site.op in op_kinds.LOOPS
            for function in functions:
                for slot, argument in enumerate(function.arguments, site.op in op_kinds.BRANCHES):
                    found[site, slot].append(argument.output())
            for function in functions[is_loop:] or self.referenced(site):
                for result, output in zip(function.results, site.outputs, strict=False):
                    if is_loop:  # It may take another step, or none at all.
                        found[result, 0] += found[site, output.port]
                        found[site, output.port].append(output)
                    found[result, 0].append(output)
        return dict(found)

    def below(self, graphs: Iterable[Graph]) -> dict[Graph, None]:
        """The graphs and every function that they lead to."""
        return reachable(graphs, self.callees.__getitem__)

    def functions_of(self, nodes: Iterable[Node]) -> dict[Graph, None]:
        """Every function that running `nodes` may run."""
        return self.below(function for node in nodes for function in self.referenced(node))

    def signature_nodes(self, signature: Signature) -> dict[Node, None]:
        """The nodes of the main graph that a call of the signature runs."""
        outputs = self.program.main_nodes(*(ref.tensor for ref in signature.outputs.values()))
        return ancestors(outputs, stop_at={ref.node_name for ref in signature.inputs.values()})

    def counts(self, signature: Signature) -> Counter[Graph]:
        """How many places run each graph in one call of the signature. A loop is one place."""
        main = self.program.main
        live = self.signature_nodes(signature)
        counts = Counter({main: 1})
        for graph in reversed(self.bottom_up):
            for node in self.callers[graph]:
                if node.graph is not main or node in live:
                    counts[graph] += counts[node.graph]
        return counts


def check_nesting(program: Program) -> None:
    calls = CallGraph(program)
    depth: Counter[Graph] = Counter()
    for graph in calls.bottom_up:
        depth[graph] = max((depth[inner] + 1 for inner in calls.callees[graph]), default=0)
        if depth[graph] > MAX_NESTING:
            raise InputError(
                f"Calls, branches and loops nest more than {MAX_NESTING} levels deep in "
                f"{graph.name or 'the main graph'}. Export the model with fewer nested functions."
            )
