"""Chooses how one kernel runs: its loops and its tiles."""
