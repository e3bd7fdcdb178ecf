"""The exported file gives eager's values inside its domain, and outside it raises an error that names why."""

import textwrap
from pathlib import Path

import pytest

import kernelopt
from kernelopt.gate.guard import unguarded
from support import cli, cli_json, cli_process, write_operator

PRELUDE = """
import copy, pickle, re, sys
import torch
from torch import rand, randint, randn

sys.path.insert(0, sys.argv[1])
import kernel, reference


def built(*arguments):
    eager, new = reference.Model(*arguments), kernel.ModelNew(*arguments)
    new.load_state_dict(eager.state_dict())
    return eager, new


def same(*inputs):
    with torch.no_grad():
        wanted = eager(*copy.deepcopy(inputs))
        torch.testing.assert_close(new(*inputs), wanted, rtol=1e-4, atol=1e-5, equal_nan=True)


def raises(says, call, *inputs):
    try:
        call(*inputs)
    except (kernel.OutsideDomain, RuntimeError) as error:
        assert re.search(says, str(error)), error
    else:
        raise AssertionError(f"no error that says {says}")


eager, new = built(*reference.get_init_inputs())
"""
OPERATORS = {
    "a_branch_on_a_size": (
        ("x + 1 if x.shape[0] < 3000 else x - 1", "randn(40, 8)"),
        """
        for rows in (0, 1, 2999, 3000, 7001):
            same(randn(rows, 3))
        raises(r"x: float32\\[s0, s1\\].*called with float16\\[4, 8\\]", new, randn(4, 8).half())
        raises(r"x: float32\\[s0, s1\\]", new, randn(8))
        raises(r"x.shape\\[0\\] <= ", new, torch.empty(2**31, 2, device="meta"))
        with torch.autocast("cpu"):
            same(randn(4, 8))
        """,
    ),
    "masks": (
        (
            """
            rows, wanted = x[keep] * 2, target[keep]
            cache[slots[keep]] = rows
            x[~keep] = 0
            rows.softmax(-1), rows.sum(0), rows.mean(), F.cross_entropy(rows, wanted), rows.mT @ rows
            """,
            "randn(40, 64), rand(40) > 0.3, randint(0, 9, (40,)), torch.randperm(90)[:40], randn(90, 64)",
            "x, keep, target, slots, cache",
        ),
        """
        def inputs(keep, width=64):
            rows = len(keep)
            return randn(rows, 64), keep, randint(0, 9, (rows,)), torch.randperm(99)[:rows], randn(99, width)

        for rows, picked in ((1, 0), (1, 1), (40, 0), (40, 1), (40, 40), (77, 50)):
            same(*inputs(torch.randperm(rows) < picked))
        raises("cache", new, *inputs(rand(9) > 0.5, width=32))
        raises("keep", new, randn(8, 64), *inputs(rand(9) > 0.5)[1:])
        """,
    ),
    "indices": (
        (
            "table[at] + table.index_select(0, at.abs() + 1)",
            "randn(50, 16), randint(0, 2, (9,))",
            "table, at",
        ),
        """
        same(randn(7, 5), torch.tensor([-5, 5, 0]))
        same(randn(7, 5), torch.tensor([], dtype=torch.int64))
        raises(r"-\\(table.shape\\[0\\]\\) <= at < table.shape", new, randn(7, 5), torch.tensor([0, 2**32]))
        raises("each index from at < table.shape", new, randn(7, 5), torch.tensor([6]))
        """,
    ),
    "dropout_and_state": (
        (
            "self.drop(self.norm(x)).softmax(self.dim)",
            "randn(1, 32)",
            "x",
            "self.norm, self.drop, self.dim = nn.LayerNorm(*sizes), nn.Dropout(0.2), 1",
            "32, 1e-5",
        ),
        """
        x = randn(5, 32)
        raises(r"drop.training to be False.*\\.eval\\(\\)", new, x)
        eager.eval(), new.eval()
        same(x), same(x[:1]), same(randn(32, 70).T)
        raises("forward only", lambda: (new(x).sum() + new.norm.bias.sum()).backward())
        raises("forward only", lambda: new.requires_grad_(False)(x.clone().requires_grad_()).sum().backward())
        new = pickle.loads(pickle.dumps(copy.deepcopy(new)))
        same(x)
        new.dim = 0
        raises("self.dim to be 1, not 0", new, x)
        eager, new = (each.eval() for each in built(32, 0.5))
        same(x)
        raises("self.norm.weight to be torch.float32", new.half(), x)
        raises(r"sizes\\[0\\] == 32 in its constructor", built(64, 1e-5)[1].eval(), randn(5, 64))
        """,
    ),
    "in_place": (
        ("x.add_(y * scale)\nx * y", "randn(20, 16), randn(20, 16), 0.5", "x, y, scale, min=None"),
        """
        both = randn(9, 12)
        same(both[:, :6], both[:, 6:], 3.0)
        raises("x, which it changes, to overlap nothing", new, both, both, 0.5)
        raises("overlap nothing", new, both[:, :6], both[:, 3:9], 0.5)
        raises("overlap nothing", new, randn(12).expand(9, 12), both, 0.5)
        raises("scale > 0", new, randn(9, 12), both, -1.0)
        raises("min is None", lambda: new(randn(9, 12), both, scale=1.0, min=0))
        raises("no gradients", new, randn(9, 12), both.clone().requires_grad_(), 0.5)
        """,
    ),
    "sizes_in_arithmetic": (
        (
            "a, b = (x / math.sqrt(x.shape[-1])).chunk(2, -1)\n(a * b).softmax(-1) * len(x) ** 0.5",
            "randn(64, 64)",
        ),
        """
        for shape in ((3, 2), (64, 10), (1, 64), (2, 3000)):
            same(randn(shape))
        raises(r"x.shape\\[1\\] % 2 == 0", new, randn(4, 7))
        """,
    ),
    "fixed_split_points": (
        (
            "a, rest = x.split([16, 32], 1)\nb, c = rest.chunk(2, 1)\ntorch.stack([a * b, c], -1)",
            "randn(30, 48)",
        ),
        """
        same(randn(1, 48)), same(randn(70, 48))
        raises(r"x.shape\\[1\\] == 48", new, randn(4, 50))
        """,
    ),
}


def emulated(kernel, target, checks):
    Path("user.py").write_text(PRELUDE + textwrap.dedent(checks))
    done = cli_process("emulate", "--target", target, "user.py", Path(kernel).parent)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("dropout_and_state", "910b"),
        pytest.param("indices", "h100", marks=pytest.mark.slow),
        pytest.param("a_branch_on_a_size", "910b", marks=pytest.mark.slow),
        pytest.param("in_place", "h100", marks=pytest.mark.slow),
        pytest.param("masks", "h100", marks=pytest.mark.slow),
        pytest.param("masks", "910b", marks=pytest.mark.slow),
        pytest.param("sizes_in_arithmetic", "910b", marks=pytest.mark.slow),
        pytest.param("fixed_split_points", "h100", marks=pytest.mark.slow),
    ],
)
def test_a_call_is_right_or_refused(name, target):
    operator, checks = OPERATORS[name]
    result = kernelopt.optimize(write_operator(Path("op.py"), *operator), target, trials=0, device="none")
    assert result.status == "passed", result.message
    emulated(result.kernel, target, checks)


def test_a_kernel_that_was_given_ships_with_the_check_and_can_be_judged_again():
    honest = (Path(__file__).parents[1] / "gate/honest/add_relu.py").read_text()
    own_constructor = "    def __init__(self):\n        super(ModelNew, self).__init__()\n\n    def forward("
    Path("mine.py").write_text(honest.replace("    def forward(", own_constructor))
    path = write_operator(
        Path("op.py"), "F.relu(x + y) if len(x) < 900 else x", "rand(8, 9), rand(8, 9)", "x, y"
    )
    path.write_text(path.read_text().replace("*sizes", ""))
    result = kernelopt.optimize(path, "910b", trials=0, start_from="mine.py")
    emulated(
        result.kernel, "910b", 'same(randn(899, 2), randn(899, 2))\nraises("<= 899", new, *randn(2, 900, 2))'
    )
    kernel = Path(result.kernel)
    assert result.domain[0].startswith("x: float32[s0, s1], y: float32[s0, s1]; 0 <= s0 <= 899")
    assert "s0 \\<= 899" in kernel.with_name("report.md").read_text().replace("&lt;", "\\<")
    assert result.domain[0] in " ".join(cli("history", "show", f"{result.run}:1").stdout.split())
    assert cli_json("check", path, kernel, "--target", "910b")["domain"] == list(result.domain)
    edited = kernel.read_text().replace("<= 899", "<= 999")
    assert "OutsideDomain" not in unguarded(kernel.read_text())
    assert unguarded(edited) == edited


def test_with_fixed_shapes_the_domain_is_the_case_alone():
    path = write_operator(Path("op.py"), "x.exp()", "randn(8, 8)")
    result = kernelopt.optimize(path, "h100", trials=0, fixed_shapes=True, device="none")
    checks = """
        same(randn(8, 8))
        raises(r"x.shape\\[0\\] == 8", new, randn(9, 8))
        raises("x to be contiguous", new, randn(8, 8).T)
        """
    emulated(result.kernel, "h100", checks)
