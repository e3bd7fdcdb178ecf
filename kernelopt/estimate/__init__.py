"""The Ascend time model."""
