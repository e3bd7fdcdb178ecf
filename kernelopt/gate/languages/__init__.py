"""The kernel languages, a module each."""

from importlib import import_module

from kernelopt.gate.languages.language import Language


def find_language(name: str) -> Language:
    """`name` is that of `Rules.language`."""
    language: Language = import_module(f"{__name__}.{name.replace('-', '_')}").LANGUAGE
    return language
