"""Runs kernels of CANN's PyPTO. Much of what that takes is private to its version 0.2.0."""
