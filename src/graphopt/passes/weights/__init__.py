"""Where a weight is kept: in the checkpoint, in the graph, or nowhere."""
