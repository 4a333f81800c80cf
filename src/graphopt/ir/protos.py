"""Graphs from and to GraphDefs and FunctionDefs."""

from collections.abc import Callable, Iterable
from functools import cache

from graphopt.errors import InputError
from graphopt.ir import types
from graphopt.ir.garbage import collected_rarely
from graphopt.ir.graph import Graph
from graphopt.ir.node import ARGUMENT, CONTROL_RESULT, INTERFACE_OPS, RESULT, Node, Value
from graphopt.ir.program import Program
from graphopt.ir.traversal import topological_order
from graphopt.ir.weights import Weights
from graphopt.tfapi.lazy import Proto, meta_graph_pb2, node_def_pb2

_EXTRA_FIELDS = ("experimental_debug_info", "experimental_type")
_BODY_FIELDS = ("node_def", "ret", "control_ret")


@collected_rarely()
def read_program(meta_graph: Proto, weights: Weights) -> Program:
    graph_def = meta_graph.graph_def
    shell = _copy_without(meta_graph, "graph_def")
    shell.graph_def.CopyFrom(_copy_without(graph_def, "node", "library"))
    if graph_def.HasField("library"):
        shell.graph_def.library.CopyFrom(_copy_without(graph_def.library, "function"))
    program = Program(shell, weights)
    # Every signature comes first, since a body may call a function that is defined later.
    for function_def in graph_def.library.function:
        name = function_def.signature.name
        if _is_template(function_def):
            program.opaque_functions[name] = function_def
        else:
            function = program.functions[name] = Graph(name, program.op_def, program.edits)
            function.header = _copy_without(function_def, *_BODY_FIELDS)
    for function_def in graph_def.library.function:
        if function_def.signature.name in program.functions:
            _read_function(function_def, program.functions[function_def.signature.name])
    _add_nodes(program.main, graph_def.node)
    for node_def in graph_def.node:
        _wire(program.main[node_def.name], node_def.input, program.main.value)
    return program


@collected_rarely()
def write_program(program: Program, meta_graph: Proto | None = None) -> Proto:
    """As a MetaGraphDef: the given one, which must be empty, or a new one."""
    meta_graph = meta_graph_pb2.MetaGraphDef() if meta_graph is None else meta_graph
    meta_graph.CopyFrom(program.meta)
    graph_def = meta_graph.graph_def
    _write_nodes(program.main, graph_def.node, _graph_reference)
    for function in program.functions.values():
        _write_function(function, graph_def.library.function.add())
    if program.opaque_functions:
        graph_def.library.function.extend(program.opaque_functions.values())
    return meta_graph


def _copy_without(source: Proto, *skipped: str) -> Proto:
    kept = {f.name: value for f, value in source.ListFields() if f.name not in skipped}
    return type(source)(**kept)


def _is_template(function_def: Proto) -> bool:
    signature = function_def.signature
    return bool(signature.attr) or any(
        not arg.type for arg in (*signature.input_arg, *signature.output_arg)
    )


def _add_nodes(graph: Graph, node_defs: Iterable[Proto]) -> None:
    for node_def in node_defs:
        if node_def.name in graph:
            raise InputError(f"Two nodes are named {node_def.name}. Export the model again.")
        node = graph.add(node_def.op, node_def.name, device=node_def.device)
        node.attrs = dict(node_def.attr)
        extra = {f: getattr(node_def, f) for f in _EXTRA_FIELDS if node_def.HasField(f)}
        node.extra = node_def_pb2.NodeDef(**extra) if extra else None


def _wire(node: Node, references: Iterable[str], resolve: Callable[[str], Value]) -> None:
    graph, slot = node.graph, 0
    for reference in references:
        try:
            if reference.startswith("^"):
                graph.add_control(graph[reference[1:]], node)
            else:
                source = resolve(reference)
                if source.port < 0:
                    raise ValueError(reference)
                graph.connect(source, node, slot)
                slot += 1
        except (KeyError, ValueError):
            where = f" in function {graph.name}" if graph.name else ""
            raise InputError(
                f"Node {node.name}{where} has the dangling input {reference}: no such node or "
                "output exists. Export the model again, or restore the missing node."
            ) from None


def _read_function(function_def: Proto, graph: Graph) -> None:
    signature = function_def.signature
    _add_nodes(graph, function_def.node_def)
    arguments = {arg.name: graph.add(ARGUMENT, arg.name) for arg in signature.input_arg}
    graph.arguments = list(arguments.values())
    for arg in signature.input_arg:
        arguments[arg.name].set_attr("T", types.dtype_name(arg.type), "type")

    def resolve(reference: str) -> Value:
        name, _, output = reference.partition(":")
        if ":" not in output and name in arguments:
            return Value(arguments[name])
        node = graph[name]
        output = output if ":" in output else f"{output}:0"
        if node.op_def is None:
            node.port_names = node.port_names or []
            if output not in node.port_names:
                node.port_names.append(output)
        return Value(node, _port_names(node).index(output))

    for node_def in function_def.node_def:
        _wire(graph[node_def.name], node_def.input, resolve)
    for arg in signature.output_arg:
        result = graph.add(RESULT, f"return {arg.name}")
        _wire(result, [function_def.ret.get(arg.name, arg.name)], resolve)
        graph.results.append(result)
    for name in signature.control_output:
        end = graph.add(CONTROL_RESULT, f"finish {name}")
        _wire(end, ["^" + function_def.control_ret.get(name, name)], resolve)


def _port_names(node: Node) -> list[str]:
    op_def = node.op_def
    if node.port_names is not None or op_def is None:
        return node.port_names or []
    return [f"{arg.name}:{i}" for arg in op_def.output_arg for i in range(node.arg_count(arg))]


def _graph_reference(value: Value) -> str:
    return value.name if value.port else value.node.name


def _write_nodes(graph: Graph, node_defs: Proto, reference: Callable[[Value], str]) -> None:
    for node in topological_order(graph):
        if node.op in INTERFACE_OPS:
            continue
        node_def = node_defs.add(name=node.name, op=node.op, device=node.device)
        node_def.input.extend(map(reference, node.inputs))
        node_def.input.extend(f"^{before.name}" for before in node.control_inputs)
        for key, attr in node.attrs.items():
            node_def.attr[key].CopyFrom(attr)
        if node.extra is not None:
            node_def.MergeFrom(node.extra)
        if "_class" in node.attrs and not graph.is_function:
            _drop_stale_colocation(graph, node_def)


def _drop_stale_colocation(graph: Graph, node_def: Proto) -> None:
    """TensorFlow refuses a GraphDef that colocates a node with one that is gone."""
    groups = node_def.attr["_class"].list.s
    kept = [g for g in groups if not g.startswith(b"loc:@") or g[5:].decode() in graph]
    if kept:
        groups[:] = kept
    elif groups:
        del node_def.attr["_class"]


def _write_function(graph: Graph, function_def: Proto) -> None:
    function_def.CopyFrom(graph.header)
    signature = function_def.signature
    signature.name = graph.name
    argument_names = {
        node: arg.name for node, arg in zip(graph.arguments, signature.input_arg, strict=True)
    }
    port_names = cache(_port_names)

    def reference(value: Value) -> str:
        node = value.node
        if node in argument_names:
            return str(argument_names[node])
        return f"{node.name}:{port_names(node)[value.port]}"

    _write_nodes(graph, function_def.node_def, reference)
    for result, arg in zip(graph.results, signature.output_arg, strict=True):
        function_def.ret[arg.name] = reference(result.inputs[0])
    del signature.control_output[:]
    listed = set(graph.arguments)  # TensorFlow refuses an argument here, and a node named twice.
    for end in graph.find(CONTROL_RESULT):
        for index, node in enumerate([n for n in end.control_inputs if n not in listed]):
            listed.add(node)
            name = end.name.removeprefix("finish ") + (f"_also_{index}" if index else "")
            signature.control_output.append(name)
            function_def.control_ret[name] = node.name
