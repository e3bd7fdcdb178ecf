"""The two forms of a program: a graph of tensors, and kernels of terms."""
