"""Drafts of seeded random graphs agree with eager. GRAPHS=200 tries more of them."""

import os
import random

import pytest
import torch
import torch.nn.functional as F

from kernelopt.draft.proposer import DraftProposer
from kernelopt.records.progress import Progress
from support import write_operator

# `v` is the last value, `u` any earlier one, and `d` and `e` are two of v's dimensions.
STEPS = (
    "{v}.tanh()",
    "{v} * 0.5 + 1",
    "{v} + {u}",
    "{v} * {u}",
    "torch.maximum({v}, {u})",
    "{v}.sum({d})",
    "{v}.mean(({d}, {e}), keepdim=True)",
    "{v}.amax({d}, keepdim=True)",
    "{v}.var({d}, keepdim=True, correction=0)",
    "{v}.softmax({d})",
    "{v}.cumsum({d})",
    "{v}.transpose({d}, {e})",
    "{v}.flip({d})",
    "{v}.unsqueeze({d})",
    "{v}.flatten({d})",
    "{v}[..., ::2]",
    "{v}.select({d}, -1)",
    "torch.cat([{v}, {u}], {d})",
    "F.pad({v}, (1, 2), value=0.5)",
    "F.avg_pool1d({v}, 3, 2, 1)",
    "F.max_pool2d({v}, 3, 1, 1)",
    "{v} @ {u}.mT",
    "{v}.mT @ {u}",
)


def random_graph(seed):
    chance = random.Random(seed)
    shape = chance.sample([5, 7, 11, 13], chance.choice([2, 3]))
    values = {"x": torch.randn(shape), "y": torch.randn(shape[chance.randrange(2) :])}
    inputs = ", ".join(f"randn({list(each.shape)})" for each in values.values())
    lines = []
    while len(lines) < 5:
        last = list(values)[-1] if lines else "x"
        d, e = (chance.randrange(values[last].dim()) for _ in range(2))
        step = chance.choice(STEPS).format(v=last, u=chance.choice(list(values)), d=d, e=e)
        try:
            result = eval(step, {"torch": torch, "F": F}, values)
        except (RuntimeError, IndexError):
            continue
        if result.numel() > 1:
            values[name := f"v{len(lines)}"] = result
            lines.append(f"{name} = {step}")
    return "\n".join([*lines, f"{name} * 2, {chance.choice(list(values))} + 1"]), inputs


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHS", 10))))
def test_a_random_graph(gate_for, tmp_path, seed):
    forward, inputs = random_graph(seed)
    path = write_operator(tmp_path / "op.py", forward, inputs, "x, y")
    with gate_for(path, ("h100", "910b")[seed % 2], True, strict=True, fixed_shapes=True) as gate:
        source = DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source
        verdict = gate.judge(source, Progress())
    assert verdict.passed, f"{forward}\n{inputs}\n{verdict.message}\n{source}"
