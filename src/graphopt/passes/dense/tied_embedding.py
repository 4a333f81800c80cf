"""Stops TensorFlow from copying an embedding table that is also a layer's weights.

The first ResourceGather puts its variable into copy-on-read mode for good. From then on, each
ReadVariableOp copies the whole table: in a language model, once for every token.
"""

from graphopt.analysis import op_kinds
from graphopt.ir import Node, Value
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.place import Place, Try

_PLACE = Place(
    "merge",
    [Try(0.5, usual=True)],
    op_kinds.PRODUCTS,
    serves="any",
    does="stop copying the embedding",
)


@register_pass("tied-embedding", place=_PLACE)
def tied_embedding(context: PassContext) -> None:
    """Look rows up in a plain read of a table that is also read whole, which spares a copy."""
    graphs = context.unconfined_graphs  # A lookup in either arm of a branch would slow both.
    if not any(graph.find("ResourceGather") for graph in graphs):
        return
    served = context.served_nodes
    read_whole = {
        context.weights.key(read.output())
        for graph in graphs
        for read in graph.find("ReadVariableOp")
        if context.calls_of(graph) and (graph.is_function or read in served)
        if graph.data_edges(read)
    }

    @rule(Op("ResourceGather", Any("table"), Any("ids"), name="node"), checked=False, stateful=True)
    def gather_from_read(rw: Rewriter, node: Node, table: Value, ids: Value) -> Value | None:
        key = rw.fact(table).variable
        if key is None or key not in read_whole:
            return None
        rw.require(not context.weights.is_written(key), "the model may write the table")
        rw.require(node.attr("batch_dims") == 0, "the lookup has batch axes")
        whole = rw.op("ReadVariableOp", table, dtype=node.attr("dtype"))
        return rw.op("GatherV2", whole, ids, 0)

    apply_rules(context, [gather_from_read], graphs)
