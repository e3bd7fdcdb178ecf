"""Calls an exported kernel and its operator on inputs unlike the example. Run it under `kernelopt emulate`.

Its arguments are the exported folder and a seed. It prints each call's kind, source and outcome as JSON.
"""

import importlib
import json
import math
import random
import sys

import torch
from torch.utils._pytree import tree_leaves

from kernelopt.errors import CandidateError

# Each is an expression for a tensor, from a function that makes one of a given shape.
LAYOUTS = {
    "transposed": lambda make, shape: f"{make(shape[::-1])}.permute({list(range(len(shape)))[::-1]})",
    "sliced": lambda make, shape: f"{make([*shape[:-1], 2 * shape[-1]])}[..., ::2]",
    "offset": lambda make, shape: f"{make([size + 1 for size in shape])}[{', '.join(['1:'] * len(shape))}]",
    "expanded": lambda make, shape: f"{make([1, *shape[1:]])}.expand({shape})",
}
SPECIALS = ("[nan]", "[inf]", "[-inf]", "[nan, inf, -inf]", "[0.0, -0.0]")


def calls(example, chance):
    """Pairs of a kind and the source that makes the arguments."""
    own, rank_of_y = list(example[0].shape), example[1].dim()

    def call(shape=own, y=None, floats="", ints="", low=0, layout=None, of="xyi", then=""):
        makers = {
            "x": (lambda size: f"floats({size}{floats})", shape),
            "y": (lambda size: f"floats({size}{floats})", shape[-rank_of_y:] if y is None else y),
            "i": (lambda size: f"randint({low}, {max([1, *shape[:1]])}, {size}{ints})", shape[-1:]),
        }
        lines = [
            f"{name} = {LAYOUTS[layout](make, size) if layout and name in of else make(size)}"
            for name, (make, size) in list(makers.items())[: len(example)]
        ]
        return "; ".join(filter(None, [*lines, then]))

    def resized(axis, size):
        return [size if at == axis else each for at, each in enumerate(own)]

    yield "example", call()
    for size in (0, 1, 2, 3, 16, 37):
        for axis in (0, chance.randrange(1, len(own))):
            yield f"size {size}", call(resized(axis, size))
    yield "large", call(resized(0, 150))
    # With indices, the last size is their number too, and the work grows with its square.
    yield "large", call(resized(len(own) - 1, 300 if len(example) == 2 else 45))
    yield "equal sizes", call([4] * len(own))
    yield "unequal sizes", call(chance.sample([3, 6, 9, 17], len(own)))
    yield "broadcast", call(y=[*own[-rank_of_y:-1], 1])
    yield "mismatch", call(y=[*own[-rank_of_y:-1], own[-1] + 1])
    for shape, y in ((own[1:], None), ([2, *own], None), (own, [])):
        yield "rank", call(shape, y)
    for dtype in ("float16", "bfloat16", "float64", "int64"):
        yield dtype, call(floats=f", torch.{dtype}")
    yield "mixed dtypes", call(then="y = y.double()")
    for layout in LAYOUTS:
        yield layout, call(layout=layout)
        yield layout, call(resized(0, 6), layout=layout, of=chance.choice("xy"))
    yield "aliased", call(then="y = x" if rank_of_y == len(own) else "y = x[-1]")
    for values in SPECIALS:
        yield values, call(floats=f", among={values}")
    yield "ties", call(then="x.round_(); y.round_()")
    yield "zeros", call(then="x.zero_(); y.zero_()")
    yield "a row of -inf", call(then="x[0] = -inf")
    if len(example) > 2:
        yield "negative indices", call(low=-own[0])
        yield "negative indices", call(resized(0, 9), low=-9)
        for index in (own[0], -own[0] - 1, 2**32):
            yield "index out of range", call(then=f"i[-1] = {index}")
        for dtype in ("int32", "uint8"):
            yield f"{dtype} indices", call(ints=f", dtype=torch.{dtype}")


def results(model, source, seed, wide=False):
    """The outputs, and then all the memory of each input. `wide` has the same values in float64."""

    def floats(shape, dtype=torch.float32, among=()):
        values = torch.randn(shape) * (1 if dtype.is_floating_point else 4)
        for value in among:
            values.view(-1)[torch.randperm(values.numel())[: 1 + values.numel() // 20]] = value
        return values.to(dtype).double() if wide and dtype.is_floating_point else values.to(dtype)

    torch.manual_seed(seed)
    made = {}
    exec(
        source,
        {"torch": torch, "floats": floats, "randint": torch.randint, "nan": math.nan, "inf": math.inf},
        made,
    )
    outputs = tree_leaves(model(*made.values()))
    named = {f"output {at}": each for at, each in enumerate(outputs)}
    return named | {
        f"{name} afterwards": each if each._base is None else each._base for name, each in made.items()
    }


def difference(got, eager, exact, rounding):
    if (got.dtype, got.shape) != (eager.dtype, eager.shape):
        return f"is {got.dtype}{list(got.shape)}, and eager's {eager.dtype}{list(eager.shape)}"
    # A kernel may keep more bits between steps than eager does, so either answer is right.
    right = (got == eager) | (got == exact)
    if got.is_floating_point() and got.numel():
        got, eager, exact = got.double(), eager.double(), exact.double()
        typical = exact.nan_to_num(0, 0, 0).abs().mean()
        near = [(got - each).abs() <= rounding * (each.abs() + typical + 0.1) for each in (eager, exact)]
        right = torch.where(eager.isfinite(), near[0] | (near[1] & exact.isfinite()), ~got.isfinite())
    if right.all():
        return ""
    at = tuple((~right).nonzero()[0].tolist())
    return f"is {got[at].item()} at {list(at)}, and eager's {eager[at].item()} ({int((~right).sum())} differ)"


def attempt(*arguments, **options):
    try:
        return results(*arguments, **options)
    except Exception as error:  # noqa: BLE001 - either side may refuse a call in any way
        return error


def outcome(operator, kernel, source, seed):
    """`served`, `refused`, `invalid` if both raise, or else what is wrong."""
    eager, got = attempt(operator, source, seed), attempt(kernel, source, seed)
    if isinstance(got, Exception):
        cause = got
        while cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, CandidateError):
            return f"only the interpreter stops it, and a device would not: {cause}"
        return "invalid" if isinstance(eager, Exception) else "refused"
    if isinstance(eager, Exception):
        return f"it gives a value, and eager raises {eager!r}"
    if got.keys() != eager.keys():
        return f"it gives {list(got)}, and eager {list(eager)}"
    exact = attempt(operator, source, seed, wide=True)
    exact = eager if isinstance(exact, Exception) else exact
    rounding = max(
        [1e-4] + [4 * torch.finfo(each.dtype).eps for each in eager.values() if each.is_floating_point()]
    )
    wrong = {name: difference(got[name], eager[name], exact[name], rounding) for name in eager}
    return "; ".join(f"{name} {text}" for name, text in wrong.items() if text) or "served"


def main(folder, seed):
    sys.path.insert(0, folder)
    reference, kernel = map(importlib.import_module, ("reference", "kernel"))
    models = reference.Model(), kernel.ModelNew()
    planned = calls(reference.get_inputs(), random.Random(seed))
    print(json.dumps([[kind, source, outcome(*models, source, seed)] for kind, source in planned]))


main(sys.argv[1], int(sys.argv[2]))
