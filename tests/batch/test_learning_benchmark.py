"""The benchmark that compares a history with none."""

import subprocess
import sys
from pathlib import Path

import pytest

from support import HONEST, ROOT, whole, write_operator

GOOD = whole((HONEST / "add_relu.py").read_text())


def benchmark():
    script = [sys.executable, ROOT / "experiments/benchmarks/learning.py", "--model", "files:replies"]
    flags = ["--lessons", "lessons.toml", "--tasks", "tasks.toml", "--rounds", "1", "--jobs", "1"]
    return subprocess.run([*script, *flags], capture_output=True, text=True)


def answer(part, reply):
    (prompt,) = Path("replies", part).rglob("*.prompt.md")
    Path(str(prompt).replace(".prompt.", ".reply.")).write_text(reply)
    return prompt.read_text()


@pytest.mark.slow
def test_only_one_setting_sees_the_history_and_each_is_scored_by_its_own_reply():
    for name, rows in ("lessons", 99), ("tasks", 70):
        write_operator(Path(f"{name}.py"), "F.relu(x + y)", f"rand({rows}, 512), rand({rows}, 512)", "x, y")
        Path(f"{name}.toml").write_text(
            f'target = "910b"\ndraft = false\ntrials = 0\nrounds = 1\noperators = ["{name}.py"]\n'
        )
    assert benchmark().returncode == 4
    answer("lessons", GOOD.replace("BLOCK = 1024", "BLOCK = 1024  # from the lesson"))
    assert "2 prompts wait" in benchmark().stderr
    report = Path("kernelopt-out/learning/lessons/report.md").read_text()
    assert "Cost: unknown. 1 model rounds took about" in report
    assert "from the lesson" in answer("memory", GOOD)
    assert "from the lesson" not in answer("no-memory", GOOD.replace("BLOCK = 1024", "BLOCK = 65536"))

    table = benchmark().stdout
    assert "| passed on the first try | 1 of 1, 100% (21% to 100%) | 0 of 1, 0% (0% to 79%) | +100% " in table
    assert "| time of the best in us, of 0 |  |  |  |" in table
    # The lesson's kernel serves this task as it is.
    assert "| rounds to the same speed | 0.00 (0.00 to 0.00) | 2.00 (2.00 to 2.00) | -2.00 " in table
