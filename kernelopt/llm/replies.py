"""Reads a model's reply: its reflection, and the candidate that it describes."""

import re
import textwrap
from dataclasses import dataclass

from kernelopt.errors import CandidateError
from kernelopt.operators.files import syntax_error

_FIELDS = ("review", "cause", "hypothesis", "change", "reason", "lesson")
LONGEST_SUMMARY = 200
_LONGEST_FIELD, _LONGEST_QUESTION, _LONGEST_QUOTE = 700, 200, 600
_MOST_LESSONS = 5
_PATCH = re.compile(r"^<{5,9} ?SEARCH[ \t]*\n(.*?)^={5,9}[ \t]*\n(.*?)^>{5,9} ?REPLACE", re.M | re.S)
_FENCE = re.compile(r"^( {0,8})(`{3,})[^`\n]*\n(.*?)^ {0,8}\2", re.M | re.S)
_CODE_BEGINS = re.compile(r"^(?:import \w+|from [\w.]+ import )", re.M)
# As plain text, in bold, in a list or as a heading.
_LABEL = re.compile(rf"^[ \t#*_>\d.-]*({'|'.join(_FIELDS)})[*_ ]*(?:[:\uff1a][*_]*|$)", re.M | re.I)


def reflection_of(reply: str) -> dict[str, str]:
    """Whichever of its fields it gives."""
    pieces = _LABEL.split(_prose(reply))
    reflection: dict[str, str] = {}
    for label, text in zip(pieces[1::2], pieces[2::2], strict=True):
        if paragraph := " ".join(text.strip().partition("\n\n")[0].split()):
            reflection.setdefault(label.lower(), paragraph[:_LONGEST_FIELD])
    return reflection


def summary_of(reply: str) -> str:
    first = next((line.strip() for line in _prose(reply).splitlines() if line.strip()), "no summary")
    text = reflection_of(reply).get("change", first)
    return text if len(text) <= LONGEST_SUMMARY else f"{text[: LONGEST_SUMMARY - 3]}..."


@dataclass(frozen=True)
class Question:
    kind: str
    """`search`, `api`, `ir` or `compile`."""
    text: str


def question_of(reply: str) -> Question | None:
    """None if it offers a kernel. Only a first line can ask to compile, since that comes with code."""
    text = _answer(reply)
    if re.match(r"[\s*`]*Compile[*`]*[:.]?[*` \t]*\n", text, re.I):
        return Question("compile", "")
    match = re.search(r"^[ \t*`]*(Search|API|IR)[*]*:[*]* *(.+)", text, re.M | re.I)
    if not match or has_code(reply) or "change" in reflection_of(reply):
        return None
    return Question(match[1].lower(), match[2].strip("`*\"' ")[:_LONGEST_QUESTION])


def has_code(reply: str) -> bool:
    return bool(re.search(r"ModelNew\(|<{5}", _answer(reply)))


def lessons_of(reply: str) -> list[str]:
    items = re.findall(r"^(?:[-*]|\d+\.) +(.+(?:\n +\S.*)*)", _prose(reply), re.M)
    return [" ".join(item.split())[:_LONGEST_FIELD] for item in items[:_MOST_LESSONS]]


def source_of(reply: str, parent: str) -> str:
    """The parent with the reply's patches applied, or the whole file that the reply holds."""
    text = _answer(reply)
    if not text.strip():
        raise CandidateError(
            "the reply was cut off while it was thinking" if "<think>" in reply else "the reply is empty"
        )
    patches = _PATCH.findall(text)
    if len(patches) != len(re.findall(r"^<{5,9} ?SEARCH", text, re.M)):
        raise CandidateError(
            "a SEARCH block lacks its ======= or its >>>>>>> REPLACE line, or the reply was cut off"
        )
    if re.search(r"^ {0,8}```.*\n\s*\S", _FENCE.sub("", _PATCH.sub("", text)), re.M):
        raise CandidateError("the reply was cut off: its last code block does not end")
    whole = _whole_file(_PATCH.sub("", text))
    if patches and parent:
        for number, (old, new) in enumerate(patches, 1):
            parent = _patched(parent, old, new, number)
        return parent
    if whole:
        return whole
    if patches:
        raise CandidateError("the reply is a patch, but there is no kernel to apply it to. Send a whole file")
    raise CandidateError(
        "the reply holds neither a SEARCH/REPLACE block nor a code block with class ModelNew"
    )


def _answer(reply: str) -> str:
    text = re.sub(r"\r\n?", "\n", reply).replace("\0", "").rpartition("</think>")[2]
    return "" if text.lstrip().startswith("<think>") else text


def _prose(reply: str) -> str:
    text = _FENCE.sub("\n", _PATCH.sub("\n", _answer(reply)))
    return _CODE_BEGINS.split(text.partition("```")[0])[0]


def _whole_file(text: str) -> str:
    blocks = [textwrap.dedent(block) for _, _, block in _FENCE.findall(text)]
    # Copying from a chat window can drop the fence.
    if not blocks and (start := _CODE_BEGINS.search(text)) and not syntax_error(text[start.start() :]):
        blocks = [text[start.start() :]]
    return next((block for block in reversed(blocks) if "class ModelNew" in block), "")


def _patched(source: str, old: str, new: str, number: int) -> str:
    lines, wanted = source.splitlines(), [line.rstrip() for line in old.splitlines()]
    bare = [line.rstrip() for line in lines]
    starts = [start for start in range(len(lines)) if wanted and bare[start : start + len(wanted)] == wanted]
    if len(starts) != 1:
        problem = f"matches {len(starts)} places in" if starts else "does not match whole lines of"
        raise CandidateError(
            f"SEARCH block {number} {problem} the kernel, so nothing was applied:\n{old[:_LONGEST_QUOTE]}"
        )
    lines[starts[0] : starts[0] + len(wanted)] = new.splitlines()
    return "\n".join(lines) + "\n"
