"""Drafts of seeded random graphs agree with eager. GRAPHS=200 tries more of them."""

import os

import pytest

from kernelopt.draft.proposer import DraftProposer
from kernelopt.records.progress import Progress
from random_operators import random_graph
from support import write_operator


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHS", 10))))
@pytest.mark.slow
def test_a_random_graph(gate_for, tmp_path, seed):
    forward, inputs, arguments = random_graph(seed)
    path = write_operator(tmp_path / "op.py", forward, inputs, arguments)
    with gate_for(path, ("h100", "910b")[seed % 2], True, strict=True, fixed_shapes=True) as gate:
        source = DraftProposer(gate.operator, gate.target, gate.rules).propose([]).source
        verdict = gate.judge(source, Progress())
    assert verdict.passed, f"{forward}\n{inputs}\n{verdict.message}\n{source}"
