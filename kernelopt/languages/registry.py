"""Finds a language by its name."""

from importlib import import_module

from kernelopt.languages.protocol import Language


def find_language(name: str) -> Language:
    """`name` is that of `Rules.language`."""
    language: Language = import_module(f"{__package__}.{name.replace('-', '_')}.language").LANGUAGE
    return language
