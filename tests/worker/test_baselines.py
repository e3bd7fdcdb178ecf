import subprocess
import sys

import pytest

from support import write_operator

SCRIPT = """
import pathlib, sys, torch
from torch._dynamo.testing import CompileCounter
from kernelopt.records.operator import Rules, Source
from kernelopt.worker.reference.operator_file import OperatorFile

file = OperatorFile(Source(sys.argv[1], pathlib.Path(sys.argv[1]).read_text()), torch.device("cpu"), Rules())
model = torch.compile(file.build([]), backend=(counter := CompileCounter()), fullgraph=True)
assert all(torch.equal(model(x), x.exp()) for x in torch.rand(3, 8))
assert counter.frame_count == 1
"""


@pytest.mark.slow
def test_torch_compile_takes_an_operator_whose_dropout_is_switched_off(tmp_path):
    """If it failed, eager would be the only baseline. In a process of its own, because torch is patched."""
    path = write_operator(tmp_path / "op.py", "F.dropout(torch.exp(x), 0.5, self.training)", "rand(8)")
    done = subprocess.run([sys.executable, "-c", SCRIPT, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
