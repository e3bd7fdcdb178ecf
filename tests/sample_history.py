"""A small history with every kind of row, and text that must stay text."""

from dataclasses import replace

from kernelopt.history.journal import SqlJournal
from kernelopt.history.queue import Queue
from kernelopt.records.diagnosis import Diagnosis
from kernelopt.records.exchange import Exchange
from kernelopt.records.graph import Dim, TensorType
from kernelopt.records.operator import Case, Description, Operator, Source
from kernelopt.records.rounds import Proposal, Round, Trial, new_id
from kernelopt.records.verdict import KernelReport, Timing, Verdict
from kernelopt.targets.catalog import find_target

HOSTILE = "=1+1 <script>document.title='run'</script> [red]\x1b[2J'; DROP TABLE runs; --"
CASE = Case((TensorType("float32", (Dim.fixed(8),)),), (), (), (), 32, "")


def begin(database, name="softmax", target="910b", evidence="estimated", run=None):
    journal = SqlJournal(database, run or new_id(), {"torch": "2.13.0"})
    operator = Operator(Source(f"{name}.py", f"# {name}"), Description((CASE,), (), "", ()))
    journal.start(operator, f"{name}.py", find_target(target), evidence, "", {})
    return journal


def play(journal, outcome, summary="", parent=None, kind="model", evidence="estimated", lesson=""):
    """`outcome` is a time, or the message of a rejection."""
    number = len(journal.past()[0]) + 1
    if isinstance(outcome, str):
        verdict = Verdict(evidence, "compile", outcome)
    else:
        pipes = (Diagnosis("rows", outcome, 40, {"load": outcome * 0.9, "vector": 5.0}, "on"),)
        timing = Timing(outcome, {"eager": 100.0}, 100 / outcome, 10.0, 1.0, (), diagnosis=pipes)
        timing = replace(timing, time_model=2) if evidence == "estimated" else timing
        verdict = Verdict(evidence, timing=timing, kernels=(KernelReport("rows", (40, 1, 1), {"UB": 98304}),))
    exchange = (
        Exchange("model", f"prompt {summary}", f"reply {summary}", 9, 9, 0.5) if kind == "model" else None
    )
    source = f"import triton\nBLOCK = {number}\n"
    proposal = Proposal(
        kind, summary, source, parent and parent.id, "", exchange, {"lesson": lesson} if lesson else {}
    )
    journal.add_round(ended := Round(number, proposal, verdict, 1.0))
    return ended


def fill(database):
    """Two nights of an estimated softmax, and one measured matmul. Gives their journals."""
    first = begin(database)
    draft = play(first, 80.0, "the draft", kind="draft")
    failed = play(first, "ub overflow, requires 99% of tl.dot(x**2)", "larger tiles", draft)
    best = play(first, 50.0, "减小分块以避免溢出", failed, lesson="Double-buffering needs room")
    play(first, 90.0, HOSTILE, draft, lesson=HOSTILE)
    first.add_trial(Trial(best.id, {"BLOCK": 512}, 55.0))
    first.add_trial(Trial(best.id, {"BLOCK": 9999}, None, HOSTILE))
    first.add_lessons(["Rows in pairs gained a tenth."])
    first.set_status("passed")

    queue = Queue(database, "night <b>2</b>")
    (job,) = queue.add([("softmax.py", "910b3", "print")], recheck=False)
    second = begin(database, run=queue.entries()[job].run)
    play(second, 40.0, "fewer passes", play(second, 50.0, "the best so far", best, "carried"))
    second.set_status("passed")
    queue.fail(job, "done", "")

    third = begin(database, "matmul", "h100", "measured")
    play(third, 25.0, "the draft", kind="draft", evidence="measured")
    return first, second, third
