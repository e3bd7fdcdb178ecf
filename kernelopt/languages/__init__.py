"""The kernel languages, a folder each. Its `worker` part needs none of our dependencies."""
