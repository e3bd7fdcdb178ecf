"""Answers what a model may ask before it offers a kernel."""

import re
from dataclasses import dataclass, field

from kernelopt.errors import CandidateError
from kernelopt.gate.gate import Gate
from kernelopt.history.recall import Recall
from kernelopt.languages.registry import find_language
from kernelopt.launch.protocol import WorkerLost
from kernelopt.llm.replies import Question
from kernelopt.records.exchange import Precedent
from kernelopt.records.execution import CANDIDATE_FILE, Launch
from kernelopt.records.workers import MANUAL

_MOST_IR_LINES, _LONGEST_IR_LINE = 80, 240
_SOURCE_LINE = re.compile(rf'{re.escape(CANDIDATE_FILE)}":(\d+)')
# Scalar arithmetic, addresses and flags, which go first if there is too much.
_BOOKKEEPING = re.compile(
    r"\b(arith|affine|memref|annotation)\.(?!.*tensor<)|_flag\b|pointer_cast|tt\.(splat|broadcast|expand_dims)"
)
_ALIAS = re.compile(r"#loc\d*")


@dataclass(frozen=True)
class Answer:
    text: str = ""
    """An error, IR, or an entry of the API."""
    launches: list[Launch] = field(default_factory=list)
    precedents: list[Precedent] = field(default_factory=list)


def answer(question: Question, source: str, gate: Gate, recall: Recall | None) -> Answer:
    """`source` is the kernel that the question is about, if there is one."""
    if question.kind == "search":
        return Answer(precedents=recall.search(question.text) if recall else [])
    try:
        if question.kind == "api":
            with gate.backend.launcher.worker(MANUAL, gate.backend.timeout) as manual:
                return Answer(manual.entry(find_language(gate.rules.language).api_folders(), question.text))
        if not source:
            return Answer("There is no kernel yet.")
        launches = list(
            {each.kernel: each for build in gate.preview(source) for each in build.launches}.values()
        )
    except (CandidateError, WorkerLost) as error:
        return Answer(str(error))
    if question.kind == "compile":
        return Answer(launches=launches)
    if not any(launch.ir for launch in launches):
        return Answer("The compiler gives no IR here.")
    lines = _lines_meant(question.text, source)
    shown = [line for launch in launches for line in ir_of_lines(launch.ir, lines)]
    if len(shown) > _MOST_IR_LINES:
        shown = [line for line in shown if not _BOOKKEEPING.search(line)]
    more = [f"... and {len(shown) - _MOST_IR_LINES} more lines"] * (len(shown) > _MOST_IR_LINES)
    return Answer(
        "\n".join([*shown[:_MOST_IR_LINES], *more]) or "No IR comes from such a line of the kernel."
    )


def _lines_meant(text: str, source: str) -> set[int]:
    """A model cannot count lines, so it quotes one. A loop or a `def` stands for its body too."""
    lines, meant = source.splitlines(), set[int]()
    for start in (at for at, line in enumerate(lines) if text.strip() in line):
        depth, end = _indent(lines[start]), start + 1
        # A bracket that closes a long header stands at the header's own depth.
        while end < len(lines) and (_indent(lines[end]) > depth or lines[end].strip()[:1] in ("", ")")):
            end += 1
        meant.update(range(start + 1, end + 1))
    return meant


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def ir_of_lines(ir: str, wanted: set[int]) -> list[str]:
    """Without their locations, which MLIR may give through aliases."""
    aliases: dict[str, set[int]] = {}

    def origins(text: str) -> set[int]:
        return set(map(int, _SOURCE_LINE.findall(text))).union(
            *(aliases.get(each, ()) for each in _ALIAS.findall(text))
        )

    operations = []
    for line in ir.splitlines():
        if alias := _ALIAS.match(line):
            aliases[alias[0]] = origins(line[alias.end() :])
        else:
            operations.append(line)
    return [
        line.partition(" loc(")[0].strip()[:_LONGEST_IR_LINE] for line in operations if origins(line) & wanted
    ]
