import json

import pytest
from pydantic import TypeAdapter

from kernelopt.draft.variants import Drafter
from kernelopt.records.operator import Operator, Rules
from kernelopt.targets.catalog import find_target
from support import ROOT

OPERATOR = TypeAdapter(Operator)


@pytest.fixture
def stored():
    """An operator of the golden set, with its graphs. It needs no worker."""
    folder = ROOT / "tests/draft/golden"
    return lambda name: OPERATOR.validate_python(json.loads((folder / f"{name}.json").read_text()))


@pytest.fixture
def graph_and_context(stored):
    def load(name, target, style=None):
        drafter = Drafter(stored(name), find_target(target), Rules())
        return drafter.graphs[0], drafter.context(style or drafter.styles()["default"])

    return load
