"""What a model may ask before it answers, and what it gets back."""

from pathlib import Path

import pytest

import kernelopt
from kernelopt.llm.questions import answer
from kernelopt.llm.replies import Question
from support import HONEST, OPERATORS, cli_json, patch, whole

OPERATOR = OPERATORS / "small_add_relu.py"
GOOD = (HONEST / "add_relu.py").read_text()
OVERFLOWING = GOOD.replace("BLOCK = 1024", "BLOCK = 65536")
SMALLER = patch("BLOCK = 65536", "BLOCK = 2048")


def optimize(server, rounds=1, **more):
    settings = {"model": "scripted", "draft": False, "trials": 0} | more
    return kernelopt.optimize(OPERATOR, "910b", api_base=server.url, rounds=rounds, **settings)


def test_a_file_is_compiled_patched_and_offered_in_one_round(model):
    model.replies = [f"Compile:\n```python\n{OVERFLOWING}```", f"Compile:\n{SMALLER}", "Change: it fits now"]
    result = optimize(model)
    first, second, third = model.prompts
    assert "ub overflow" in second.removeprefix(first)
    assert "It compiles" in third.removeprefix(second) and "UB " in third.removeprefix(second)
    assert result.status == "passed" and "BLOCK = 2048" in Path(result.kernel).read_text()
    run = cli_json("history", "show", result.run)
    assert (len(run["rounds"]), len(run["requests"])) == (1, 2)


def test_a_compiled_file_is_still_at_hand_after_a_pause():
    replies = [f"Compile:\n```python\n{OVERFLOWING}```", "API: tl.arange", f"Change: smaller\n{SMALLER}"]
    flags = ("--target", "910b", "--model", "files:replies", "--no-draft", "--rounds", 1, "--trials", 0)
    result = cli_json("run", OPERATOR, *flags, code=4)
    for reply, code in zip(replies, (4, 4, 0), strict=True):
        Path(*result["awaiting"].values()).write_text(reply)
        result = cli_json("run", "--resume", result["run"], code=code)
    assert "BLOCK = 2048" in Path(result["kernel"]).read_text()


def test_questions_stay_within_the_budget(model):
    model.replies = ["API: tl.load"] * 4
    result = optimize(model, run_tokens=3000, draft=True, stop_floor=0)
    assert (len(model.prompts), result.stopped_by) == (2, "tokens")


def test_the_prompts_of_a_run_begin_alike(model):
    model.replies = [whole(OVERFLOWING), SMALLER, patch("BLOCK = 2048", "BLOCK = 4096")]
    optimize(model, 3, stop_floor=0, recall=False)
    starts = {prompt.partition("- Modules are in")[0] for prompt in model.prompts}
    assert len(starts) == 1 and "# The operator" in starts.pop()


@pytest.mark.parametrize(("target", "instruction"), [("910b", "hivm.hir.load"), ("h100", "tt.load")])
def test_the_ir_of_a_line_and_an_entry_of_the_api(gate_for, target, instruction):
    with gate_for(OPERATOR, target) as gate:

        def ask(kind, text):
            return answer(Question(kind, text), GOOD, gate, None).text

        assert (
            instruction in (loads := ask("ir", "tl.load("))
            and "hir.store" not in loads
            and "tt.store" not in loads
        )
        assert "store" in ask("ir", "def add_relu(")
        assert "No IR" in ask("ir", "import torch")
        assert "def arange(start, end" in ask("api", "tl.arange")
        assert "cumsum" in ask("api", "tl.cum_sum")
        assert "No function" in ask("api", "os.system")


@pytest.mark.parametrize(
    ("language", "name"),
    [
        pytest.param("tilelang", "alloc_ub", marks=pytest.mark.tilelang),
        pytest.param("pypto", "set_vec_tile_shapes", marks=pytest.mark.pypto),
    ],
)
def test_other_languages_answer_too(gate_for, language, name):
    with gate_for(OPERATOR, language=language) as gate:
        assert f"def {name}(" in answer(Question("api", f"T.{name}"), "", gate, None).text
        assert "imports triton" in answer(Question("compile", ""), GOOD, gate, None).text
