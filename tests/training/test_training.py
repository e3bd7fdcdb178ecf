from pathlib import Path

import pytest
import torch

from kernelopt.runtime.agreement import difference
from kernelopt.worker.backward import TrainingStep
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
    done = python_with_triton(
        "910b",
        "-c",
        WITHOUT_KERNELOPT,
        next(Path("package").glob("tests/test_*.py")),
        "-k",
        "its_cases",
        "-k",
        "opcheck",
    )
    assert done.returncode == 0, done.stderr


NETWORK = """
h = self.embedding(ids)
for layer in self.layers:
    h = h + layer(F.rms_norm(h, (64,), self.weight) * torch.sigmoid(table.exp() * 2))
h.tanh() * h
"""
LAYERS = (
    "self.embedding, self.weight = nn.Embedding(50, 64), nn.Parameter(torch.ones(64)); "
    "self.layers = nn.ModuleList(nn.Linear(64, 64) for _ in range(2))"
)


def network():
    forward = NETWORK.replace("table", "ids[..., None].float().div(50)")
    return write_operator(Path("net.py"), forward, "randint(50, (16, 512))", "ids", LAYERS)


def test_capture_marks_what_needs_a_gradient_and_counts_the_backward():
    plain, trained = (
        cli_json("capture", network(), "--target", "910b", "--out", folder, *flags)
        for folder, flags in (("plain", []), ("trained", ["--grad"]))
    )
    assert 2 < trained["baseline_us"]["eager"] / plain["baseline_us"]["eager"] < 5
    assert "grad = true" in Path(trained["manifest"]).read_text()
    examples = [
        line.strip()
        for region in trained["regions"]
        for line in Path("trained", f"{region['operator']}.py").read_text().splitlines()
        if line.strip().startswith("torch.rand")
    ]
    assert {each.endswith(".requires_grad_(),") for each in examples if "randint" in each} == {False}
    assert {each.endswith(".requires_grad_(),") for each in examples if "64" in each and "randn" in each} == {
        True
    }


@pytest.mark.slow
def test_a_network_is_checked_with_its_gradients():
    result = cli_json("run", network(), "--regions", "--grad", "--target", "910b", "--trials", 0)
    assert (result["rules"], len(result["checked"])) == ("--grad", 1), result["notes"]
    assert any(region["kept"] for region in result["regions"]), result["regions"]


@pytest.mark.parametrize("dtypes", [(torch.float32, torch.float64), (torch.bfloat16, torch.float32)])
def test_a_wider_run_has_the_same_cotangent_so_wrong_gradients_show(dtypes):
    def gradient(dtype):
        torch.manual_seed(0)
        model = torch.nn.Linear(16, 64).to(dtype)
        _, gradients = TrainingStep(model, {"state['weight']"}, model)(torch.randn(32, 16).to(dtype))
        return gradients[0]

    eager, wide = map(gradient, dtypes)
    assert not difference(eager, eager, wide)
    assert "is off by" in difference(eager * 1.1, eager, wide)
