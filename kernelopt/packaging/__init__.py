"""`kernelopt package`: kernels from the history as one project that pip installs."""
