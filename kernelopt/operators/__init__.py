"""Operator files, as the orchestrator sees them."""
