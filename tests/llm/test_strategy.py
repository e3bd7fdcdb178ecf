from dataclasses import replace
from statistics import geometric_mean

import pytest

from kernelopt.batch.direction import Standing
from kernelopt.llm.strategy import next_plan
from kernelopt.loop.limits import Limits
from kernelopt.records.diagnosis import Diagnosis
from kernelopt.records.exchange import Exchange, ModelRequest
from kernelopt.records.rounds import Proposal, Round
from kernelopt.records.verdict import CaseTiming, Timing, Verdict
from kernelopt.settings import load_settings


def verdict(outcome, evidence):
    """A time, or the stage that rejects."""
    if isinstance(outcome, str):
        return Verdict(evidence, outcome, "no")
    return Verdict(evidence, timing=Timing(outcome, {"eager": 100.0}, 100 / outcome, 10.0, 1.0, ()))


def play(drafts, outcomes, evidence="measured"):
    """The rounds, and the task and parent of each model round and of the next."""
    rounds = [
        Round(at, Proposal("draft", "", "code"), verdict(us, evidence), 0) for at, us in enumerate(drafts, 1)
    ]
    plans = [next_plan(rounds)]
    for outcome in outcomes:
        task, parent = plans[-1].task, plans[-1].parent
        exchange = Exchange("model", "", "", 900, 100, 0.1, task=task)
        proposal = Proposal("model", "", "code" * (outcome != "reply"), parent and parent.id, "", exchange)
        rounds.append(Round(len(rounds) + 1, proposal, verdict(outcome, evidence), 0))
        plans.append(next_plan(rounds))
    return rounds, [f"{plan.task} {plan.parent.number if plan.parent else '-'}" for plan in plans]


def test_three_failed_repairs_end_a_line_of_work():
    assert play([], ["compile"] * 4)[1] == ["convert -", "repair 1", "repair 2", "repair 3", "convert -"]
    assert play([], ["compile", "reply", "reply", "reply"])[1][1:] == ["repair 1"] * 3 + ["convert -"]


def test_a_failed_draft_is_repaired_only_if_nothing_has_passed():
    assert play(["compile"], [])[1] == ["repair 1"]
    assert play([50, "compile"], [])[1] == ["optimise 1"]


def test_gains_are_built_on_and_losses_are_not():
    assert play([50], [40, 44, 30])[1] == ["optimise 1", "optimise 2", "optimise 2", "optimise 4"]


def test_estimates_that_are_too_close_to_tell_apart_take_turns():
    assert play([50, 59], [90], "estimated")[1] == ["optimise 1", "optimise 2"]
    assert play([50, 59], [90], "measured")[1] == ["optimise 1", "optimise 1"]


def test_a_plateau_changes_the_approach_and_the_new_one_gets_a_turn():
    plans = play([50], [49.5, 60, 50, "compile", 70, 80])[1]
    assert plans[3:] == ["rethink 2", "repair 5", "optimise 6", "optimise 4"]


ESTIMATED = (
    Diagnosis("matmul", 60.0, 20, {"cube": 58.0}, "on"),
    Diagnosis("scale", 15.0, 40, {"memory": 5.0}, "on"),
    Diagnosis("softmax", 25.0, 40, {"memory": 5.0, "vector": 24.0}, "on"),
)
MEASURED = (CaseTiming(100.0, {}, {"matmul": 5.0, "scale": 35.0, "softmax": 60.0}),)


@pytest.mark.parametrize(
    ("kernels", "expected"),
    [
        ({"diagnosis": ESTIMATED}, ["softmax", "scale", "softmax"]),
        ({"cases": MEASURED}, ["softmax", "scale", "softmax"]),
        ({"diagnosis": ESTIMATED[2:]}, [""] * 3),
        ({"cases": MEASURED, "kernel_share": 0.4}, ["", "softmax", ""]),
    ],
)
def test_the_kernels_with_the_most_to_gain_take_turns(kernels, expected):
    timing = replace(Timing(100.0, {"eager": 100.0}, 1.0, 10.0, 1.0, ()), **kernels)
    draft = Round(1, Proposal("draft", "", "code"), Verdict("measured", timing=timing), 0)
    tried = ModelRequest("id", 1, "optimise", draft.id, "", "")
    assert [next_plan([draft], [tried] * tries).focus for tries in range(3)] == expected


def test_requests_under_way_spread_over_the_parents():
    rounds, _ = play([50, 51], ["compile"])
    repair = ModelRequest("id", 2, "repair", rounds[2].id, "", "")
    assert (next_plan(rounds).parent, next_plan(rounds, [repair]).parent) == (rounds[2], rounds[1])


@pytest.mark.parametrize(
    ("budget", "room", "limit"),
    [
        ({}, 7, None),
        ({"rounds": 2}, 0, "rounds"),
        ({"run_tokens": 5500}, 2, None),
        ({"run_tokens": 3999}, 0, "tokens"),
        ({"run_dollars": 0.45}, 1, None),
        ({"run_dollars": 0.39}, 0, "dollars"),
        ({"run_minutes": 1e-12}, 0, "time"),
        ({"stop_speedup": 5.1, "stop_floor": 1.9}, 7, None),
        ({"stop_speedup": 5}, 0, "speedup"),
        ({"stop_floor": 2}, 0, "floor"),
    ],
)
def test_each_limit_ends_the_rounds_and_is_named(budget, room, limit):
    rounds, _ = play([50], [40, 20])
    limits = Limits(load_settings(**{"rounds": 9} | budget), rounds, lambda: [rounds[1].proposal.exchange])
    assert (limits.room(), limits.stop and limits.stop.limit) == (room, limit)


@pytest.mark.parametrize(("times_us", "stops"), [((14.5, 60.0), True), ((21.2, 39.7), False)])
def test_a_floor_that_one_case_beats_ends_no_rounds_and_leaves_a_promise(times_us, stops):
    cases = tuple(CaseTiming(us, {}, floor_us=floor) for us, floor in zip(times_us, (14, 56), strict=True))
    time_us = geometric_mean(times_us)
    timing = Timing(time_us, {"eager": 100.0}, 100 / time_us, 28.0, 1.0, (), cases=cases)
    rounds = [Round(1, Proposal("draft", "", "code"), Verdict("measured", timing=timing), 0)]
    assert Limits(load_settings(), rounds, list).room() == (0 if stops else 6)
    promise = Standing(0, 0, "", False).after(rounds, None)["promise"]
    assert promise == pytest.approx(time_us - 28 if stops else time_us / 2)
