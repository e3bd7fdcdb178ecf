"""One kernel serves every token count, and the faster of two is chosen by size."""

import json
from pathlib import Path

import pytest

import kernelopt
from kernelopt.tuning.joining import joined
from support import HONEST, ROOT, cli_json, cli_process, python_with_triton, write_operator

COMPILES = Path(__file__).parent / "scripts/compiles.py"


def compiles(forward, inputs, target):
    result = kernelopt.optimize(
        write_operator(Path("op.py"), forward, inputs), target, trials=0, device="none"
    )
    benchmark = ROOT / "experiments/benchmarks/launch.py"
    done = python_with_triton(target, COMPILES, benchmark, target, Path(result.kernel).parent)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("target", ["910b", "h100"])
@pytest.mark.slow
def test_a_new_token_count_does_not_compile_again(target):
    assert compiles("x.softmax(-1)", "randn(100, 96)", target) == [1, 0, 0]


@pytest.mark.slow
def test_warm_up_compiles_the_tiles_that_follow_the_count():
    first, warming, later = compiles("x.T.contiguous().softmax(-1)", "randn(100, 96)", "h100")
    assert (first > 1, warming > 0, later) == (True, True, 0)


def with_cases(path, *shapes):
    groups = ", ".join(f"[rand{shape}, rand{shape}]" for shape in shapes)
    write_operator(path, "F.relu(x + y)", "", "x, y")
    path.write_text(
        path.read_text().replace(
            "get_inputs():\n    return []", f"get_input_groups():\n    return [{groups}]"
        )
    )
    return path


@pytest.mark.slow
def test_decode_and_prefill_each_get_their_config():
    path = with_cases(Path("op.py"), (8, 4096), (4099, 4096))
    source = (
        (HONEST / "add_relu.py")
        .read_text()
        .replace("[1024, 8192, 65536]", "[400, 8192]")
        .replace("BLOCK = 1024", "BLOCK = 400")
    )
    Path("mine.py").write_text(source)
    result = kernelopt.optimize(path, "910b", trials=1, start_from="mine.py")
    *alone, both = cli_json("history", "show", result.run)["rounds"]
    assert both["summary"].startswith("by size: round 1 up to 741,7")
    assert result.time_us == both["time_us"] < min(each["time_us"] for each in alone)
    times = [[case["time_us"] for case in each["verdict"]["timing"]["cases"]] for each in alone]
    assert [case.time_us for case in result.cases] == list(map(min, *times))
    assert result.domain[0].split(";")[0] == "x: float32[s0, s1], y: float32[s0, s1]"
    assert both["verdict"]["domain"]["overloads"][0]["sizes"][0]["high"] > 100_000


@pytest.mark.slow
def test_the_original_runs_in_a_bucket_where_it_is_faster():
    path = with_cases(Path("op.py"), (2, 64), (4099, 4096))
    source = (HONEST / "add_relu.py").read_text().replace("BLOCK = 1024", "BLOCK = 272")
    # Waking all cores would take longer than eager does on two rows.
    Path("mine.py").write_text(source.replace("[(40,)]", "[(min(triton.cdiv(x.numel(), BLOCK), 40),)]"))
    decode, prefill = kernelopt.optimize(path, "910b", trials=0, start_from="mine.py").cases
    assert (decode.time_us < decode.baseline_us["eager"], prefill.time_us > prefill.baseline_us["eager"]) == (
        True,
        True,
    )
    Path("user.py").write_text(
        "import json, torch, kernelopt\n"
        "model = kernelopt.load('op.py', allow_estimated=True)\n"
        "for rows in (1, 30, 5000):\n"
        "    model(torch.rand(rows, 64), torch.rand(rows, 64))\n"
        "print(json.dumps(kernelopt.report(model)))\n"
    )
    (row,) = json.loads(cli_process("emulate", "--target", "910b", "user.py").stdout)
    assert (row["kernel_calls"], row["reasons"]) == (2, {"the original is faster at this size": 1})


FILE = """\
import math

BLOCK = {block}
SEARCH_SPACE = {{"BLOCK": [1, 2]}}


def kernel(x, BLOCK):
    return x * BLOCK + {offset}


def launch(x):
    return kernel(x, BLOCK=BLOCK)


class ModelNew:
    def __init__(self):
        self.built = {built}

    def forward(self, x):
        return launch(x)
"""


def test_two_candidates_are_joined_whatever_their_names_hide():
    def file(block=1, offset=0, built=0):
        return FILE.format(block=block, offset=offset, built=built)

    for small, kernels in ((file(block=2), 1), (file(block=2, offset="math.e - math.e"), 2)):
        source, names = joined(small, file(), "x <= 10"), {}
        exec(source, names)
        assert [names["ModelNew"]().forward(x) for x in (10, 11)] == [20, 11]
        assert (source.count("def kernel"), names["SEARCH_SPACE"]) == (
            kernels,
            {"BLOCK": [1, 2], "BLOCK_SMALL": [1, 2]},
        )
    assert joined(file(built=1), file(), "x <= 10") is None
    assert joined(file(block=2, built="BLOCK"), file(built="BLOCK"), "x <= 10") is None
