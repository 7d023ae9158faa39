"""Expands the operators in patsy's parse tree into terms.

patsy's own expansion recurses once per term, cannot be stopped as terms multiply, and quietly
turns ``x*x`` into ``x``.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NoReturn, TypeAlias

from linform import limits
from linform.expressions.punctuation import Span, pointed_error
from linform.expressions.quoting import NAME, STRING, outside_quotes, quote

Term: TypeAlias = tuple[str, ...]

DOT = "."
# Factors handled in one expansion, which may form the same terms over and over.
_MOST_WORK = 250 * limits.TERMS
_WORK_PER_TERM = 10


@dataclass
class _Sum:
    """Terms by their set of factors. ``intercept`` is None until a 0 or 1 settles it."""

    terms: dict[frozenset[str], Term] = field(default_factory=dict)
    intercept: bool | None = None


class Expansion:
    def __init__(self, text: str, others: tuple[str, ...]) -> None:
        self.text = text
        self.others = others
        self.spans: dict[str, Span] = {}
        self.squares: dict[str, str] = {}
        self.depth = 0
        self.work = 0

    def _refuse(self, message: str, node: Any) -> NoReturn:
        raise pointed_error(message, self.text, _span(node))

    def response(self, tree: Any) -> str:
        left = tree.args[0]
        if left.type != "PYTHON_EXPR" or left.token.extra == DOT:
            self._refuse(
                "The left of '~' must be one response. For arithmetic, wrap it: I(a + b) ~ x. "
                "For several responses, fit each in turn.",
                left,
            )
        self.spans[left.token.extra] = _span(left)
        return str(left.token.extra)

    def terms(self, tree: Any) -> tuple[Term, ...]:
        """Those of the right side. The intercept comes first, unless it was removed."""
        right = self._evaluate(tree.args[1])
        if right.intercept is not False:
            return ((), *right.terms.values())
        if not right.terms:
            self._refuse("The formula leaves no term to fit.", tree.args[1])
        return tuple(right.terms.values())

    def _evaluate(self, node: Any) -> _Sum:
        """Walk down the left of the tree in a loop: a long sum is that deep."""
        self.depth += 1
        if self.depth > 4 * limits.NESTING:
            self._refuse("The formula is nested too deeply.", node)
        spine = []
        while len(node.args) == 2:
            spine.append(node)
            node = node.args[0]
        total = self._operand(node)
        for operation in reversed(spine):
            total = self._operate(total, operation)
        self.depth -= 1
        return total

    def _operand(self, node: Any) -> _Sum:
        if node.type == "+":
            return self._evaluate(node.args[0])
        if node.type == "-":
            if node.args[0].type not in ("ZERO", "ONE"):
                self._refuse("A leading '-' applies only to 0 or 1. To negate, write I(-x).", node)
            return _Sum(intercept=node.args[0].type == "ZERO")
        if node.type in ("ZERO", "ONE"):
            return _Sum(intercept=node.type == "ONE")
        if node.type != "PYTHON_EXPR":
            self._refuse("A number other than 0 or 1 is no term. For arithmetic: I(2 * x).", node)
        codes = self._other_codes() if node.token.extra == DOT else [node.token.extra]
        total = self._added(_Sum(), ((code,) for code in codes), node)
        for (code,) in total.terms.values():
            self.spans.setdefault(code, _span(node))
        return total

    def _other_codes(self) -> list[str]:
        """Columns are spelt as the formula spells them, so that '-' removes them from '.'."""
        spelt = {word: word for word in re.findall(NAME, outside_quotes(self.text))}
        for match in re.finditer(rf"(?:^|[-+*:/] *\(?) *Q *\( *({STRING}) *\)", self.text):
            spelt[match[1][1:-1]] = f"Q({match[1]})"
        return [spelt.get(name) or quote(name) for name in self.others]

    def _operate(self, left: _Sum, node: Any) -> _Sum:
        if node.type == "**":
            return self._power(left, node)
        right, zero = self._evaluate(node.args[1]), node.args[1].type == "ZERO"
        if node.type == "+":
            if zero or right.intercept:
                left.intercept = not zero
            return self._added(left, right.terms.values(), node)
        if node.type == "-":
            if zero or right.intercept:
                left.intercept = zero
            for factors in right.terms:
                left.terms.pop(factors, None)
            return left
        self._check_product(left, right, node)
        if node.type == ":":
            return self._crossed(_Sum(), left.terms.values(), right, node)
        self.work += sum(map(len, left.terms))
        total = _Sum(dict(left.terms))
        if node.type == "/":
            outer = tuple(dict.fromkeys(chain(*left.terms.values())))
            return self._crossed(total, [outer], right, node)
        self._added(total, right.terms.values(), node)
        return self._crossed(total, left.terms.values(), right, node)

    def _check_product(self, left: _Sum, right: _Sum, node: Any) -> None:
        if left.intercept or right.intercept:
            self._refuse("The intercept cannot interact. For arithmetic, wrap it in I(...).", node)
        if any(side.token and side.token.extra == DOT for side in node.args):
            return  # x * . means x beside each of the others
        for lone, other in ((left, right), (right, left)):
            if len(lone.terms) == 1 and node.type != "/":
                (factors,) = lone.terms
                # x * (x + z) loses a square, as does x:z:x.
                if factors in other.terms or (
                    len(other.terms) == 1 and factors < next(iter(other.terms))
                ):
                    self._note_square(lone, 2, node)

    def _note_square(self, base: _Sum, power: int, node: Any) -> None:
        (term,) = base.terms.values()
        for code in term:
            message = (
                f"In a formula, {code} crossed with itself is just {code}, so the power would be "
                f"lost. Write I({code}**{power})."
            )
            error = pointed_error(message, self.text, _span(node))
            self.squares.setdefault(code, str(error))

    def _power(self, base: _Sum, node: Any) -> _Sum:
        exponent = node.args[1].token.extra if not node.args[1].args else ""
        if not (exponent.isdecimal() and len(exponent) < 10 and int(exponent) > 0):
            self._refuse("'**' takes a positive whole number. For a power: I(x**0.5).", node)
        if len(base.terms) == 1 and int(exponent) > 1:
            self._note_square(base, int(exponent), node)
        self._check_product(base, _Sum(), node)
        total = newest = _Sum(dict(base.terms))
        for _ in range(1, min(len(base.terms), int(exponent))):
            # Crossing older terms again would only repeat terms that are there.
            known = set(total.terms)
            total = self._crossed(_Sum(dict(total.terms)), base.terms.values(), newest, node)
            newest = _Sum({key: term for key, term in total.terms.items() if key not in known})
        return total

    def _crossed(self, total: _Sum, left: Iterable[Term], right: _Sum, node: Any) -> _Sum:
        return self._added(total, (a + b for a in left for b in right.terms.values()), node)

    def _added(self, total: _Sum, terms: Iterable[Term], node: Any) -> _Sum:
        for term in terms:
            factors = frozenset(term)
            self.work += _WORK_PER_TERM + len(term)
            if factors not in total.terms:
                total.terms[factors] = tuple(dict.fromkeys(term))
            if len(factors) > limits.DEGREE:
                self._refuse(
                    f"A term here multiplies more than {limits.DEGREE} variables, which is the "
                    "limit on a degree. Ask for fewer interactions or, for arithmetic, use I(...).",
                    node,
                )
            if len(total.terms) > limits.TERMS or self.work > _MOST_WORK:
                self._refuse(
                    f"The formula expands to more than {limits.TERMS:,} terms. Ask for fewer "
                    "interactions.",
                    node,
                )
        return total


def _span(node: Any) -> Span:
    return node.origin.start, node.origin.end
