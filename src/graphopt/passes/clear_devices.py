"""Forgets the devices of the machine that a model was trained on."""

from graphopt.rewriting import PassContext, Place, register_pass


@register_pass("clear-devices", place=Place("open", does="remove device pins"))
def clear_devices(context: PassContext) -> None:
    """Remove device pins and colocation, so that the runtime places each op itself."""
    program = context.program
    # Tracing pins the checkpoint's ops to the host, which every machine has.
    for graph in dict.fromkeys([program.main, *context.graphs]):
        for node in graph:
            if node.device or "_class" in node.attrs or node.attr("allowed_devices"):
                context.applied(node, "clear device" if node.device else "clear colocation")
                node.device = ""
                node.drop_attrs("_class", "allowed_devices")
    for saved in program.meta.object_graph_def.nodes:
        if saved.variable.device:
            saved.variable.ClearField("device")
        if saved.resource.device:
            saved.resource.ClearField("device")
