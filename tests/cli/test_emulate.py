import ast
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import kernelopt
from support import KERNELOPT, cli_process, write_operator

SCRIPT = Path(__file__).with_name("scripts") / "device.py"
CHECKS = [
    node.name
    for node in ast.parse(SCRIPT.read_text()).body
    if isinstance(node, ast.FunctionDef) and node.name.startswith("check_") and node.name != "check_inductor"
]
TARGETS = ["910b", pytest.param("h100", marks=pytest.mark.slow)]
SURROUNDINGS = """\
import atexit, os, pickle, sys
import beside, installed

class Own:
    pass

print(__name__, __file__, __spec__, sys.argv, sys.path[0], os.getcwd(), os.environ["OWN_API_KEY"])
print(input(), file=sys.stderr)
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own())))))
sys.exit(7)
"""
LOADING = """\
import torch, kernelopt
from op import Model

x, plain = torch.randn(24, 64, device="npu"), Model()
for module in (kernelopt.load("op.py", allow_estimated=True), kernelopt.apply(Model(), allow_estimated=True)):
    torch.testing.assert_close(module.cuda()(x), plain(x))
    module(x.clone().requires_grad_()).sum().backward()
    print(module.forward.kernel_calls, module.forward.fallbacks)
"""


@pytest.fixture(scope="module", params=TARGETS)
def target(request, tmp_path_factory):
    """With its toolchain installed, so that nothing is said about that."""
    (script := tmp_path_factory.mktemp("first") / "empty.py").touch()
    done = cli_process("emulate", "--target", request.param, script)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    return request.param


def outcomes_of(target, checks):
    done = cli_process("emulate", "--target", target, SCRIPT, target, *checks)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def outcomes(target):
    return outcomes_of(target, CHECKS)


def as_under_python(target, *command, **options):
    plain = subprocess.run([sys.executable, *command], capture_output=True, text=True, **options)
    done = cli_process("emulate", "--target", target, *command, **options)
    assert (done.returncode, done.stdout, done.stderr) == (plain.returncode, plain.stdout, plain.stderr)
    return done


@pytest.mark.parametrize("check", CHECKS)
def test_a_program_for_a_device(outcomes, check):
    assert outcomes[check] == "ok", outcomes[check]


@pytest.mark.slow
def test_inductor_compiles_for_the_cpu(target):
    assert outcomes_of(target, ["check_inductor"]) == {"check_inductor": "ok"}


@pytest.mark.slow
def test_the_script_has_its_own_arguments_streams_and_environment(target, monkeypatch):
    for name, text in {"own/script.py": SURROUNDINGS, "own/beside.py": "", "site/installed.py": ""}.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=os.pathsep)
    monkeypatch.setenv("OWN_API_KEY", "kept")
    arguments = ["--", "--target", "other", "--help", "", "two words", "-x"]
    done = as_under_python(target, "own/script.py", *arguments, input="typed\n")
    assert (done.returncode, done.stderr, repr(arguments)[1:] in done.stdout) == (7, "typed\n", True)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("def fail():\n    raise KeyError('lost')\n\nfail()\n", 1),
        ("def (\n", 1),
        ("import signal\nsignal.raise_signal(signal.SIGINT)\n", -signal.SIGINT),
    ],
    ids=["exception", "syntax", "ctrl-c"],
)
@pytest.mark.slow
def test_a_failure_is_reported_as_python_does(target, text, code):
    Path("script.py").write_text(text)
    assert as_under_python(target, "script.py").returncode == code


def test_a_signal_reaches_the_script():
    Path("script.py").write_text("print('ready', flush=True)\ninput()\n")
    command = [*KERNELOPT, "emulate", "--target", "h100", "script.py"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.terminate()
        assert process.wait(60) == -signal.SIGTERM


@pytest.mark.slow
def test_load_and_apply_take_the_emulated_targets_kernel(target):
    write_operator(Path("op.py"), "(x * 2).softmax(-1)", "randn(24, 64)")
    assert kernelopt.optimize("op.py", target, trials=0, device="none").status == "passed"
    Path("script.py").write_text(LOADING)
    done = cli_process("emulate", "--target", target, "script.py")
    assert (done.returncode, done.stdout) == (0, "1 1\n1 1\n"), done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--target 910b", "SCRIPT.py"),
        ("--target 910b absent.py", "cannot read the script absent.py: No such file"),
        ("--target 910b .", "Is a directory"),
        ("--target z80 script.py", "unknown target 'z80'"),
        ("script.py", "no target"),
        ("script.py --target 910b", "pass --target before the script"),
    ],
)
def test_bad_input(arguments, message):
    Path("script.py").write_text("print('ran')\n")
    done = cli_process("emulate", *arguments.split())
    assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True), done.stderr
