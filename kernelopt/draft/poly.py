"""Sizes and indices as polynomials, so that layouts can be compared for every shape at once."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Variable:
    """Two are the same only if they are one object, unless a subclass says otherwise."""

    name: str = field(compare=False)
    value: int = field(compare=False)
    """At the operator's real shape."""
    serial: int = field(default_factory=_serials.__next__, compare=False, kw_only=True)


@dataclass(frozen=True, eq=False)
class Size(Variable):
    """Read from a tensor or a module."""

    static: bool
    """It does not change from call to call."""


@dataclass(frozen=True)
class Slot(Variable):
    """The index along one dimension of a value."""

    position: int


@dataclass(frozen=True)
class Formula(Variable):
    """What a polynomial cannot say, such as a quotient."""

    template: str
    arguments: tuple["Poly", ...]


Monomial = frozenset[tuple[Variable, int]]


@dataclass(frozen=True)
class Poly:
    terms: frozenset[tuple[Monomial, int]]

    def __add__(self, other: "Poly | int") -> "Poly":
        return _collected([*self.terms, *poly(other).terms])

    def __mul__(self, other: "Poly | int") -> "Poly":
        return _collected(
            (frozenset((Counter(dict(one)) + Counter(dict(two))).items()), left * right)
            for one, left in self.terms
            for two, right in poly(other).terms
        )

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: "Poly | int") -> "Poly":
        return self + poly(other) * -1

    def __rsub__(self, other: int) -> "Poly":
        return poly(other) - self

    def __floordiv__(self, other: "Poly | int") -> "Poly":
        quotient, rest = self.divided(poly(other))
        if rest.constant is not None and (not rest.constant or poly(other).constant):
            return quotient + rest.value // poly(other).value
        return formula("{0} // {1}", self, other)

    def divided(self, divisor: "Poly") -> tuple["Poly", "Poly"]:
        """The quotient of the terms that `divisor` divides, and the other terms."""
        if len(divisor.terms) != 1:
            return ZERO, self
        ((below, factor),) = divisor.terms
        powers = Counter(dict(below))
        whole = {term for term in self.terms if term[1] % factor == 0 and Counter(dict(term[0])) >= powers}
        quotient = ((frozenset((Counter(dict(each)) - powers).items()), n // factor) for each, n in whole)
        return _collected(quotient), Poly(self.terms - whole)

    def coefficient(self, variable: Variable) -> "Poly":
        return self.divided(poly(variable))[0]

    @property
    def value(self) -> int:
        return sum(n * math.prod(each.value**power for each, power in own) for own, n in self.terms)

    @property
    def constant(self) -> int | None:
        return None if self.variables else self.value

    @property
    def variables(self) -> list[Variable]:
        return sorted({each for own, _ in self.terms for each, _ in own}, key=lambda each: each.serial)

    @property
    def sole(self) -> Variable | None:
        """The variable that it is equal to, if any."""
        return next((each for each in self.variables if poly(each) == self), None)

    def leaves(self) -> list[Variable]:
        """With formulas opened up."""
        found = []
        for each in self.variables:
            inner = (
                [leaf for one in each.arguments for leaf in one.leaves()]
                if isinstance(each, Formula)
                else [each]
            )
            found += inner
        return list(dict.fromkeys(found))

    def substituted(self, values: Mapping[Variable, "Poly"]) -> "Poly":
        def replaced(each: Variable) -> Poly:
            if isinstance(each, Formula) and any(leaf in values for leaf in poly(each).leaves()):
                return formula(
                    each.template, *(one.substituted(values) for one in each.arguments), name=each.name
                )
            return values.get(each, poly(each))

        # New formulas are ordered by when they were made, so make them in a fixed order.
        return sum((product(map(replaced, factors)) * n for n, factors in self.monomials()), ZERO)

    def monomials(self) -> list[tuple[int, list[Variable]]]:
        """Each factor with its variables, in a fixed order with the constant last."""
        found = [
            (n, sorted((each for each, k in own for _ in range(k)), key=lambda each: each.serial))
            for own, n in self.terms
        ]
        return sorted(found, key=lambda item: (not item[1], item[0] < 0, [each.serial for each in item[1]]))

    def code(self, name: Callable[[Variable], str]) -> str:
        return signed_sum((n, [name(each) for each in own]) for n, own in self.monomials())


def signed_sum(products: Iterable[tuple[int, list[str]]]) -> str:
    text = ""
    for n, factors in products:
        written = " * ".join([*factors, *[str(abs(n))] * (abs(n) != 1 or not factors)])
        text += (f" {'-' if n < 0 else '+'} " if text else "-" * (n < 0)) + written
    return text or "0"


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Poly:
    total: Counter[Monomial] = Counter()
    for monomial, factor in terms:
        total[monomial] += factor
    return Poly(frozenset(item for item in total.items() if item[1]))


def poly(value: Poly | Variable | int) -> Poly:
    if isinstance(value, Poly):
        return value
    return _collected([(frozenset(), value) if isinstance(value, int) else (frozenset([(value, 1)]), 1)])


ZERO, ONE = poly(0), poly(1)


def product(factors: Iterable[Poly]) -> Poly:
    return math.prod(factors, start=ONE)


def slot(position: int) -> Poly:
    return poly(Slot("", 0, position))


def formula(template: str, *arguments: Poly | int, name: str = "") -> Poly:
    """`template` is Python over `{0}`, `{1}` and so on."""
    given = tuple(map(poly, arguments))
    value = int(eval(template.format(*(f"({each.value})" for each in given))))
    return poly(Formula(name, value, template, given) if any(each.variables for each in given) else value)


def as_size(size: Poly, name: str = "") -> Poly:
    """A dimension's size is kept to one product, which makes strides easy to divide."""
    if len(size.terms) > 1:
        return formula("{0}", size, name=name)
    sole = size.sole
    return (
        formula(sole.template, *sole.arguments, name=sole.name or name) if isinstance(sole, Formula) else size
    )


def rounded_up(size: Poly, step: int, name: str) -> Poly:
    """Left as it is if it is a multiple at the real shape."""
    return formula(f"({{0}} + {step - 1}) // {step} * {step}", size, name=name) if size.value % step else size


def cdiv(size: Poly, divisor: Poly | int) -> Poly:
    return (size + divisor - 1) // divisor


def is_static(size: Poly) -> bool:
    return all(isinstance(leaf, Size) and leaf.static for leaf in size.leaves())
