"""How one kernel runs: its loops, its tiles and its launch."""
