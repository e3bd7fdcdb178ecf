"""Keyword arguments, config objects, objects that hold tensors, and classes from elsewhere."""

from pathlib import Path

import pytest

import kernelopt
from support import cli_process, python_with_triton

HEAD = """
import dataclasses, enum, types, typing, torch
from torch import nn

class Act(enum.Enum):
    RELU, SILU = 1, 2

@dataclasses.dataclass(frozen=True)
class Config:
    width: int
    act: Act = Act.SILU
    eps: float = 1e-5
    vocabulary: int = 32000

    @property
    def gain(self):
        return self.width / 100

@dataclasses.dataclass
class Batch:
    rows: torch.Tensor
    values: torch.Tensor
    shift: int = 3
"""
CONFIGURED = """
class Model(nn.Module):
    def __init__(self, config, *, act=None, scale=1.0):
        super().__init__()
        self.config, self.scale = config, scale * getattr(config, "extra", 1.0)
        self.weight = nn.Parameter(torch.ones(config.width))
        self.act = act() if act else nn.ReLU() if config.act == Act.RELU else nn.SiLU()

    def forward(self, x, unused=None, *, bias, **more):
        hidden = self.act(x * self.weight + bias * more["gate"])
        return hidden * self.config.gain + self.config.eps * self.scale, None

def get_init_inputs():
    return {"scale": 2.0, "config": Config(64)}

def get_inputs():
    return {"gate": torch.randn(12, 1), "bias": torch.randn(64), "x": torch.randn(12, 64)}
"""
USE = """
import dataclasses, runpy, sys, types, torch
operator, kernel = (types.SimpleNamespace(**runpy.run_path(path)) for path in ("op.py", sys.argv[1]))

def outcome(config, change=lambda model: None, **options):
    kinds = kernel.ModelNew, operator.Model
    ours, theirs = (kind(config, **options).requires_grad_(False) for kind in kinds)
    change(ours)
    inputs = {"x": torch.randn(5, 64), "bias": torch.randn(64), "gate": torch.randn(5, 1)}
    try:
        torch.testing.assert_close(ours(**inputs), theirs(**inputs))
    except kernel.OutsideDomain as error:
        return str(error).split(". It was")[0].removeprefix("this kernel needs ")
    return "right"

Config, loose = operator.Config, lambda **more: types.SimpleNamespace(**vars(Config(64)), gain=0.64, **more)
print(outcome(Config(64, vocabulary=7), scale=2.0))
print(outcome(Config(64, operator.Act.RELU), scale=2.0))
print(outcome(Config(64, eps=0.5), scale=2.0))
print(outcome(Config(64), scale=2.0, act=torch.nn.Tanh))
print(outcome(loose(extra=2.0), scale=2.0))
print(outcome(loose(), lambda model: setattr(model.config, "eps", 0.5), scale=2.0))
"""


def optimised(text, target="h100"):
    Path("op.py").write_text(HEAD + text)
    result = kernelopt.optimize("op.py", target, trials=0, device="none")
    assert result.status == "passed", result.message
    return result


def exported_test_passes(result):
    (test,) = Path(result.kernel).parent.glob("test_*.py")
    done = python_with_triton(result.target, test)
    assert (done.returncode, done.stderr.split()[-1]) == (0, "OK"), done.stderr


def test_a_kernel_is_held_to_the_fields_that_its_operator_reads():
    result = optimised(CONFIGURED)
    Path("use.py").write_text(USE)
    done = cli_process("emulate", "--target", "h100", "use.py", result.kernel)
    assert done.stdout.splitlines() == [
        "right",
        "config.act.name == 'SILU' in its constructor",
        "config.eps == 1e-05 in its constructor",
        "act is None in its constructor",
        "hasattr(config, 'extra') is False in its constructor",
        "self.config.eps to be 1e-05, not 0.5",
    ], done.stderr
    exported_test_passes(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    "batch",
    ["Batch", "types.SimpleNamespace", "Named"],
)
def test_an_argument_may_be_an_object_that_holds_tensors(batch):
    result = optimised(f"""
class Named(typing.NamedTuple):
    rows: torch.Tensor
    values: torch.Tensor
    shift: int

class Model(nn.Module):
    def __init__(self, width, act):
        super().__init__()
        self.act = act()

    def forward(self, cache, batch):
        assert isinstance(batch, {batch})
        cache[batch.rows] = self.act(batch.values) + batch.shift
        return cache

def get_init_inputs():
    return [[64], {{"act": nn.ReLU}}]

def get_inputs():
    return [torch.randn(100, 64), {batch}(rows=torch.randperm(100)[:20], values=torch.randn(20, 64), shift=3)]
""")
    assert "batch.shift == 3; -(cache.shape[0]) <= batch.rows < cache.shape[0]" in result.domain[0]
    assert "act.__name__ == 'ReLU'" in result.domain[-1]
    exported_test_passes(result)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["from layers import Gated as Model", "import layers\nclass Model(layers.Gated): ..."]
)
def test_the_class_may_come_from_a_library(model):
    Path("layers.py").write_text(
        "import torch\nclass Gated(torch.nn.Module):\n"
        "    def __init__(self, config):\n        super().__init__()\n"
        "        self.gate = torch.nn.Parameter(torch.ones(config['width']))\n"
        "    def forward(self, x, mask=None, **kwargs):\n        return x * self.gate.sigmoid()\n"
    )
    ends = "get_init_inputs = lambda: [{'width': 64}]\nget_inputs = lambda: [torch.randn(9, 64)]"
    exported_test_passes(optimised(f"{model}\n{ends}\n"))


@pytest.mark.parametrize(
    ("forward", "inputs", "cause"),
    [
        (
            "batch.values = batch.values * 2",
            "[Batch(torch.ones(4), torch.ones(4))]",
            r"assigns to arguments\[0\]\.values",
        ),
        ("pass", "[Batch(torch.ones(4), lambda: 1)]", "cannot be passed on: .*lambda"),
        ("pass", "{'batch': Batch(torch.ones(4), 1), 'other': 1}", "unexpected keyword argument 'other'"),
    ],
)
def test_what_cannot_be_checked_is_named(forward, inputs, cause):
    model = f"class Model(nn.Module):\n  def forward(self, batch):\n    {forward}\n    return batch.rows\n"
    with pytest.raises(kernelopt.BadInput, match=cause):
        optimised(f"{model}def get_inputs():\n    return {inputs}\n")
