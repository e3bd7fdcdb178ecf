"""The `@pl.jit` dialect of PyPTO."""
