"""Repairs to Triton's interpreter, for Triton-Ascend 3.2 and upstream Triton."""
