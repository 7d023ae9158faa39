"""Writes each numeric column as a constant times a monomial: a product of powers of bases.

A *base* is a column that is not itself a product or a power, such as ``x`` or ``log(z)``. With
those two as bases 0 and 1, ``I(3 * x**2 * log(z))`` is 3 times the monomial ((0, 2), (1, 1)).
``I(x**2)``, ``I(x * z)`` and ``poly(x, 3, raw=True)`` thus share the base x, which is centred once
for all of them, and their powers can be formed in double-double.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import chain
from math import isfinite
from numbers import Real
from typing import NamedTuple, TypeAlias

from linform import limits
from linform.design.terms import Variable
from linform.expressions.functions import exponents
from linform.expressions.nodes import Constant, Node, Pure, constant_value

#: Pairs of a base's number and its exponent, in order of the bases.
Monomial: TypeAlias = tuple[tuple[int, int], ...]
Exact: TypeAlias = Fraction | int
#: A constant, and the monomial that it multiplies.
Scaled: TypeAlias = tuple[Exact, Monomial]


class Base(NamedTuple):
    """One column of an expression's values, and whether it was stored in float32."""

    node: Node
    column: int
    float32: bool = False


def product_of(factors: Iterable[tuple[Monomial, int]]) -> Monomial:
    """The product of these monomials, each raised to its power."""
    total: dict[int, int] = {}
    for monomial, power in factors:
        for base, exponent in monomial:
            total[base] = total.get(base, 0) + exponent * power
    return tuple(sorted(pair for pair in total.items() if pair[1]))


def scaled_product(factors: Iterable[tuple[Scaled, int]]) -> Scaled:
    """As `product_of`, with the scales."""
    scale: Exact = 1
    monomials = []
    for (constant, monomial), power in factors:
        scale *= constant**power
        monomials.append((monomial, power))
    return scale, product_of(monomials)


class Monomials:
    """Some numeric variables as monomials. Unless ``expand`` is set, every column is its own base.

    Attributes
    ----------
    bases
        Those of the variables, and then one for each response.
    degrees
        The highest power of each base in any one variable.
    """

    def __init__(
        self, variables: Iterable[Variable], responses: Sequence[Variable], expand: bool
    ) -> None:
        self.bases: list[Base] = []
        self._numbers: dict[str, range] = {}
        self._variables = {variable.code: variable for variable in variables}
        # The columns of the variables that are products of bases. Each other column is a base.
        self._products: dict[str, list[Scaled]] = {}
        for code, variable in self._variables.items():
            if expand and (columns := self._multiplied_out(variable)):
                self._products[code] = columns
            else:
                self._add_bases(variable.node, variable.width, variable.float32)
        self.n_responses = len(responses)
        self.bases += [Base(response.node, 0) for response in responses]
        self.degrees = [1] * len(self.bases)
        for _, monomial in chain.from_iterable(self._products.values()):
            for base, exponent in monomial:
                self.degrees[base] = max(self.degrees[base], exponent)

    def columns(self, code: str) -> list[Scaled]:
        """A variable's columns, in terms of the bases."""
        if code in self._products:
            return self._products[code]
        return [(1, ((base, 1),)) for base in self._numbers[self._variables[code].node.text]]

    def _multiplied_out(self, variable: Variable) -> list[Scaled] | None:
        if not isinstance(node := variable.node, Pure):
            return None
        if node.name == "raw_poly":
            bases = [self._expanded(arg) for arg in node.args]
            powers = exponents(len(bases), int(constant_value(node.options["degree"])))
            return [scaled_product(zip(bases, each, strict=True)) for each in powers]
        return [self._expanded(node)] if variable.width == 1 else None

    def _add_bases(self, node: Node, width: int = 1, float32: bool = False) -> range:
        """The numbers of the bases that are the node's columns. They are added only once."""
        if node.text not in self._numbers:
            self._numbers[node.text] = range(len(self.bases), len(self.bases) + width)
            for column in range(width):
                self.bases.append(Base(node, column, float32))
        return self._numbers[node.text]

    def _expanded(self, node: Node) -> Scaled:
        """Multiply out products, whole powers and constant factors. All else is a base."""
        if constant := _number(node):
            return constant, ()
        name, args = (node.name, node.args) if isinstance(node, Pure) else ("", ())
        last = _number(args[-1]) if args else None
        if name == "multiply":
            return scaled_product((self._expanded(arg), 1) for arg in args)
        if name == "negative" or (name == "divide" and last):
            scale, monomial = self._expanded(args[0])
            return scale / last if last else -scale, monomial
        if name == "square":
            return scaled_product([(self._expanded(args[0]), 2)])
        if name in ("power", "float_power") and last and last in range(1, limits.DEGREE + 1):
            return scaled_product([(self._expanded(args[0]), int(last))])
        return 1, ((self._add_bases(node)[0], 1),)


def _number(node: Node) -> Fraction | None:
    if isinstance(node, Constant) and isinstance(node.value, Real) and isfinite(node.value):
        return Fraction(float(node.value))
    return None
