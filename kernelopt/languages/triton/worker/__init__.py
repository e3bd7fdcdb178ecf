"""Triton with no device: its compiler, its interpreter and native code."""
