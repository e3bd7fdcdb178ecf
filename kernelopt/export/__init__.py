"""A run's output folder: the kernel, its test and its report."""
