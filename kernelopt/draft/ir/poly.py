"""Sizes and indices as polynomials, so that layouts can be compared for every shape at once."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter

from kernelopt.records.expr import Expr, evaluator, parse, to_python

_serials = itertools.count()
_serial = attrgetter("serial")
_PARAMETERS = "abcd"


@dataclass(frozen=True, eq=False)
class Variable:
    """Two are the same only if they are one object, unless a subclass says otherwise."""

    name: str = field(compare=False)
    hint: int = field(compare=False)
    """Its value at the operator's real shape."""
    serial: int = field(default_factory=_serials.__next__, compare=False, kw_only=True)


@dataclass(frozen=True, eq=False)
class SizeVar(Variable):
    source: str
    """How `forward` reads it, as in `x.shape[0]` or `self.num_groups`."""
    static: bool
    """It does not change from call to call."""


@dataclass(frozen=True)
class Slot(Variable):
    """The index along one dimension of a value."""

    position: int


@dataclass(frozen=True)
class Formula(Variable):
    """What a polynomial cannot say, such as a quotient."""

    expr: Expr
    """Over `a`, `b`, `c` and `d`, which stand for the arguments."""
    arguments: tuple["Poly", ...]

    def code(self, argument_code: Callable[["Poly"], str]) -> str:
        return to_python(self.expr, dict(zip(_PARAMETERS, map(argument_code, self.arguments), strict=False)))


Monomial = frozenset[tuple[Variable, int]]
"""Each variable with its power."""


@dataclass(frozen=True)
class Poly:
    terms: frozenset[tuple[Monomial, int]]

    def __add__(self, other: "Poly | int") -> "Poly":
        return _collected([*self.terms, *poly(other).terms])

    def __mul__(self, other: "Poly | int") -> "Poly":
        pairs = itertools.product(self.terms, poly(other).terms)
        return _collected((_times(left, right), m * n) for (left, m), (right, n) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: "Poly | int") -> "Poly":
        return self + poly(other) * -1

    def __rsub__(self, other: int) -> "Poly":
        return poly(other) - self

    def __floordiv__(self, other: "Poly | int") -> "Poly":
        quotient, rest = self.divided(poly(other))
        if rest.constant is not None and (not rest.constant or poly(other).constant):
            return quotient + rest.hint // poly(other).hint
        return formula("a // b", self, other)

    def divided(self, divisor: "Poly") -> tuple["Poly", "Poly"]:
        """The quotient of the terms that `divisor` divides, and the other terms."""
        if len(divisor.terms) != 1:
            return ZERO, self
        ((below, factor),) = divisor.terms
        quotient, rest = [], []
        for monomial, n in self.terms:
            powers = dict(monomial)
            if n % factor == 0 and all(powers.get(variable, 0) >= power for variable, power in below):
                quotient.append((_times(monomial, below, sign=-1), n // factor))
            else:
                rest.append((monomial, n))
        return Poly(frozenset(quotient)), Poly(frozenset(rest))

    def coefficient(self, variable: Variable) -> "Poly":
        return self.divided(poly(variable))[0] if variable in self.variables else ZERO

    @cached_property
    def hint(self) -> int:
        return sum(n * math.prod(variable.hint for variable in factors) for n, factors in self.monomials)

    @property
    def constant(self) -> int | None:
        return None if self.variables else self.hint

    @cached_property
    def variables(self) -> list[Variable]:
        return sorted({variable for monomial, _ in self.terms for variable, _ in monomial}, key=_serial)

    @property
    def sole(self) -> Variable | None:
        """The variable that it is equal to, if any."""
        return next((variable for variable in self.variables if poly(variable) == self), None)

    @cached_property
    def leaves(self) -> list[Variable]:
        """Its variables, with formulas opened up."""
        leaves = []
        for variable in self.variables:
            if isinstance(variable, Formula):
                leaves += [leaf for argument in variable.arguments for leaf in argument.leaves]
            else:
                leaves.append(variable)
        return list(dict.fromkeys(leaves))

    @cached_property
    def monomials(self) -> list[tuple[int, list[Variable]]]:
        """Each coefficient with its factors, in a fixed order with the constant last."""
        terms = [
            (n, sorted((variable for variable, power in monomial for _ in range(power)), key=_serial))
            for monomial, n in self.terms
        ]
        return sorted(terms, key=lambda term: (not term[1], term[0] < 0, list(map(_serial, term[1]))))

    def substituted(self, values: Mapping[Variable, "Poly"]) -> "Poly":
        def replaced(variable: Variable) -> Poly:
            if isinstance(variable, Formula) and any(leaf in values for leaf in poly(variable).leaves):
                arguments = (argument.substituted(values) for argument in variable.arguments)
                return formula(variable.expr, *arguments, name=variable.name)
            return values.get(variable, poly(variable))

        # New formulas are ordered by when they were made, so make them in a fixed order.
        return sum((product(map(replaced, factors)) * n for n, factors in self.monomials), ZERO)

    def code(self, name: Callable[[Variable], str]) -> str:
        return signed_sum((n, list(map(name, factors))) for n, factors in self.monomials)


def signed_sum(terms: Iterable[tuple[int, list[str]]]) -> str:
    """Python for coefficients, each with its factors."""
    text = ""
    for n, factors in terms:
        written = " * ".join(factors if factors and abs(n) == 1 else [*factors, str(abs(n))])
        if text:
            text += f" - {written}" if n < 0 else f" + {written}"
        else:
            text = f"-{written}" if n < 0 else written
    return text or "0"


def _times(left: Monomial, right: Monomial, sign: int = 1) -> Monomial:
    if not right:
        return left
    powers = dict(left)
    for variable, power in right:
        powers[variable] = powers.get(variable, 0) + sign * power
    return frozenset(item for item in powers.items() if item[1])


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Poly:
    total: dict[Monomial, int] = {}
    for monomial, n in terms:
        total[monomial] = total.get(monomial, 0) + n
    return Poly(frozenset(item for item in total.items() if item[1]))


def poly(value: Poly | Variable | int) -> Poly:
    if isinstance(value, Poly):
        return value
    if isinstance(value, int):
        return Poly(frozenset([(frozenset(), value)] if value else []))
    return Poly(frozenset([(frozenset([(value, 1)]), 1)]))


ZERO, ONE = poly(0), poly(1)


def product(factors: Iterable[Poly]) -> Poly:
    return math.prod(factors, start=ONE)


def slot(position: int) -> Poly:
    return poly(Slot("", 0, position))


def slots(count: int) -> tuple[Poly, ...]:
    return tuple(map(slot, range(count)))


def formula(expr: str | Expr, *arguments: Poly | int, name: str = "") -> Poly:
    """As in `formula("min(a, b)", index, size)`. Of constants, it is a constant."""
    tree, given = parse(expr) if isinstance(expr, str) else expr, tuple(map(poly, arguments))
    hint = int(evaluator(tree)(dict(zip(_PARAMETERS, (argument.hint for argument in given), strict=False))))
    return poly(Formula(name, hint, tree, given) if any(argument.variables for argument in given) else hint)


def as_size(size: Poly, name: str = "") -> Poly:
    """A dimension's size is kept to one product, which makes strides easy to divide."""
    if len(size.terms) > 1:
        return formula("a", size, name=name)
    sole = size.sole
    return formula(sole.expr, *sole.arguments, name=sole.name or name) if isinstance(sole, Formula) else size


def rounded_up(size: Poly, step: int, name: str) -> Poly:
    """Left as it is if it is a multiple at the real shape."""
    return formula(f"(a + {step - 1}) // {step} * {step}", size, name=name) if size.hint % step else size


def cdiv(size: Poly, divisor: Poly | int) -> Poly:
    return (size + divisor - 1) // divisor


def is_static(size: Poly) -> bool:
    return all(isinstance(leaf, SizeVar) and leaf.static for leaf in size.leaves)


def row_major(shape: Iterable[Poly], indices: Iterable[Poly]) -> Poly:
    """The offset of an element in a contiguous tensor."""
    offset = ZERO
    for size, index in zip(shape, indices, strict=True):
        offset = offset * size + index
    return offset
