"""Rewrites of the tensor graph. They see the target through its policy."""
