"""The @pl.jit dialect of PyPTO. The marked tests need it in the Python that PYPTO_PYTHON names.

Those that ask for a simulator are skipped unless that installation also has ptoas, simpler and g++-15.
"""

import os
import re
import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import torch

from kernelopt.errors import CandidateError
from kernelopt.languages.pypto_pl.language import platform_of
from kernelopt.languages.pypto_pl.roles import DEVICE_RUNNER
from kernelopt.languages.pypto_pl.worker.memory import GlobalMemory
from kernelopt.languages.pypto_pl.worker.tiles import INSTRUCTIONS, Kind
from kernelopt.languages.registry import find_language
from kernelopt.llm.knowledge import Knowledge
from kernelopt.operators.load import read_operator
from kernelopt.records.execution import Assignment
from kernelopt.records.machine import Device
from kernelopt.records.progress import Progress
from kernelopt.records.rounds import Proposal, Round
from kernelopt.settings import load_settings
from kernelopt.sites import open_gate, open_site
from kernelopt.targets.catalog import find_target
from support import ROOT, cli_json, patch, sql, whole, write_operator

PYTHON = os.environ.get("PYPTO_PYTHON", "")
KERNELS, OPERATORS = ROOT / "experiments/kernels/pypto-pl", ROOT / "experiments/operators"
ADD = (KERNELS / "add.py").read_text()
SUM = "pl.add(left, right)"
LARGER = "pl.sel(pl.cmp(left, right, cmp_type=4), left, right, pl.create_tile([1, 16], dtype=pl.UINT32))"
KNOWLEDGE = Knowledge(None, "pypto-pl")
CARDS = {card.name.removeprefix("pypto-pl/"): card for card in KNOWLEDGE.cards}
needs_pypto = pytest.mark.pypto_pl


def flags(python, target="910b"):
    return ["--target", target, "--language", "pypto", "--pypto-python", python]


def changed(old, new):
    assert old in ADD
    return ADD.replace(old, new)


def hide_ptoas(monkeypatch, folder):
    """PyPTO looks nowhere else once this is set."""
    if not PYTHON:
        pytest.skip("PYPTO_PYTHON names no Python")
    monkeypatch.setenv("PTOAS_ROOT", str(folder))


@contextmanager
def gates(target):
    if not PYTHON:
        pytest.skip("PYPTO_PYTHON names no Python")
    settings = load_settings(target=target, device="none", language="pypto", pypto_python=PYTHON)
    with open_site(settings, Progress()) as site:
        yield lambda path: open_gate(site, read_operator(path, settings), settings, Progress(), False)


@pytest.fixture(scope="module")
def gate_of(tmp_path_factory):
    """With PyPTO alone, whatever else is installed."""
    with ExitStack() as stack:
        with pytest.MonkeyPatch.context() as monkeypatch:
            hide_ptoas(monkeypatch, tmp_path_factory.mktemp("empty"))
            opened = stack.enter_context(gates("910b"))
        yield opened


@pytest.fixture(scope="module")
def add_gate(gate_of):
    with gate_of(OPERATORS / "add.py") as gate:
        yield gate


@contextmanager
def simulating(target, operator):
    with gates(target) as opened, opened(operator) as gate:
        if gate.backend.shortfall:
            pytest.skip(gate.backend.shortfall)
        yield gate


@pytest.fixture(scope="module")
def simulated_gate(tmp_path_factory):
    path = tmp_path_factory.mktemp("add") / "op.py"
    with simulating("910b", write_operator(path, "x + y", "randn(90, 500), randn(90, 500)", "x, y")) as gate:
        yield gate


@pytest.mark.parametrize(
    ("target", "device", "platform"),
    [
        ("a2a3sim", None, "a2a3sim"),
        ("910c", None, "a2a3sim"),
        ("a2a3", Device("3", "Ascend910B3"), "a2a3"),
        ("a5sim", None, "a5sim"),
        ("a5", Device("0", "Ascend950PR"), "a5"),
    ],
)
def test_the_platform_follows_the_target_and_the_card(target, device, platform):
    assert platform_of(find_target(target), device) == platform


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import pypto\n@pypto.frontend.jit\ndef f(): ...", "Leave --pypto-python out"),
        ("import triton\n@triton.jit\ndef f(): ...", "--language triton"),
        ("import pypto.language as pl", "no @pl.jit kernel"),
    ],
)
def test_a_file_in_another_dialect_is_named_as_such(text, message):
    with pytest.raises(CandidateError, match=message):
        find_language("pypto-pl").check_source(text, needs_kernel=True)


@pytest.mark.parametrize(
    ("part", "message"), [("frontend", "has CANN's PyPTO"), ("", "without pypto.language")]
)
def test_a_python_with_another_pypto_is_refused(tmp_path, monkeypatch, part, message):
    (tmp_path / "site/pypto" / part).mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    result = cli_json("check", OPERATORS / "add.py", KERNELS / "add.py", *flags(sys.executable), code=3)
    assert message in result["message"]


@pytest.mark.parametrize(
    ("python", "message"), [("absent", "no such program"), ("true", "not a working Python")]
)
def test_something_that_is_no_python_is_bad_input(python, message):
    result = cli_json("check", OPERATORS / "add.py", KERNELS / "add.py", *flags(python), code=2)
    assert message in result["message"]


def test_a_reduction_keeps_to_the_valid_shape_and_a_wider_result_shows_the_rest():
    tile = Kind((2, 8), torch.float32, (2, 3)).holding(torch.ones(2, 8))
    assert INSTRUCTIONS["row_sum"](Kind((2, 1), torch.float32, (2, 1)), tile).data.tolist() == [[3], [3]]
    wider = INSTRUCTIONS["adds"](Kind((2, 8), torch.float32, (2, 8)), tile, 1.0).data
    assert wider[:, :3].eq(2).all()
    assert wider[:, 3:].isnan().all()


@pytest.mark.parametrize(
    ("first", "second", "races"),
    [
        ("store 1", "store 2", True),
        ("store 1", "store 1", False),
        ("store 1", "load", True),
        ("load", "store 1", True),
        ("load", "load", False),
        ("add 1", "add 2", False),
        ("store 0", "add 2", True),
        ("add 1", "load", True),
    ],
)
def test_iterations_that_overlap_race_unless_their_order_cannot_matter(first, second, races):
    memory, tensor = GlobalMemory(), torch.zeros(4, 8)[1:]

    def access(step, column):
        if step == "load":
            memory.load(tensor, (0, column), (2, 4))
        else:
            memory.store(tensor, (0, column), (2, 4), torch.full((2, 4), float(step[-1])), "add" in step)

    with memory.parallel() as loop, ExitStack() as stack:
        access(first, 0)
        loop.iteration = 1
        access(second, 4)
        if races:
            stack.enter_context(pytest.raises(ValueError, match="race"))
        access(second, 3)


@needs_pypto
@pytest.mark.parametrize(("name", "memory"), [("add", "UB"), ("softmax", "UB"), ("matmul", "L0C")])
def test_the_examples_pass_and_the_verdict_says_what_did_not_run(gate_of, name, memory):
    with gate_of(OPERATORS / f"{name}.py") as gate:
        verdict = gate.judge((KERNELS / f"{name}.py").read_text(), Progress())
    assert (verdict.message, verdict.evidence, verdict.timing) == ("", "none", None)
    assert verdict.memory[memory] >= 64 * 1024
    assert [note.split(":")[0].split(",")[0] for note in verdict.notes] == [
        "PyPTO's simulator a2a3sim has not run",
        "Without ptoas",
    ]


@needs_pypto
@pytest.mark.parametrize(
    ("old", "new", "stage", "message", "card"),
    [
        (SUM, "pl.sub(left, right)", "correctness", "output differs", None),
        ("TILE = 8192", "TILE = 65536", "compile", r"Vec buffer usage \(524288 bytes\) exceeds", "overflow"),
        ("TILE = 8192", "TILE = 1001", "compile", "32-byte aligned.*line 20: left", "ragged-tail"),
        ("pl.min(TILE, size - at)", "TILE", "correctness", "out-of-bounds load.*line 20", "ragged-tail"),
        ("valid_shape=[1, width]", "clamp=True", "correctness", "a device needs them equal", "ragged-tail"),
        ("size, BLOCKS * TILE", "size, 2 * BLOCKS * TILE", "correctness", "never written.*large", None),
        ("[0, at], out", "[0, 0], out", "correctness", "race.*line 22", None),
        ("[0, at], out", "[0, at + at // 9000000], out", "compile", "out-of-bounds store", None),
        (SUM, "pl.tanh(left)", "compile", "Unknown operation 'pl.tanh'.*line 22", None),
        (SUM, "pl.add(left, pl.cast(right, pl.FP16))", "compile", "Cast them to one type", None),
        (SUM, f"pl.cast({SUM}, pl.FP16)", "compile", "Use pl.cast first", None),
        (SUM, "pl.part_add(left, right)", "correctness", "cannot be judged here.*part_add", None),
        ("x.contiguous().view(", "x.reshape(", "correctness", "only contiguous tensors", None),
        ("        return out", "        return x + y", "compile", r"computes `add` for it\. All", None),
        ("        return out", "        return out + x @ y", "compile", "`mm`.*CPU would do", None),
    ],
)
def test_a_faulty_kernel_is_rejected_with_the_cause(add_gate, old, new, stage, message, card):
    source = changed(old, new)
    verdict = add_gate.judge(source, Progress())
    assert (verdict.stage, bool(re.search(message, verdict.message, re.S))) == (stage, True), verdict.message
    if card:
        parent = Round(1, Proposal("model", "", source), verdict, 0)
        assert KNOWLEDGE.choose(add_gate.operator, add_gate.target, parent, Counter())[0] == CARDS[card]


@needs_pypto
def test_a_file_that_would_only_simulate_gets_a_note(add_gate):
    verdict = add_gate.judge(changed(", config=CONFIG", ""), Progress())
    assert verdict.passed, verdict.message
    assert verdict.notes[-1].startswith("As written, add runs on a2a3sim")


@needs_pypto
@pytest.mark.parametrize("name", [name for name, card in CARDS.items() if card.header.example])
def test_the_example_of_a_reference_card_passes(tmp_path, name):
    example = CARDS[name].header.example
    code = re.search(r"^```python\n(.*?)^```", CARDS[name].text, re.M | re.S)[1]
    inputs = ", ".join(example.inputs.values()), ", ".join(example.inputs)
    path = write_operator(tmp_path / "op.py", example.forward, *inputs, example.init)
    with gates("910b") as opened, opened(path) as gate:
        verdict = gate.judge(code if "import" in code else ADD.partition("BLOCKS")[0] + code, Progress())
    assert verdict.passed, verdict.message
    assert not [note for note in verdict.notes if "Not exercised" in note]


@needs_pypto
def test_a_scripted_run_repairs_a_kernel_and_exports_it(tmp_path, monkeypatch):
    hide_ptoas(monkeypatch, tmp_path)
    options = ["--model", "files:replies", "--rounds", 2, "--trials", 3]
    result = cli_json("run", OPERATORS / "add.py", *flags(PYTHON), *options, code=4)
    replies = [
        ('RunConfig(platform="a2a3", device_id=0)', whole(changed("TILE = 8192", "TILE = 65536")), 4),
        ("# The tiles do not fit on the chip", patch("TILE = 65536", "TILE = 8192"), 0),
    ]
    for expected, text, code in replies:
        ((prompt, reply),) = result["awaiting"].items()
        assert expected in Path(prompt).read_text()
        Path(reply).write_text(text)
        result = cli_json("run", "--resume", result["run"], code=code)
    assert sql("SELECT stage FROM rounds ORDER BY number") == [("compile",), (None,)]
    exported = Path(result["kernel"]).read_text()
    assert "has not run" in exported
    assert ADD in exported


@needs_pypto
def test_the_simulator_repeats_the_first_shape(simulated_gate):
    verdict = simulated_gate.judge(ADD, Progress())
    assert verdict.passed, verdict.message
    engines = {(each.split()[0], each.rpartition("(")[2]) for each in verdict.checked}
    assert {("ragged", "interpreter and a2a3sim)"), ("tiny", "interpreter)")} < engines


@needs_pypto
def test_the_simulator_judges_what_the_interpreter_does_not_know(simulated_gate):
    verdict = simulated_gate.judge(changed(SUM, "pl.part_mul(left, right)"), Progress())
    assert verdict.message.startswith("output differs")


@needs_pypto
def test_masks_are_kept_from_the_simulator(simulated_gate):
    source = changed(SUM, f"pl.add({LARGER}, pl.minimum(left, right))").replace("TILE = 8192", "TILE = 4096")
    verdict = simulated_gate.judge(source, Progress())
    assert verdict.passed, verdict.message
    assert all(each.endswith("(interpreter)") for each in verdict.checked)


@needs_pypto
def test_an_error_of_ptoas_names_its_line(simulated_gate):
    verdict = simulated_gate.judge(changed("TILE = 8192", "TILE = 1001"), Progress())
    assert re.search("^ptoas compilation failed.*32-byte aligned.*line 20: left", verdict.message, re.S)


@needs_pypto
def test_the_worker_for_a_card_runs_and_times_on_the_simulator(simulated_gate):
    gate, reference = simulated_gate, simulated_gate._reference
    arguments = {"assignment": Assignment(ADD, gate.target, gate.rules, {}, False), "platform": "a2a3sim"}
    with gate.backend.launcher.worker(DEVICE_RUNNER, 300, **arguments) as runner:
        parcel = reference.inputs_with_expected(gate.samples[0])
        execution, times_us = runner.run_timed(parcel)
        assert (reference.compare(execution.parcel), execution.engine, len(times_us)) == ("", "a2a3sim", 1)
        assert runner.on_host(reference.inputs_only(gate.samples[0])).wall_us


@needs_pypto
def test_a_simulator_as_the_target_runs_every_sample(tmp_path):
    path = write_operator(tmp_path / "op.py", "(x + y).view(7 * 9)", "randn(7, 9), randn(7, 9)", "x, y")
    source = changed("        return out", "        return out.view(-1)").replace('"a2a3"', '"a5"')
    with simulating("a5sim", path) as gate:
        verdict = gate.judge(source, Progress())
    assert (verdict.message, len(verdict.notes)) == ("", 1)
    assert {each.rpartition("(")[2] for each in verdict.checked} == {"interpreter and a5sim)"}
