"""One run, from its start or from the history to its result."""
