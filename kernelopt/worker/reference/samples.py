"""Makes a sample's inputs by replaying the file's own recipes with other sizes and values."""

import math
import random
from functools import partial
from typing import Any

import torch

from kernelopt.records.operator import Case, Sample, Values, shrunk
from kernelopt.worker.devices import seed_torch
from kernelopt.worker.recipes import Recipes, RecordedCall
from kernelopt.worker.reference.resizing import Resizer, Shape
from kernelopt.worker.trees import map_leaves, map_tensors, tensors

# Large enough to overflow exp(), and small enough for an epsilon to matter.
_SCALES = {"signed": 1.0, "large": 60.0, "small": 1e-3, "special": 1.0, "zeros": 1.0}
_SIGNED_INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64)
# What is made so, such as offsets, would lose its order with other signs.
_ASCENDING = ("sort", "cumsum", "linspace")
_RANDOM = {"rand", "randn", "rand_like", "randn_like", "normal", "uniform_", "normal_"}
# With few rows the later kinds of special value share one. NaN is last, so that nothing overwrites it.
_SPECIAL_KINDS = ("ties", "zeros", "masked", "infinite", "nan")
# Each kind gets one row in this many, up to a number of rows.
_ROWS_FOR_EACH, _MOST_ROWS = 32, 16
# The share of a row that gets the value, up to a number of elements.
_SHARES_AND_VALUES = {
    "zeros": (0.02, 0.0),
    "masked": (0.1, -math.inf),
    "infinite": (0.005, math.inf),
    "nan": (0.005, math.nan),
}
_MOST_IN_A_ROW = 4096


def _perform(
    resizer: Resizer, values: Values, seed: int, index: int, step: RecordedCall, args: Any, kwargs: Any
) -> Any:
    # A step that two inputs share gives both the same values.
    seed_torch(seed + index)
    result = resizer.perform(step, args, kwargs)
    if step.name in _RANDOM and values != "given" and result.is_floating_point():
        _fill(result, values)
    return result


def _fill(tensor: torch.Tensor, values: Values) -> None:
    tensor.normal_(0.0, _SCALES[values])
    if values == "special":
        sprinkle(tensor)
    elif values == "zeros":
        sprinkle(tensor, finite=True)


def sprinkle(tensor: torch.Tensor, finite: bool = False) -> None:
    """Puts NaN, infinities, zeros and ties among the floats, in place and by torch's seed.

    So that one kind does not hide another, each has rows of its own if there are enough. Most stay clean.
    """
    if tensor.numel() < 2:
        return
    chance = random.Random(torch.initial_seed())
    dense = tensor.contiguous()
    rows = dense.view(-1, next(size for size in reversed(tensor.shape) if size > 1))
    kinds = list(_SPECIAL_KINDS[: 2 if finite else None]) * min(len(rows) // _ROWS_FOR_EACH + 1, _MOST_ROWS)
    if len(rows) > len(kinds) + 1 and not finite:
        kinds.append("all masked")
    chosen = chance.sample(range(len(rows)), min(len(kinds), max(len(rows) - 1, 1)))
    for index, kind in enumerate(kinds):
        # NaN keeps its row to itself for as long as there are two to choose from.
        shared = len(chosen) < len(kinds) and kind != "nan"
        turn = index % max(len(chosen) - 1, 1) if shared else min(index, len(chosen) - 1)
        _put(kind, rows[chosen[turn]], chance)
    if dense is not tensor:
        tensor.copy_(dense)


def _put(kind: str, row: torch.Tensor, chance: random.Random) -> None:
    if kind == "ties":
        # Only pairs, which a mirrored nudge is sure to break both ways.
        for best in (int(row.argmax()), int(row.argmin())):
            row[chance.choice([best - 1, chance.randrange(len(row))])] = row[best].item()
    elif kind == "all masked":
        row.fill_(-math.inf)
    else:
        share, value = _SHARES_AND_VALUES[kind]
        count = min(1 + int(len(row) * share), len(row) - 1, _MOST_IN_A_ROW)
        row[chance.sample(range(len(row)), count)] = value


def remade(
    recipes: Recipes,
    blank: torch.Tensor,
    shape: Shape,
    resizer: Resizer,
    values: Values,
    device: torch.device,
    seed: int,
) -> torch.Tensor:
    (tensor,) = recipes.replay([blank], device, partial(_perform, resizer, values, seed))
    if tensor.dim() == len(shape):
        tensor = tensor[tuple(map(slice, shape))]
    if tensor.shape != shape:
        raise ValueError(f"it cannot make a tensor of shape {list(shape)}")
    return tensor.detach().to(device, memory_format=torch.contiguous_format, copy=True)


def make_inputs(
    recipes: Recipes,
    blanks: list[Any],
    case: Case,
    sample: Sample,
    device: torch.device,
    seed: int,
    distinct: bool,
) -> list[Any]:
    """`blanks` are the case's arguments as they were recorded. `distinct` is for random integers."""
    pairs = [(kind.shape, wanted) for kind, wanted in zip(case.inputs, sample.shapes, strict=True)]
    # Sizes of weights matter too: token ids must stay inside a table that has shrunk.
    weights = [(kind.shape, tuple(shrunk(n, sample.shrink) for n in kind.shape)) for kind in case.weights]
    own_pairs = iter(pairs)

    def make(blank: torch.Tensor) -> torch.Tensor:
        pair = next(own_pairs)
        # Indices and masks are made as the file makes them.
        values = sample.values if blank.is_floating_point() and sample.values in _SCALES else "given"
        # With few values, lengths are short whatever their bound, and indices repeat.
        resizer = Resizer([pair, *pairs, *weights], sample.values == "small", distinct)
        tensor = remade(recipes, blank, pair[1], resizer, values, device, seed)
        if values != "given" and not blank.is_meta:
            seed_torch(seed + id(blank))
            _fill(tensor, values)
        ascends = any(step.name in _ASCENDING for _, step in recipes.steps_for([blank]))
        if sample.values == "negative" and tensor.dtype in _SIGNED_INTEGERS and not ascends:
            seed_torch(seed + id(blank))
            tensor = tensor.where(torch.rand(tensor.shape, device=device) < 0.5, -tensor)
        return tensor

    fixed = {dim.size for kind in case.inputs for dim in kind.dims if dim.symbol.isdigit()}
    inputs = map_tensors(make, blanks)
    return list(
        map_leaves(lambda x: shrunk(x, sample.shrink) if type(x) is int and x in fixed else x, inputs)
    )


def randomise_state(model: torch.nn.Module) -> None:
    """Weights of all ones or zeros would hide a missing term, and unchanging ones a stale copy.

    A buffer that is not constant may be a mask or a table, and stays as it is.
    """
    parameters = {id(parameter) for parameter in model.parameters()}
    for tensor in tensors(model.state_dict(keep_vars=True)):
        if not (tensor.is_floating_point() and tensor.numel()):
            continue
        if not tensor.any():
            tensor.normal_(0.0, 0.5)
        elif id(tensor) in parameters or tensor.min() == tensor.max():
            tensor.mul_(torch.empty_like(tensor).uniform_(0.5, 1.5))
