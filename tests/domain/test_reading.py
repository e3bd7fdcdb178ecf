"""What the reader finds out about an operator's domain."""

import pytest

from kernelopt.errors import BadInput
from support import write_operator


@pytest.fixture
def domain_of(gate_for, tmp_path):
    def read(forward, inputs, arguments="x", more="", **options):
        flags = {name: options.pop(name) for name in ("eval", "fixed_shapes") if name in options}
        path = write_operator(tmp_path / "op.py", forward, inputs, arguments, **options)
        path.write_text(path.read_text() + more)
        with gate_for(path, "h100", **flags) as gate:
            return gate.operator.description.domain

    return read


@pytest.mark.parametrize(
    ("forward", "inputs", "overloads"),
    [
        ("x + y", "randn(8, 8), randn(8)", ["x: float32[s0, s1], y: float32[s1]; s0 >= 0; s1 >= 0"]),
        (
            "x / math.sqrt(x.shape[1]) / len(y)",
            "randn(8, 8), randn(8)",
            ["x: float32[s0, s1], y: float32[s2]; s0 >= 0; s1 >= 0; s2 >= 0"],
        ),
        (
            "x[:, ::2] * x[:, 1::2] + y[: len(x), None]",
            "randn(8, 16), randn(100)",
            ["x: float32[s0, s1], y: float32[s2]; s0 >= 0; s1 >= 2; s1 % 2 == 0; s2 >= 1; s0 <= s2"],
        ),
        (
            "x * 2 if len(x) < 500 else x * y",
            "randn(8), randn(())",
            ["x: float32[s0], y: float32[]; 0 <= s0 <= 499", "x: float32[s0], y: float32[]; s0 >= 500"],
        ),
        (
            "x * 2 if len(x) == 1 else x * y",
            "randn(8), randn(())",
            ["x: float32[s0], y: float32[]; s0 >= 2", "x: float32[1], y: float32[]"],
        ),
        (
            "F.layer_norm(x, (8,)) + y",
            "randn(1, 8), randn(1, 8)",
            [
                "x: float32[1, 8], y: float32[1, 8]",
                "x: float32[s0, 8], y: float32[s0, 8]; s0 >= 0",
                "x: float32[s0, 8], y: float32[1, 8]; s0 >= 0",
            ],
        ),
        (
            "x + y if x.sum() > 0 else x",
            "rand(8, 8), rand(8, 8)",
            ["x: float32[s0, s1], y: float32[s0, s1]; s0 >= 0; s1 >= 0"],
        ),
        (
            "x[y] + x.index_select(1, y // 2).sum()",
            "randn(8, 8), randint(0, 8, (5,))",
            [
                "x: float32[s0, s1], y: int64[s2]; s0 >= 0; s1 >= 0; s2 >= 0; "
                "-(x.shape[0]) <= y < x.shape[0]; 0 <= each index from y < x.shape[1]"
            ],
        ),
    ],
    ids=[
        "equal_by_chance",
        "arithmetic",
        "guards",
        "branch",
        "branch_at_one",
        "one_row",
        "no_trace",
        "indices",
    ],
)
def test_sizes_are_as_free_as_the_operator_leaves_them(domain_of, forward, inputs, overloads):
    assert list(map(str, domain_of(forward, inputs, "x, y").overloads)) == overloads


def test_a_float_is_free_unless_the_operator_branches_on_it(domain_of):
    domain = domain_of(
        "x.softmax(dim) * scale * self.gain + (1 if bound * 2 > 1 and self.edge < 9 else 2)",
        "randn(8, 8), -0.5, 3.0",
        "x, scale, bound, dim=-1",
        init="self.gain, self.edge = sizes",
        init_inputs="2.0, 4.0",
    )
    assert list(map(str, domain.overloads[0].plain)) == ["scale < 0", "bound == 3.0", "dim == -1"]
    assert {str(each) for each in domain.attributes} == {"gain > 0", "edge == 4.0"}


def test_only_modes_that_matter_are_kept(domain_of):
    init = "self.norm, self.drop, self.off = nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Dropout(0.0)"
    domain = domain_of("self.off(self.drop(self.norm(x)))", "randn(4, 8)", init=init)
    assert (domain.modes, domain.dropout) == ({"norm": True, "drop": False}, True)
    assert domain_of("F.dropout(x, 0.1, self.training) + 1", "randn(4)", eval=True).modes == {"": False}


def test_dropout_that_no_mode_switches_off_is_refused(domain_of):
    with pytest.raises(BadInput, match=r"has dropout that is on.*training=self\.training"):
        domain_of("F.dropout(x, 0.1) + 1", "randn(4, 8)")


def declaring(shapes):
    return f"\n\ndef get_dynamic_shapes():\n    from torch.export import Dim\n    return {shapes}\n"


def test_declared_ranges_replace_the_default(domain_of):
    shapes = "{'x': {0: (n := Dim('tokens', min=1, max=512))}, 'y': (n, Dim.STATIC)}"
    domain = domain_of("x * 2, y + 1", "randn(1, 8), randn(1, 8)", "x, y", declaring(shapes))
    assert str(domain.overloads[-1]) == "x: float32[tokens, 8], y: float32[tokens, 8]; 1 <= tokens <= 512"
    (even,) = domain_of("x + 1", "randn(8, 6)", more=declaring("[{1: 2 * Dim('half', max=50)}]")).overloads
    assert str(even) == "x: float32[8, s0]; 2 <= s0 <= 100; s0 % 2 == 0"


@pytest.mark.parametrize(
    ("shapes", "says"),
    [
        ("{'z': None}", "names 'z', which forward"),
        ("[None, None]", "a list of 1"),
        ("{'x': {5: Dim('n')}}", "axis 5 of x"),
        ("{'x': {0: 'n'}}", "Use torch.export.Dim"),
        ("{'x': Dim('n')}", "must give x a dict"),
        ("{'x': {0: Dim('n', max=4)}}", r"x.shape\[0\] is 8 in a case, outside"),
        ("{'x': [Dim('n'), Dim('n')]}", r"x.shape\[1\] is 6.*n"),
    ],
)
def test_a_wrong_declaration_is_named(domain_of, shapes, says):
    with pytest.raises(BadInput, match=says):
        domain_of("x + 1", "randn(8, 6)", more=declaring(shapes))


def test_sizes_that_a_guard_couples_reach_one_together(domain_of):
    (overload,) = domain_of("x.flatten() + y.flatten()", "randn(2, 9), randn(2, 9)", "x, y").overloads
    assert not overload.broken({"s0": 1, "s1": 9, "s2": 1, "s3": 9})
    assert overload.broken({"s0": 1, "s1": 9, "s2": 2, "s3": 9})


def test_a_guard_that_few_sizes_break_is_kept(domain_of):
    domain = domain_of("x * 2 if len(x) != 8 * len(y) + 8 else x", "randn(30), randn(5)", "x, y")
    assert domain.overloads[0].broken({"s0": 48, "s1": 5})
    assert not domain.overloads[0].broken({"s0": 49, "s1": 5})
