"""CANN's PyPTO."""
