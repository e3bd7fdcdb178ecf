"""A small compiler from an operator's graph to readable Triton. Start at `pipeline.py`."""
