"""An exported kernel equals eager or raises, whatever it is called on. OPERATORS=100 tries more of them."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

import kernelopt
from random_operators import HAZARDS, random_operator
from support import cli_process, write_operator

CALLS = Path(__file__).parent / "scripts/odd_calls.py"


def exported(seed, target):
    """The first of the seed's operators for which a kernel passes. The draft does not cover them all."""
    refusals = []
    for attempt in range(6):
        forward, inputs, arguments = random_operator(seed, attempt)
        operator = f"{forward}\non {arguments} = {inputs}, for {target}"
        path = write_operator(Path(f"op{attempt}.py"), forward, inputs, arguments)
        try:
            result = kernelopt.optimize(path, target, trials=0, device="none")
        except kernelopt.BadInput as error:
            result = kernelopt.Result(status="error", message=str(error))
        if result.status == "passed":
            return operator, Path(result.kernel)
        refusals.append(f"{operator}\n{result.message}")
        print(f"no kernel for\n{refusals[-1]}")
    pytest.fail("no kernel passed:\n" + "\n\n".join(refusals))


@pytest.mark.parametrize("seed", range(int(os.environ.get("OPERATORS", len(HAZARDS)))))
@pytest.mark.slow
def test_no_call_differs_silently(seed):
    target = ("910b", "h100")[seed % 2]
    operator, kernel = exported(seed, target)
    done = cli_process("emulate", "--target", target, CALLS, kernel.parent, seed)
    assert done.returncode == 0, f"{operator}\n{done.stderr}"
    calls = json.loads(done.stdout)
    wrong = [
        f"{kind}: {source}\n    {outcome}"
        for kind, source, outcome in calls
        if outcome not in ("served", "refused", "invalid")
    ]
    if wrong:
        pytest.fail("\n".join([operator, str(kernel), *wrong]), pytrace=False)
    counts = Counter(outcome for _, _, outcome in calls)
    summary = "\n".join([operator, *(f"{outcome}: {source}" for _, source, outcome in calls)])
    assert calls[0][::2] == ["example", "served"], summary
    assert counts["served"] >= max(10, counts["refused"] / 2), summary
