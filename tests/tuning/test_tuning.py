from pathlib import Path

import kernelopt
from kernelopt.history.journal import SqlJournal
from kernelopt.records.rounds import Proposal, Round, Trial
from kernelopt.tuning.groups import Group, groups_of
from kernelopt.tuning.tuner import OptunaTuner
from support import HONEST, OPERATORS, cli_json, write_operator


def tune(server, kernel, operator, trials, edits=()):
    source = (HONEST / f"{kernel}.py").read_text()
    for old, new in edits:
        source = source.replace(old, new)
    server.replies = [f"```python\n{source}```"]
    settings = {"model": "scripted", "api_base": server.url, "rounds": 1, "draft": False}
    result = kernelopt.optimize(OPERATORS / f"{operator}.py", "910b", trials=trials, **settings)
    return result, cli_json("history", "show", result.run)


def test_an_overflow_is_pruned_and_the_winner_is_gated_and_exported(model):
    result, run = tune(
        model, "add_relu", "small_add_relu", 10, [("[1024,", "[256,"), ("BLOCK = 1024", "BLOCK = 256")]
    )
    trials = {trial["config"]["BLOCK"]: trial for trial in run["trials"]}
    assert len(run["trials"]) == 2
    assert trials[65536]["time_us"] is None
    assert "ub overflow" in trials[65536]["message"]
    untuned, tuned = run["rounds"]
    assert (tuned["kind"], tuned["parent"]) == ("tuned", untuned["id"])
    assert len(tuned["verdict"]["checked"]) > 5
    assert result.time_us == tuned["time_us"] < untuned["time_us"]
    assert "\nBLOCK = 8192\n" in Path(result.kernel).read_text()


def test_what_won_before_is_tried_first_on_a_similar_operator(gate_for, database, tmp_path):
    source = (
        (HONEST / "add_relu.py").read_text().replace("[1024, 8192, 65536]", str(list(range(64, 4096, 64))))
    )
    path = write_operator(tmp_path / "op.py", "F.relu(x + y)", "rand(99, 512), rand(99, 512)", "x, y")
    with gate_for(path) as gate:
        parent = Round(1, Proposal("model", "", source), gate.trial(source), 0)
        journal = SqlJournal(database, "earlier", {})
        journal.start(gate.operator, "op.py", gate.target, "estimated", "", {})
        journal.add_round(parent)
        for config, share in (
            ({"BLOCK": 192}, 2),
            ({"OTHER": 1}, 0.1),
            ({"BLOCK": 2112}, 0.5),
            ({"BLOCK": 64}, 0.9),
        ):
            journal.add_trial(Trial(parent.id, config, parent.verdict.time_us * share))
        tuner = OptunaTuner(gate, database, "later")
        assert [trial.values["BLOCK"] for trial in tuner.trials(parent, [], 2)] == [2112, 64]


def test_a_winner_that_fails_the_full_gate_is_not_exported(model):
    # With the large tile it drops the ReLU, which the positive inputs of a trial do not show.
    cheat = (
        "tl.maximum(total, 0.0, tl.PropagateNan.ALL)",
        "total if BLOCK > 256 else tl.maximum(total, 0.0, tl.PropagateNan.ALL)",
    )
    edits = [("[1024, 8192, 65536]", "[256, 8192]"), ("BLOCK = 1024", "BLOCK = 256"), cheat]
    result, run = tune(model, "add_relu", "small_add_relu", 10, edits)
    assert [(each["kind"], each["stage"]) for each in run["rounds"]] == [
        ("model", None),
        ("tuned", "correctness"),
    ]
    assert "\nBLOCK = 256\n" in Path(result.kernel).read_text()


def test_an_autotune_list_is_searched_within_the_budget_and_frozen(model):
    result, run = tune(model, "autotuned_matmul", "linear_relu", 1)
    assert [list(trial["config"]) for trial in run["trials"]] == [["autotune:linear_relu"]]
    exported = Path(result.kernel).read_text()
    assert exported.count("triton.Config(") == 1
    assert "4096" not in exported


TWO_KERNELS = """\
import torch
import triton
import triton.language as tl

FIRST = 64
SECOND = 64
SEARCH_SPACE = {"FIRST": [64, 128, 512, 4096], "SECOND": [64, 256, 1024, 2048]}


@triton.jit
def double(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, 40 * BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out_ptr + at, 2 * tl.load(x_ptr + at, mask=at < n), mask=at < n)


@triton.jit
def negate(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, 40 * BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out_ptr + at, -tl.load(x_ptr + at, mask=at < n), mask=at < n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        x, twice, out = x.contiguous(), x.new_empty(x.shape), x.new_empty(x.shape)
        double[(40,)](x, twice, x.numel(), BLOCK=FIRST)
        negate[(40,)](twice, out, x.numel(), BLOCK=SECOND)
        return out
"""


def test_four_trials_find_the_best_of_sixteen_where_each_kernel_has_its_own_time(
    gate_for, database, tmp_path
):
    with gate_for(write_operator(tmp_path / "op.py", "-2 * x", "rand(2**21)")) as gate:
        parent = Round(1, Proposal("model", "", TWO_KERNELS), gate.trial(TWO_KERNELS), 0)
        tuner = OptunaTuner(gate, database, "run")
        trials = list(tuner.trials(parent, [], 4))
    assert min(trials, key=lambda trial: trial.time_us).values == {"FIRST": 4096, "SECOND": 2048}
    assert tuner.choose([parent], trials) is None


def test_a_tile_that_overflows_costs_the_other_kernel_none_of_its_options(gate_for, database, tmp_path):
    source = TWO_KERNELS.replace("[64, 128, 512, 4096]", "[64, 65536]").replace("256, 1024, 2048", "2048")
    with gate_for(write_operator(tmp_path / "op.py", "-2 * x", "rand(2**21)")) as gate:
        parent = Round(1, Proposal("model", "", source), gate.trial(source), 0)
        failed, passed = OptunaTuner(gate, database, "run").trials(parent, [], 4)
    assert "ub overflow" in failed.message
    assert passed.values == {"FIRST": 64, "SECOND": 2048}


def test_kernels_that_share_a_value_are_searched_together():
    shared = TWO_KERNELS.replace("BLOCK=SECOND", "BLOCK=max(FIRST, SECOND)")
    assert groups_of(shared, ["FIRST", "SECOND", "UNUSED"], ["double", "negate"]) == [
        Group(frozenset(["FIRST", "SECOND"]), frozenset(["double", "negate"])),
        Group(frozenset(["UNUSED"]), frozenset()),
    ]
