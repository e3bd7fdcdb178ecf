"""Puts kernels to work in a model. Each package gets a copy, so it imports only torch and its own files."""
