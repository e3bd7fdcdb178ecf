"""Cuts a network into regions, and writes each as an operator file."""
