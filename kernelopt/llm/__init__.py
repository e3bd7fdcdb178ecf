"""Prompts, the model client and its replies."""
