"""The draft writes what it wrote before, for both vendors and in every style.

After a change that is meant, `GOLDEN=refresh pytest tests/draft/test_golden.py` rewrites the drafts, and
reads each operator that has no stored graph. Review them with `git diff`.
"""

import os
import runpy

import pytest

from support import ROOT, tomllib, write_operator

GOLDEN = ROOT / "tests/draft/golden"
REPLAY = runpy.run_path(str(ROOT / "experiments/benchmarks/replay.py"))
CASES = tomllib.loads((ROOT / "tests/draft/cases.toml").read_text())
EXAMPLES = {f"example_{path.stem}": path for path in sorted((ROOT / "experiments/operators").glob("*.py"))}
RANDOM = [f"random_{kind}_{seed}" for kind in ("graph", "operator") for seed in range(14)]


def write_source(name, path):
    if name in EXAMPLES:
        path.write_text(EXAMPLES[name].read_text())
    elif case := CASES.get(name):
        init = f"self.m = nn.{case['module']}" if "module" in case else "pass"
        arguments, sizes = case.get("arguments", "x"), case.get("sizes", "")
        write_operator(path, case["forward"], case["inputs"], arguments, init, sizes)
    else:
        import random_operators

        maker, _, seed = name.rpartition("_")
        write_operator(path, *getattr(random_operators, maker)(int(seed)))
    return path


@pytest.mark.parametrize("name", [*CASES, *EXAMPLES, *RANDOM])
def test_the_drafts_are_unchanged(name, tmp_path):
    graphs, expected = GOLDEN / f"{name}.json", GOLDEN / f"{name}.expected"
    if os.environ.get("GOLDEN") == "refresh":
        if not graphs.exists():
            graphs.write_text(REPLAY["read"](write_source(name, tmp_path / f"{name}.py")))
        expected.write_text(REPLAY["drafts"](graphs.read_text()))
    assert expected.exists(), "a new case: run this test with GOLDEN=refresh"
    assert REPLAY["drafts"](graphs.read_text()) == expected.read_text()
