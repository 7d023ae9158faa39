"""Formula text to a response and terms.

patsy parses the text, and ``ModelDesc.from_formula`` expands it. In between, linform reads patsy's
parse tree, to put the columns in place of ``.`` and to refuse what patsy would misread (``x**2``)
or take too long over.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import comb
from typing import NamedTuple, NoReturn, TypeAlias

from patsy import ModelDesc, PatsyError
from patsy.infix_parser import ParseNode, Token
from patsy.parse_formula import parse_formula

from linform import limits
from linform.errors import FormulaError
from linform.expressions.syntax import NAME, STRING, outside_quotes, quote, without_backticks
from linform.formula.punctuation import (
    SECOND_TILDE,
    Span,
    pointed_error,
    split_at_bars,
)

#: A term: the code of each expression that it multiplies, as patsy spells it. The intercept is ().
Codes: TypeAlias = tuple[str, ...]
#: Given the expressions that stand elsewhere in the formula, the columns that ``.`` stands for.
OtherColumns: TypeAlias = Callable[[Sequence[str]], tuple[str, ...]]
#: The operands of a sum, each with its sign.
_Summands: TypeAlias = list[tuple[str, ParseNode]]

# patsy recurses once for each '+', and each time goes through all the terms so far.
_LONGEST_SUM = 100
# A chain of products may form the same terms over and over.
_MOST_PRODUCTS = 10 * limits.TERMS
_ZERO = ParseNode("ZERO", None, [], None)


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula.

    Attributes
    ----------
    terms
        Those of the right side. The intercept comes first, unless it was removed.
    absorbed
        The terms after ``|``. With any, ``terms`` has the intercept, which they absorb.
    endogenous, instruments
        The two sides of a last part ``d ~ z``. The endogenous terms are the last of ``terms`` too.
    spans
        Where each expression stands in ``text``, also one that was removed.
    squares
        The expressions that are crossed with themselves, and the refusal that a number deserves.
    dot
        The columns that ``.`` stood for, or None if there is no ``.``.
    """

    text: str
    response: str
    terms: tuple[Codes, ...]
    absorbed: tuple[Codes, ...]
    spans: dict[str, Span]
    squares: dict[str, str]
    dot: tuple[str, ...] | None
    endogenous: tuple[Codes, ...] = ()
    instruments: tuple[Codes, ...] = ()

    @property
    def regressors(self) -> set[str]:
        """The expressions in ``terms``."""
        return {code for term in self.terms for code in term}

    @property
    def elsewhere(self) -> list[str]:
        """The expressions whose columns ``.`` leaves out."""
        terms = (*self.absorbed, *self.endogenous, *self.instruments)
        return [self.response, *(code for term in terms for code in term)]

    def refuse(self, message: str, code: str) -> NoReturn:
        raise pointed_error(message, self.text, self.spans.get(code))


def parse(given: str, other_columns: OtherColumns) -> Formula:
    """The terms of each part of ``y ~ x | firm | d ~ z``. No expression is looked into yet."""
    # Outside strings, a line break or a tab becomes a space.
    text = re.sub(rf"({STRING})|[^\S ]", lambda match: match[1] or " ", without_backticks(given))
    text = text.strip()
    parts = split_at_bars(text)
    left, right = _parse_tree(parts.model, text).args
    reader = _TreeReader(text, left, other_columns)
    absorbed = reader.named(parts.absorbed, "the factors to absorb, as in y ~ x | firm + year")
    endogenous = reader.named(parts.endogenous, "the endogenous terms, as d in y ~ x | d ~ z")
    instruments = reader.named(parts.instruments, "the instruments, as z in y ~ x | d ~ z")
    terms = reader.terms(right, intercept=bool(absorbed)) + endogenous
    if not terms:
        raise pointed_error("The formula leaves no term to fit.", text, _span(right))
    formula = Formula(
        text,
        reader.response,
        terms,
        absorbed,
        reader.spans,
        reader.squares,
        reader.dot,
        endogenous,
        instruments,
    )
    if instruments:
        _check_roles(formula)
    for code in (term[0] for term in absorbed if len(term) == 1 and term in terms):
        formula.refuse(
            f"{code} stands on both sides of '|', so its effects would leave nothing of it. Keep "
            "it on one side. For instruments, write lf.iv('y ~ x | d ~ z', data), where z is the "
            "instrument for d.",
            code,
        )
    return formula


def _check_roles(formula: Formula) -> None:
    """A term is the response, exogenous, endogenous or an instrument, and only one of them."""
    exogenous = set(map(frozenset, formula.terms[: -len(formula.endogenous)]))
    endogenous = set(map(frozenset, formula.endogenous))
    for term in (*formula.endogenous, *formula.instruments):
        name, is_instrument = ":".join(term), term in formula.instruments
        if term == (formula.response,):
            fault = "is the response, so it cannot be instrumented or be an instrument. Remove it."
        elif is_instrument and frozenset(term) in endogenous:
            fault = "cannot be its own instrument. If it is exogenous, list it before the '|' only."
        elif frozenset(term) not in exogenous:
            continue
        elif is_instrument:
            fault = (
                "is both an instrument and a regressor. The regressors before the '|' instrument "
                "themselves: after the last '~', list only what the model leaves out."
            )
        else:
            fault = (
                "is both exogenous and endogenous. To instrument it, list it after the '|' only."
            )
        formula.refuse(f"{name} {fault}", term[0])


def _parse_tree(part: str, text: str) -> ParseNode:
    try:
        return parse_formula(part)
    except PatsyError as error:
        span = error.origin and _span(error)
        raise pointed_error(f"The formula cannot be read: {error.message}.", text, span) from None
    except Exception as error:  # Python's tokenizer raises several kinds, by version
        raise FormulaError(f"The formula {text!r} cannot be read: {error}.") from None


def _expand(tree: ParseNode) -> list[Codes]:
    """patsy's terms for a right side, in which the intercept is implied."""
    description = ModelDesc.from_formula(ParseNode("~", None, [tree], tree.origin))
    return [tuple([factor.code for factor in term.factors]) for term in description.rhs_termlist]


def _expand_operand(tree: ParseNode) -> list[Codes]:
    """The same with no intercept implied."""
    return _expand(_join("+", _ZERO, tree))


def _expand_long_sum(summands: _Summands, dot: Sequence[str]) -> list[Codes]:
    """Split a sum at its top-level signs, and let patsy expand one summand at a time.

    A name needs no expanding, and nor does ``.``, which stands for the expressions ``dot``.
    """

    def expanded(tree: ParseNode) -> list[Codes]:
        if _is_dot(tree):
            return [(code,) for code in dot]
        if tree.type == "PYTHON_EXPR" and tree.token.extra.isidentifier():
            return [(tree.token.extra,)]
        return _expand_operand(tree)

    first = summands[0][1]
    start = [(), *expanded(first)] if _is_dot(first) else _expand(first)
    terms = {frozenset(term): term for term in start}
    for sign, tree in summands[1:]:
        zero = tree.type == "ZERO"  # "+ 0" is "- 1", and "- 0" is "+ 1"
        for term in [()] if zero else expanded(tree):
            if (sign == "+") != zero:
                terms.setdefault(frozenset(term), term)
            else:
                terms.pop(frozenset(term), None)
    return sorted(terms.values(), key=bool)


def _join(operator: str, left: ParseNode, right: ParseNode) -> ParseNode:
    return ParseNode(operator, None, [left, right], right.origin)


def _left_chain(tree: ParseNode, operators: Sequence[str]) -> tuple[ParseNode, list[ParseNode]]:
    """The first operand of a chain such as ``a + b - c``, and its operations from the left."""
    operations = []
    while len(tree.args) == 2 and tree.type in operators:
        operations.append(tree)
        tree = tree.args[0]
    return tree, operations[::-1]


def _summands(tree: ParseNode) -> _Summands:
    first, operations = _left_chain(tree, ("+", "-"))
    return [("+", first), *((operation.type, operation.args[1]) for operation in operations)]


def _balanced_sum(trees: Sequence[ParseNode]) -> ParseNode:
    """``(a + b) + (c + d)``, which is shallow enough for patsy however long it is."""
    half = len(trees) // 2
    if not half:
        return trees[0]
    return _join("+", _balanced_sum(trees[:half]), _balanced_sum(trees[half:]))


def _shallow_sum(summands: _Summands) -> ParseNode:
    """The same sum with each run of one sign in brackets. A 0 counts only outside them."""
    total = summands[0][1]
    for (sign, zero), run in groupby(summands[1:], lambda pair: (pair[0], pair[1].type == "ZERO")):
        trees = [tree for _, tree in run]
        total = _join(sign, total, trees[0] if zero else _balanced_sum(trees))
    return total


class _Operand(NamedTuple):
    """A checked tree, its expressions, and bounds on its terms' number and degree."""

    tree: ParseNode
    codes: set[str]
    n_terms: int
    degree: int


class _TreeReader:
    """Checks the parts of one formula's parse tree, and has patsy expand them."""

    def __init__(self, text: str, left: ParseNode, other_columns: OtherColumns) -> None:
        self.text = text
        if not _is_expression(left) or _is_dot(left):
            self._refuse(
                "The left of '~' must be one response. For arithmetic, wrap it: I(a + b) ~ x. "
                "For several responses, fit each in turn.",
                left,
            )
        self.response: str = left.token.extra
        self.spans = {self.response: _span(left)}
        self.squares: dict[str, str] = {}
        self.dot: tuple[str, ...] | None = None
        self._other_columns, self._elsewhere = other_columns, [self.response]
        self._dot_codes: list[str] = []
        self._n_products = 0

    def named(self, part: str, what: str) -> tuple[Codes, ...]:
        """The terms of a part after ``|``. Read them first, so that ``.`` leaves them out."""
        if not part:
            return ()
        side = _parse_tree(part, self.text).args[-1]
        terms = self.terms(side, intercept=True)[1:]
        if self.dot is not None or not terms:
            self._refuse(f"After '|', name {what}.", side)
        self._elsewhere += [code for term in terms for code in term]
        return terms

    def terms(self, side: ParseNode, intercept: bool = False) -> tuple[Codes, ...]:
        """Those of a part that is written like a right side. ``intercept`` insists on one."""
        try:
            summands, _ = self._checked_summands(side, top_level=True)
            if len(summands) > _LONGEST_SUM or any(_is_dot(tree) for _, tree in summands):
                terms = _expand_long_sum(summands, self._dot_codes)
            else:
                terms = _expand(_shallow_sum(summands))
        except RecursionError:
            self._refuse("The formula is nested too deeply.", side)
        except PatsyError as error:  # the checks leave patsy nothing else to refuse
            message = "The intercept cannot interact. For arithmetic, wrap it in I(...)."
            raise pointed_error(message, self.text, _span(error)) from None
        if intercept and () not in terms:
            terms.insert(0, ())
        return tuple(terms)

    def _checked(self, tree: ParseNode) -> _Operand:
        if not tree.args:
            return self._leaf(tree)
        if len(tree.args) == 1:
            return self._signed(tree)
        if tree.type in ("+", "-"):
            summands, total = self._checked_summands(tree)
            return total._replace(tree=_shallow_sum(summands))
        if tree.type == "~":
            self._refuse(SECOND_TILDE, tree)
        first, operations = _left_chain(tree, ("*", "/", ":", "**"))
        total = self._checked(first)
        for operation in operations:
            multiply = self._power if operation.type == "**" else self._product
            total = multiply(total, operation)
            self._check_size(total, operation)
        return total

    def _checked_summands(
        self, tree: ParseNode, top_level: bool = False
    ) -> tuple[_Summands, _Operand]:
        """At the ``top_level``, a summand ``.`` is not written out as a sum."""
        summands, codes, n_terms, degree = [], set(), 0, 0
        for sign, summand in _summands(tree):
            is_kept = top_level and _is_dot(summand)
            operand = self._dot(summand) if is_kept else self._checked(summand)
            summands.append((sign, operand.tree))
            if sign == "+":
                codes |= operand.codes
                n_terms, degree = n_terms + operand.n_terms, max(degree, operand.degree)
            elif degree == operand.degree == 1:
                codes -= operand.codes
        total = _bounded(tree, codes, n_terms, degree)
        self._check_size(total, tree)
        return summands, total

    def _leaf(self, tree: ParseNode) -> _Operand:
        if tree.type in ("ZERO", "ONE"):
            return _Operand(tree, set(), 0, 0)
        if not _is_expression(tree):
            self._refuse("A number other than 0 or 1 is no term. For arithmetic: I(2 * x).", tree)
        if _is_dot(tree):
            return self._written_out(self._dot(tree))
        code = tree.token.extra.strip()
        return _Operand(self._expression(code, tree), {code}, 1, 1)

    def _expression(self, code: str, place: ParseNode) -> ParseNode:
        self.spans.setdefault(code, _span(place))
        return ParseNode("PYTHON_EXPR", Token("PYTHON_EXPR", place.origin, code), [], place.origin)

    def _dot(self, tree: ParseNode) -> _Operand:
        """Columns are spelt as the formula spells them, so that '-' removes them from '.'."""
        self.dot = self._other_columns(self._elsewhere)
        spelt = {word: word for word in re.findall(NAME, outside_quotes(self.text))}
        for match in re.finditer(rf"(?:^|[-+*:/] *\(?) *Q *\( *({STRING}) *\)", self.text):
            spelt[match[1][1:-1]] = f"Q({match[1]})"
        self._dot_codes = codes = [spelt.get(name) or quote(name) for name in self.dot]
        self.spans |= dict.fromkeys([code for code in codes if code not in self.spans], _span(tree))
        return _Operand(tree, set(codes), len(codes), 1)

    def _written_out(self, dot: _Operand) -> _Operand:
        leaves = [self._expression(code, dot.tree) for code in self._dot_codes]
        no_term = _join("-", dot.tree, dot.tree)
        return dot._replace(tree=_balanced_sum(leaves) if leaves else no_term)

    def _signed(self, tree: ParseNode) -> _Operand:
        if tree.type == "~":
            self._refuse(SECOND_TILDE, tree)
        if tree.type == "-" and tree.args[0].type not in ("ZERO", "ONE"):
            self._refuse("A leading '-' applies only to 0 or 1. To negate, write I(-x).", tree)
        operand = self._checked(tree.args[0])
        return operand._replace(tree=ParseNode(tree.type, None, [operand.tree], tree.origin))

    def _product(self, left: _Operand, operation: ParseNode) -> _Operand:
        right = self._checked(operation.args[1])
        # x * . means x beside each of the others.
        has_dot = any(map(_is_dot, operation.args))
        if operation.type != "/" and left.codes & right.codes and not has_dot:
            self._find_square(left, right, operation)
        crossed, alone = left.n_terms * right.n_terms, left.n_terms + right.n_terms
        self._n_products += alone if operation.type == "/" else crossed
        n_terms = {":": crossed, "*": alone + crossed, "/": alone}[operation.type]
        degree = right.degree + (len(left.codes) if operation.type == "/" else left.degree)
        tree = _join(operation.type, left.tree, right.tree)
        return _bounded(tree, left.codes | right.codes, n_terms, degree)

    def _power(self, base: _Operand, operation: ParseNode) -> _Operand:
        exponent = operation.args[1]
        digits = "" if exponent.args else exponent.token.extra
        if not (digits.isdecimal() and len(digits) < 10 and int(digits) > 0):
            self._refuse("'**' takes a positive whole number. For a power: I(x**0.5).", operation)
        if int(digits) > 1 and len(terms := _expand_operand(base.tree)) == 1:
            # patsy reads (x - 1)**2 as x, but arithmetic is meant.
            whole = self.text[slice(*_span(operation))]
            for code in terms[0]:
                meant = whole if len(terms[0]) == 1 else f"{code}**{digits}"
                self._note_square(code, meant, operation)
        power = min(int(digits), base.n_terms, limits.DEGREE)
        n_terms = sum(comb(base.n_terms, order) for order in range(1, power + 1))
        self._n_products += n_terms
        return _bounded(_join("**", base.tree, exponent), base.codes, n_terms, power * base.degree)

    def _find_square(self, left: _Operand, right: _Operand, operation: ParseNode) -> None:
        """``x * (x + z)`` loses a square, as does ``x:z:x``."""
        sides = _expand_operand(left.tree), _expand_operand(right.tree)
        for lone, other in (sides, sides[::-1]):
            if len(lone) == 1:
                factors, others = set(lone[0]), [set(term) for term in other]
                if factors in others or (len(others) == 1 and factors < others[0]):
                    for code in lone[0]:
                        self._note_square(code, f"{code}**2", operation)

    def _note_square(self, code: str, meant: str, operation: ParseNode) -> None:
        message = (
            f"In a formula, {code} crossed with itself is just {code}, so the power would be "
            f"lost. Write I({meant})."
        )
        self.squares.setdefault(code, str(pointed_error(message, self.text, _span(operation))))

    def _check_size(self, operand: _Operand, place: ParseNode) -> None:
        if operand.n_terms > limits.TERMS or self._n_products > _MOST_PRODUCTS:
            self._refuse(
                f"The formula expands to more than {limits.TERMS:,} terms. Ask for fewer "
                "interactions.",
                place,
            )
        if operand.degree > limits.DEGREE:
            self._refuse(
                f"A term here multiplies more than {limits.DEGREE} variables, which is the "
                "limit on a degree. Ask for fewer interactions or, for arithmetic, use I(...).",
                place,
            )

    def _refuse(self, message: str, place: ParseNode) -> NoReturn:
        raise pointed_error(message, self.text, _span(place)) from None


def _bounded(tree: ParseNode, codes: set[str], n_terms: int, degree: int) -> _Operand:
    """Terms that repeat count once, so there are no more than the expressions can form."""
    degree = min(degree, len(codes))
    possible = sum(comb(len(codes), order) for order in range(1, degree + 1))
    return _Operand(tree, codes, min(n_terms, possible), degree)


def _is_expression(tree: ParseNode) -> bool:
    """patsy takes a column named ``inf`` or ``nan`` for a number."""
    kind: str = tree.type
    return kind == "PYTHON_EXPR" or (kind == "NUMBER" and tree.token.extra.isalpha())


def _is_dot(tree: ParseNode) -> bool:
    return bool(tree.type == "PYTHON_EXPR" and tree.token.extra == ".")


def _span(part: ParseNode | PatsyError) -> Span:
    return part.origin.start, part.origin.end
