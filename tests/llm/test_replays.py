import re
import shlex
import shutil
from pathlib import Path

import pytest

from support import ROOT, cli_json, sql

COMMANDS = re.findall(
    r"^kernelopt (.*)", (ROOT / "experiments/recorded/README.md").read_text().replace("\\\n", ""), re.M
)


def replay(command):
    shutil.copytree(ROOT / "experiments", "experiments")
    result = cli_json(*shlex.split(command), "--device", "none")
    assert (result["evidence"], result["stopped_by"]) == ("estimated", "rounds")
    assert not list(Path("experiments").rglob("*.prompt.md"))
    return sql("SELECT task, stage, time_us FROM rounds WHERE kind != 'tuned' ORDER BY number")


@pytest.mark.slow
def test_the_readme_example_repairs_a_kernel_and_speeds_it_up():
    readme = (ROOT / "README.md").read_text().replace("\\\n", "")
    assert " ".join(COMMANDS[0].split()) in " ".join(readme.split())
    given, repaired, fused = replay(COMMANDS[0])
    assert [each[:2] for each in (given, repaired, fused)] == [
        (None, "correctness"),
        ("repair", None),
        ("optimise", None),
    ]
    assert fused[2] < 0.9 * repaired[2]


@pytest.mark.slow
def test_a_matmul_is_written_from_scratch_and_then_made_faster():
    first, *later = replay(COMMANDS[1])
    assert first[:2] == ("convert", None)
    assert min(us for _, stage, us in later if not stage) < 0.9 * first[2]
