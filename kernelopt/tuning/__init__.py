"""Optuna over the values that a candidate declares."""
