"""What the history keeps of each case, for the exported test and for `kernelopt.load`."""

import re

from kernelopt.gate.gate import Gate
from kernelopt.records.operator import Case, Layout, Precision, Sample, shrunk


def layouts_of(gate: Gate) -> list[Layout]:
    reduced = [each for each in gate.samples if each.name != "real" or gate.backend.evidence != "measured"]
    return [
        _layout(case, [each for each in reduced if each.case == index], gate.rules.precision)
        for index, case in enumerate(gate.operator.cases)
    ]


def _layout(case: Case, samples: list[Sample], precision: Precision) -> Layout:
    # The test cuts its inputs out of the real ones.
    real = [size for kind in case.inputs for size in kind.shape]
    fitting = (each for each in samples if all(map(int.__le__, sum(each.shapes, ()), real)))
    small = next(fitting, None)
    numbers = map(int, re.findall(r"\d+", case.constructor))
    sizes = {(size, shrunk(size, small.shrink)) for size in numbers} if small else set()
    products = {call.op for call in case.calls if call.matrix_flops}
    tf32 = bool(products) if precision == "tf32" else precision == "default" and "convolution" in products
    weights = tuple(map(str, case.weights))
    return Layout(case.arguments, weights, tf32, small.shapes if small else (), tuple(sorted(sizes)))
