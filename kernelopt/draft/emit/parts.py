"""Writes a kernel that is made of parts: each range of its programs calls one of them."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernelopt.draft.emit.kernel import Parameter, header
from kernelopt.draft.text import Names, indent, wrapped


@dataclass(frozen=True)
class Part:
    name: str
    arguments: dict[Parameter, str]
    """With the host's code for each."""
    programs: str


def write_parts(name: str, parts: Sequence[Part], ends: Sequence[str]) -> tuple[str, dict[Parameter, str]]:
    """The kernel's source and its arguments. `ends` has the number of programs up to each part's last."""
    names = Names({"tile", *(part.name for part in parts)})
    shared: dict[tuple[str, str], Parameter] = {}

    def passed(parameter: Parameter, code: str) -> str:
        if (key := (parameter.kind, code)) not in shared:
            shared[key] = Parameter(names.fresh(parameter.name), parameter.kind)
        return shared[key].name

    calls = [[passed(*argument) for argument in part.arguments.items()] for part in parts]
    limits = [passed(Parameter(f"end_{at}", "count"), end) for at, end in enumerate(ends[:-1], 1)]
    body = ['"""Its parts do not wait for each other, so they share a launch."""', "tile = tl.program_id(0)"]
    for at, (part, call) in enumerate(zip(parts, calls, strict=True)):
        test = "else:" if part is parts[-1] else f"{'elif' if at else 'if'} tile < {limits[at]}:"
        number = f"tile - {limits[at - 1]}" if at else "tile"
        body += [test, *indent(wrapped(f"{part.name}(", [number, *call], ")", depth=2))]
    arguments = {parameter: code for (_, code), parameter in shared.items()}
    arguments = dict(sorted(arguments.items(), key=lambda item: item[0].kind == "block"))
    return "\n".join([*header(name, list(arguments)), *indent(body)]), arguments
