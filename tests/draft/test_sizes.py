"""Size expressions and polynomials agree with Python's own arithmetic."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelopt.draft.ir.order import postorder
from kernelopt.draft.ir.poly import ZERO, Formula, SizeVar, cdiv, formula, poly
from kernelopt.records.domain import holds, names_in
from kernelopt.records.expr import evaluator, is_size_name, parse, to_python

seeded = settings(derandomize=True, deadline=None, database=None)
SIZES = {name: SizeVar(name, hint, name, static=False) for name, hint in zip("xyz", (6, 35, 8), strict=True)}
points = st.fixed_dictionaries({name: st.integers(1, 50) for name in SIZES})
leaves = st.sampled_from(list(SIZES)) | st.integers(-9, 9).map(str)


def joined(signs):
    return lambda parts: st.builds("({} {} {})".format, parts, st.sampled_from(signs.split()), parts)


def guards(parts):
    forms = [
        "min({}, {}, {})",
        "({} if {} else {})",
        "({} <= {} < {})",
        "(-{} + (not {}) + math.floor({} / 2))",
    ]
    shaped = st.builds(str.format, st.sampled_from(forms), parts, parts, parts)
    tests = st.builds("(not ({} {} {}))".format, parts, st.sampled_from(["and", "or"]), parts)
    return joined("+ - * // % == != >")(parts) | shaped | tests


def outcome(compute):
    try:
        return compute()
    except ZeroDivisionError:
        return "divides by zero"


def as_poly(text):
    return poly(eval(text, {name: poly(size) for name, size in SIZES.items()}))


def at(size, point):
    """By way of the Python that the draft would write for it."""

    def name(variable):
        return (
            f"({variable.code(lambda part: part.code(name))})"
            if isinstance(variable, Formula)
            else variable.name
        )

    return eval(size.code(name), dict(point))


@seeded
@given(st.recursive(leaves, guards, max_leaves=10), points)
def test_a_tree_has_the_value_of_its_text_and_prints_to_the_same_tree(text, point):
    tree = parse(text)
    assert outcome(lambda: evaluator(tree)(point)) == outcome(lambda: eval(text, {"math": math, **point}))
    assert parse(to_python(tree, {name: name for name in SIZES})) == tree


def test_sympy_and_python_spell_the_same_tree():
    assert parse("Max(1, PythonMod(s0, 4))") == parse("max(1, s0 % 4)")


def test_what_is_not_arithmetic_is_a_name_that_no_size_has():
    assert names_in("math.ceil(s0 / 2) > min(s1, 3) and s0") == ["s0", "s1", "s0"]
    assert names_in("s0 + open(s1)") == ["s0", "open(s1)"]
    assert [name for name in ("batch", "max", "if", "2*n", "math") if is_size_name(name)] == ["batch"]


def test_a_guard_that_divides_by_zero_does_not_hold_unless_it_stops_first():
    assert not holds("8 % (s0 - 1) == 0", {"s0": 1})
    assert holds("s0 == 1 or 8 % (s0 - 1) == 0", {"s0": 1})


polynomials = st.recursive(leaves, joined("+ - *"), max_leaves=8)
divisors = st.sampled_from(["1", "2", "6", "x", "2 * y", "x * z", "x + 1"])


@seeded
@given(polynomials, divisors, points)
def test_a_polynomial_and_its_quotient_hold_at_every_size(text, divisor, point):
    size, below = as_poly(text), as_poly(divisor)
    assert at(size, point) == eval(text, dict(point))
    assert at(size // below, point) == eval(f"{text} // ({divisor})", dict(point))
    assert at(cdiv(size, below), point) == -eval(f"-{text} // ({divisor})", dict(point))
    quotient, rest = size.divided(below)
    assert quotient * below + rest == size


@seeded
@given(polynomials, polynomials, polynomials)
def test_equal_polynomials_have_one_form(first, second, third):
    a, b, c = map(as_poly, (first, second, third))
    assert (a + b) * c == c * b + a * c
    assert a - a == ZERO


@seeded
@given(polynomials, polynomials, points)
def test_substitution_reaches_into_formulas(text, other, point):
    size = formula("max(a, b)", as_poly(text), 3) * poly(SIZES["x"])
    moved = point | {"x": eval(other, dict(point))}
    assert at(size.substituted({SIZES["x"]: as_poly(other)}), point) == at(size, moved)


@pytest.mark.parametrize("length", [3, 50_000])
def test_the_sort_puts_needs_first_however_long_the_chain(length):
    assert postorder([length, 0], lambda n: range(n)[-2:]) == list(range(length + 1))
