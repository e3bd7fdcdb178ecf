import json

import pytest

from support import OPERATORS, cli, write_operator

GOOD = OPERATORS / "add_relu.py"


def assert_refused(arguments, says, code=2):
    done = cli(*arguments, "--json")
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    assert done.stderr.count("error: ") == 1
    assert says in done.stderr
    assert json.loads(done.stdout)["status"] == "error"
    assert says in json.loads(done.stdout)["message"]


@pytest.mark.parametrize(
    ("arguments", "says", "code"),
    [
        (["run", "nowhere.py", "--target", "910b"], "operator file not found: nowhere.py", 2),
        (["run", ".", "--target", "910b"], "Is a directory", 2),
        (["run", GOOD, "--target", "911"], "unknown target '911'. Known targets: 910b", 2),
        (["run", GOOD], "pass --target", 2),
        (["run", GOOD, "--target", "910b", "--no-draft"], "without --model", 2),
        (["run", GOOD, "--target", "910b", "--precision", "fp4"], "precision = 'fp4'", 2),
        (["run", GOOD, "--target", "910b", "--out", GOOD], "is not a folder", 2),
        (["run", GOOD, "--target", "h100", "--device", "99"], "no such device", 3),
        (["run", GOOD, "--target", "910b", "--device", "0"], "no such device; 0 Ascend devices", 3),
        (["run", "--resume", "abc"], "there is no run 'abc'", 2),
        (["check", GOOD, "nowhere.py", "--target", "910b"], "kernel file not found", 2),
        (["history", "show", "%"], "there is no run '%'", 2),
    ],
)
def test_bad_arguments(arguments, says, code):
    assert_refused(arguments, says, code)


def test_a_syntax_error(tmp_path):
    path = write_operator(tmp_path / "op.py", "x +", "rand(4)")
    assert_refused(["run", path, "--target", "910b"], "syntax error on line 15")


def test_an_operation_that_the_draft_lacks(tmp_path):
    path = write_operator(tmp_path / "op.py", "x.cummax(0).values", "rand(4)")
    assert_refused(["run", path, "--target", "910b"], "nothing else to fuse. Name a model with --model")
