"""Whole networks: cutting them into regions, running those as a batch, and putting the kernels back."""
