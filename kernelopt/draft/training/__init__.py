"""From one graph of a forward and its backward to those that are compiled, and the Python between them."""
