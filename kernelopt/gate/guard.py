"""The mark between a kernel's own source and the wrapper that it is exported with."""

import re

from kernelopt.records.operator import digest

_MARK = "\n\n# kernelopt wrote the rest of this file ({}). It lets only these calls through:\n"
_MARKED = re.compile(re.escape(_MARK).replace(r"\{\}", r"(\w+)"))


def guarded(source: str, wrapper: str) -> str:
    return source.rstrip("\n") + "\n" + _MARK.format(digest(wrapper)) + wrapper


def unguarded(source: str) -> str:
    """Without the wrapper, so that an exported kernel can be judged again. One that was edited stays."""
    for mark in _MARKED.finditer(source):
        if digest(source[mark.end() :].rstrip() + "\n") == mark[1]:
            return source[: mark.start()]
    return source
