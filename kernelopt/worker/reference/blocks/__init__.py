"""Cuts a `forward` that has no graph into basic blocks that each have one, and the Python between them."""
