"""What the history keeps of each case, for the exported test and for `kernelopt.load`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from kernelopt.gate.gate import Gate
from kernelopt.records.domain import Domain, Operand, Overload, Plain, literal
from kernelopt.records.forward import forward_in
from kernelopt.records.operator import Case, Layout, Precision, Sample, shrunk
from kernelopt.records.stored import StoredRun
from kernelopt.records.verdict import Verdict


def layouts_of(gate: Gate) -> list[Layout]:
    measured = gate.backend.evidence == "measured"
    reduced = [sample for sample in gate.samples if sample.name != "real" or not measured]
    return [
        _layout(case, [sample for sample in reduced if sample.case == index], gate.rules.precision)
        for index, case in enumerate(gate.operator.cases)
    ]


def _layout(case: Case, samples: list[Sample], precision: Precision) -> Layout:
    # The test cuts its inputs out of the real ones.
    real = [size for kind in case.inputs for size in kind.shape]
    fitting = [sample for sample in samples if all(map(int.__le__, sum(sample.shapes, ()), real))]
    # A kernel may insist on the real inner sizes.
    example, inner = case.overload.example, case.overload.inner
    fitting.sort(key=lambda sample: any(sample.sizes[name] != example[name] for name in inner))
    small = fitting[0] if fitting else None
    numbers = map(int, re.findall(r"\d+", case.constructor))
    sizes = {(size, shrunk(size, small.shrink)) for size in numbers} if small else set()
    products = {call.op for call in case.calls if call.matrix_flops}
    tf32 = bool(products) if precision == "tf32" else precision == "default" and "convolution" in products
    weights = tuple(map(str, case.weights))
    return Layout(case.arguments, weights, tf32, small.shapes if small else (), tuple(sorted(sizes)))


def domain_of_cases(run: StoredRun, verdict: Verdict) -> Domain:
    """For a round that was stored with no domain: the arguments of its cases, and no others."""
    source = run.operator_source
    names, overloads = _forward_parameters(source), []
    for case, layout in enumerate(run.layouts):
        given = json.loads(layout.arguments)
        arguments = dict(zip(names, given, strict=False)) | {"more": given[len(names) :]}
        parts = [part for name, value in arguments.items() for part in _parts(value, name)]
        left_out = [Plain(name, "...") for name in names[len(given) :]]
        overloads.append(
            Overload(
                tensors=tuple(part for part in parts if isinstance(part, Operand)),
                lengths=dict(part for part in parts if isinstance(part, tuple)),
                plain=(*(part for part in parts if isinstance(part, Plain)), *left_out),
                case=case,
            )
        )
    training = not run.settings.get("eval")
    dropout = training and any(note.startswith("Dropout") for note in verdict.notes)
    has_modes = dropout or re.search(r"training|BatchNorm|batch_norm", source)
    return Domain(
        overloads=tuple(overloads),
        parameters=", ".join([*(f"{name}=..." for name in names), "*more"]),
        constructor="*args, **kwargs",
        modes={"": training and not dropout} if has_modes else {},
        dropout=dropout,
        contiguous=bool(run.settings.get("fixed_shapes")),
    )


def _forward_parameters(source: str) -> list[str]:
    forward = forward_in(source)
    return [parameter.arg for parameter in forward.args.args[1:]] if forward else []


def _parts(outline: Any, path: str) -> Iterator[Operand | Plain | tuple[str, int]]:
    match outline:
        case {"dtype": dtype, "shape": shape}:
            yield Operand(path, dtype, tuple(map(str, shape)))
        case {"dtype": dtype}:
            yield Plain(path, f"torch.{dtype}")
        case {"items": items} | [*items]:
            yield path, len(items)
            for key, item in items.items() if isinstance(items, dict) else enumerate(items):
                yield from _parts(item, f"{path}[{key!r}]")
        case _:
            yield Plain(path, literal(outline))
