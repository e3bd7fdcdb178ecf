"""Frozen records that pass between the parts. Standard library only: workers import them too."""
