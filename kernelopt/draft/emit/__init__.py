"""Writes kernels and their configs as a Python file. Nothing here makes a choice."""
