"""Groups the tensor graph into kernels."""
