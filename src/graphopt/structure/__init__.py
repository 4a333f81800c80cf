"""A model as a plain networkx graph, and what differs between two of them."""
