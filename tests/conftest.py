import os
from contextlib import ExitStack, closing

import pytest

from kernelopt.history.database import Database
from kernelopt.operators.load import read_operator
from kernelopt.records.progress import Progress
from kernelopt.settings import load_settings
from kernelopt.sites import open_gate, open_site
from kernelopt.targets.catalog import all_targets
from kernelopt.targets.devices import devices_of
from services import Postgres
from support import ScriptedModel


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No test sees the developer's settings, keys or history. Toolchains are shared."""
    for name in list(os.environ):
        if (name.startswith("KERNELOPT_") and name != "KERNELOPT_CACHE") or name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KERNELOPT_DB", str(tmp_path / "history.db"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def gate_for():
    """Opens a gate for an operator. The targets `gpu` and `npu` are whichever GPU or NPU is present."""
    with ExitStack() as stack:
        sites = {}

        def opened(path, target="910b", with_graph=False, **flags):
            device = "none"
            if target in ("gpu", "npu"):
                devices = devices_of("nvidia" if target == "gpu" else "ascend").devices
                present = [each for each in all_targets() for device in devices if device.is_a(each)]
                if not present:
                    pytest.skip("needs an NVIDIA A100, H100 or H200" if target == "gpu" else "needs an NPU")
                target, device = present[0].name, None
            settings = load_settings(target=target, device=device, **flags)
            if (key := (target, device, settings.rules.language)) not in sites:
                sites[key] = stack.enter_context(open_site(settings, Progress()))
            return open_gate(sites[key], read_operator(path, settings), settings, Progress(), with_graph)

        yield opened


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """Where a new history can be made, in each kind of database."""
    if request.param == "sqlite":
        return str(tmp_path / "history.db")
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def database(location):
    with closing(Database(location)) as opened:
        yield opened


@pytest.fixture
def model():
    server = ScriptedModel()
    yield server
    server.shutdown()
    server.server_close()
