"""Tools that let a coding agent be the model."""
