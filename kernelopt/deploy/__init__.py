"""Puts kernels from the history to work in the user's own process."""
