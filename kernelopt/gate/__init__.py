"""The stages that turn a candidate into a verdict."""
