import pytest

from support import cli, cli_json, write_operator


@pytest.fixture
def operator(tmp_path):
    init = "self.m = nn.Linear(64, 512)"
    return write_operator(tmp_path / "op.py", "self.m(x).relu().softmax(-1)", "randn(256, 64)", init=init)


def test_it_shows_each_stage_and_why_there_are_two_kernels(operator, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELOPT_CACHE", str(tmp_path / "cache"))
    done = cli("explain", operator, "--target", "910b", "--source")
    assert done.returncode == 0, done.stderr
    headings = [line[3:] for line in done.stdout.splitlines() if line.startswith("== ")]
    stages = ["lower", "implement_matmuls", "split_reductions", "fuse", "schedule"]
    assert headings == [*stages, "why 2 kernels", "source"]
    assert "It stores `linear`, because on this target a dot shares its kernel" in done.stdout
    assert not (tmp_path / "cache").exists(), "no toolchain is needed"


def test_json_has_the_reasons_and_the_configs_of_the_chosen_variant(operator):
    own = cli_json("explain", operator, "--target", "h100", "--precision", "tf32")
    assert [kernel["stores"][0]["reason"] for kernel in own["graphs"][0]["kernels"]] == ["NO_ROOM", "RESULT"]
    assert 'input_precision="tf32"' in own["source"]
    library = cli_json("explain", operator, "--target", "h100", "--variant", "library")
    (kernel,) = library["graphs"][0]["kernels"]
    assert kernel["fuses"] == ["linear", "relu", "softmax"]
    assert kernel["config"]["reduction"] == [{"axes": [1], "tile": "cols", "whole": True}]


@pytest.mark.parametrize(
    ("forward", "flags", "says"),
    [
        ("x.cummax(0).values", ["--target", "910b"], "has no draft: the draft does not cover cummax"),
        ("x.nonsense()", ["--target", "910b"], "nonsense"),
        (
            "(x @ x).relu()",
            ["--target", "910b", "--strict", "--variant", "library"],
            "It has: default, looping",
        ),
        ("x + 1", [], "no target"),
        ("x + 1", ["--target", "z80"], "z80"),
    ],
)
def test_what_cannot_be_explained_is_bad_input(tmp_path, forward, flags, says):
    result = cli_json("explain", write_operator(tmp_path / "op.py", forward, "randn(32, 32)"), *flags, code=2)
    assert result["status"] == "error"
    assert says in result["message"]
