"""Triton, and Triton-Ascend."""
