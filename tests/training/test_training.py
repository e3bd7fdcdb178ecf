from pathlib import Path

import pytest

from support import WITHOUT_KERNELOPT, cli_json, cli_process, python_with_triton, write_operator

SCRIPT = Path(__file__).parent / "scripts/training.py"
NORM = "x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * self.weight"


@pytest.mark.slow
def test_a_transformer_trains_as_it_does_without_the_kernels():
    operators = [
        write_operator(
            Path("norm.py"), NORM, "randn(8, 512, 64)", init="self.weight = nn.Parameter(torch.ones(64))"
        ),
        write_operator(Path("gate.py"), "F.silu(a) * b", "randn(8, 512, 64), randn(8, 512, 64)", "a, b"),
        write_operator(
            Path("loss.py"), "F.cross_entropy(x, t)", "randn(512, 4000), randint(4000, (512,))", "x, t"
        ),
    ]
    results = [cli_json("run", each, "--target", "910b", "--grad", "--trials", 0) for each in operators]
    runs = [result["run"] for result in results]
    cli_json("package", *runs, "--name", "trained", "--out", "package", "--allow-estimated")
    done = cli_process("emulate", "--target", "910b", SCRIPT, 200)
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout)
    done = python_with_triton("910b", "-c", WITHOUT_KERNELOPT, next(Path("package").glob("tests/test_*.py")))
    assert done.returncode == 0, done.stderr
