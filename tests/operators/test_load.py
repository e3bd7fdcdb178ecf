import pytest

from kernelopt.errors import BadInput
from support import write_operator


def test_an_input_larger_than_memory_is_read_and_checked_at_small_shapes(gate_for, tmp_path):
    path = write_operator(tmp_path / "op.py", "x.relu()", "rand(2**20, 2**20).cuda()")
    with gate_for(path) as gate:
        assert gate.operator.cases[0].bytes == 8 * 2**40
        assert len(gate.samples) > 5


def test_labels_stay_inside_their_reduced_dimension(gate_for, tmp_path):
    inputs = "rand(4096, 4096), randint(0, 4096, (4096,))"
    with gate_for(write_operator(tmp_path / "op.py", "F.cross_entropy(x, y)", inputs, "x, y")) as gate:
        assert gate.samples[0].shapes == ((37, 301), (37,))


@pytest.mark.parametrize(
    ("forward", "inputs", "edit", "says"),
    [
        ("x", "rand(4)", ("class Model", "class Net"), "defines no class Model"),
        ("x", "rand(4)", ("def get_inputs", "def inputs"), "has no cases"),
        ("x", "rand(4)", ("import math", "import nonesuch"), "importing it raised ModuleNotFoundError"),
        ("x", "rand(4)", ("import math", "raise SystemExit(0)"), "importing it raised SystemExit"),
        ("x", "rand(4)", ("[rand(4)]", "rand(4)"), "must return a list of arguments, not Tensor"),
        (
            "x @ x",
            "rand(4, 5)",
            ("", ""),
            r"(?s)Model.forward\(\) raised RuntimeError.*line 15: return x @ x",
        ),
        ("None", "rand(4)", ("", ""), "returns no tensor"),
        ("x + torch.randn_like(x)", "rand(4)", ("", ""), "draws random numbers"),
        ("x", "rand(4), lambda: 0", ("", ""), "what get_inputs.. returns cannot be passed on"),
    ],
)
def test_a_broken_operator_is_explained(gate_for, tmp_path, forward, inputs, edit, says):
    path = write_operator(tmp_path / "op.py", forward, inputs)
    path.write_text(path.read_text().replace(*edit))
    with pytest.raises(BadInput, match=says), gate_for(path):
        pass


def test_a_reference_that_raises_only_on_real_values(gate_for, tmp_path):
    path = write_operator(tmp_path / "op.py", "x[y]", "rand(9, 9), torch.full((5,), 77777)", "x, y")
    with gate_for(path) as gate, pytest.raises(BadInput, match="raised IndexError"):
        _ = gate.samples
