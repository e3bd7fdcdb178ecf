"""From a model's reply to a candidate's source."""

import re

from kernelopt.errors import Fault

_PATCH = re.compile(r"^<{5,9} ?SEARCH[ \t]*\n(.*?)^={5,9}[ \t]*\n(.*?)^>{5,9} ?REPLACE", re.M | re.S)
_FENCE = re.compile(r"^```[\w]*[ \t]*\n(.*?)^```", re.M | re.S)


def without_thinking(reply: str) -> str:
    return reply.replace("\r\n", "\n").rpartition("</think>")[2]


def summary_of(reply: str) -> str:
    text = without_thinking(reply)
    found = re.search(r"^\W*Change\b[\s*:]*(.+)", text, re.M | re.I)
    prose = (line for line in _FENCE.sub("", _PATCH.sub("", text)).splitlines() if line.strip())
    return (found[1] if found else next(prose, "no summary")).strip()[:200]


def source_of(reply: str, parent: str) -> str:
    """The parent with the reply's patches applied, or the whole file that the reply holds."""
    text = without_thinking(reply)
    patches = _PATCH.findall(text)
    if len(patches) != len(re.findall(r"^<{5,9} ?SEARCH", text, re.M)):
        raise Fault("a SEARCH block lacks its ======= or its >>>>>>> REPLACE line")
    files = [
        block for block in _FENCE.findall(text) if "class ModelNew" in block and not _PATCH.search(block)
    ]
    if patches and parent:
        for number, (old, new) in enumerate(patches, 1):
            parent = _patched(parent, old, new, number)
        return parent
    if files:
        return str(files[-1])
    if patches:
        raise Fault("the reply is a patch, but there is no kernel to apply it to. Send a whole file")
    raise Fault("the reply holds neither a SEARCH/REPLACE block nor a code block with class ModelNew")


def _patched(source: str, old: str, new: str, number: int) -> str:
    lines, wanted = source.splitlines(), [line.rstrip() for line in old.splitlines()]
    bare = [line.rstrip() for line in lines]
    starts = [at for at in range(len(lines)) if wanted and bare[at : at + len(wanted)] == wanted]
    if len(starts) != 1:
        problem = f"matches {len(starts)} places in" if starts else "does not match whole lines of"
        raise Fault(f"SEARCH block {number} {problem} the kernel, so nothing was applied:\n{old[:600]}")
    lines[starts[0] : starts[0] + len(wanted)] = new.splitlines()
    return "\n".join(lines) + "\n"
