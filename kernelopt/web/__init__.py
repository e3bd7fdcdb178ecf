"""`kernelopt serve`: the history, read-only, in a browser."""
