"""Formula text to terms. patsy parses; its operators are expanded here.

patsy's own expansion recurses once per term, cannot be stopped as terms multiply, and quietly
turns ``x*x`` into ``x``.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from keyword import iskeyword
from typing import Any, NoReturn, TypeAlias

from patsy import PatsyError
from patsy.parse_formula import parse_formula

from linform import limits
from linform.errors import FormulaError

Term: TypeAlias = tuple[str, ...]
Span: TypeAlias = tuple[int, int]

STRING = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_QUOTED = re.compile(rf"{STRING}|`([^`]*)`")
_DOT = "."
# Factors handled in one expansion, which may form the same terms over and over.
_MOST_WORK = 250 * limits.TERMS
_WORK_PER_TERM = 10
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_PLAIN_SUM = re.compile(rf" *{_NAME} *~ *{_NAME}(?: *\+ *{_NAME})* *")
_STRAYS = {
    **dict.fromkeys("#$?", "Put a name that holds it in backticks"),
    "\\": "A line break needs no mark",
    **dict.fromkeys("\u2212\u2013\u2014", "Type a plain '-'"),
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "Type plain quotes"),
}
_MARKS = re.compile("[" + re.escape("()[]{}~`'\"" + "".join(_STRAYS)) + "]")
_CARET_POWER = re.compile(r"(\w+|\([^()]*\))? *(\^) *(-?[\d.]+)")


@dataclass(frozen=True, eq=False)
class Formula:
    """A response and terms, each a tuple of Python expressions as patsy spells them.

    The intercept is the empty term. ``spans`` places each expression in ``text``. ``squares``
    holds those that were crossed with themselves, each with the refusal that a number deserves.
    """

    text: str
    response: str
    terms: tuple[Term, ...]
    spans: dict[str, Span]
    squares: dict[str, str] = field(default_factory=dict)

    def refuse(self, message: str, code: str) -> NoReturn:
        raise pointed_error(message, self.text, self.spans.get(code))


def pointed_error(message: str, text: str, span: Span | None) -> FormulaError:
    """An error with carets under its place in the formula."""
    if span is None:
        return FormulaError(message)
    start, stop = span
    left = max(start - 40, 0)
    shown = text[left : min(stop, start + 60) + 30]
    carets = " " * (start - left) + "^" * max(min(stop - start, 60), 1)
    return FormulaError(f"{message}\n    {shown}\n    {carets}")


def quote(name: str) -> str:
    """How a formula refers to a column."""
    if name.isidentifier() and not iskeyword(name):
        return name
    return _quoted(name)


def _quoted(name: str) -> str:
    return f'Q("{name}")' if name.isprintable() and not set(name) & {'"', "\\"} else f"Q({name!r})"


def outside_quotes(text: str) -> str:
    """The text with its strings and backticked names blanked out."""
    return _QUOTED.sub(lambda match: "\0" * len(match[0]), text)


def parse(text: str, others: Callable[[str], Sequence[str]]) -> Formula:
    """Parse a formula. Given the response, ``others`` lists the columns that ``.`` stands for."""
    if _PLAIN_SUM.fullmatch(text) and text.count("+") < limits.TERMS:
        return _plain_sum(text.strip())
    text, tree = _parse_tree(text)
    if _DOT not in text or not re.search(r"(?<![\w)\]\0.])\.(?![\w.])", outside_quotes(text)):
        return _expand(text, tree, ())
    return _expand(text, tree, tuple(others(_Expansion(text, ()).response(tree))))


def _plain_sum(text: str) -> Formula:
    """The commonest formula needs no tokenizer, which would outlast a fit on many columns."""
    response, *names = re.finditer(_NAME, text)
    terms = ((), *dict.fromkeys((name[0],) for name in names))
    return Formula(text, response[0], terms, {name[0]: name.span() for name in (response, *names)})


@lru_cache(maxsize=64)
def _parse_tree(given: str) -> tuple[str, Any]:
    text = _QUOTED.sub(lambda match: match[0] if match[1] is None else _quoted(match[1]), given)
    text = re.sub(
        rf"{STRING}|\s", lambda match: match[0] if match[0].strip() else " ", text
    ).strip()
    _check_length(text)
    _check_punctuation(text)
    try:
        return text, parse_formula(text)
    except PatsyError as error:
        span = error.origin and (error.origin.start, error.origin.end)
        raise pointed_error(f"The formula cannot be read: {error.message}.", text, span) from None
    except Exception as error:  # Python's tokenizer raises several kinds, by version
        raise FormulaError(f"The formula {text!r} cannot be read: {error}.") from None


def _check_length(text: str) -> None:
    """Parsing alone would take seconds."""
    if text.count("+") > limits.TERMS or len(re.findall(r"[-+*/:]+", text)) > 2 * limits.TERMS:
        raise FormulaError(
            f"The formula is too long: the limit is {limits.TERMS:,} terms. Use fewer columns."
        )


def _check_punctuation(text: str) -> None:
    opened: list[re.Match[str]] = []
    tildes = []
    for mark in _MARKS.finditer(outside_quotes(text)):
        if mark[0] in "([{":
            opened.append(mark)
            if len(opened) > limits.NESTING:
                message = f"Brackets are nested more than {limits.NESTING} deep."
                raise pointed_error(message, text, mark.span())
        elif mark[0] == "~":
            tildes += [] if opened else [mark]
        elif mark[0] in _STRAYS:
            message = f"'{mark[0]}' cannot stand in a formula. {_STRAYS[mark[0]]}."
            raise pointed_error(message, text, mark.span())
        elif mark[0] not in ")]}":
            raise pointed_error("This quote is never closed.", text, mark.span())
        elif not opened or opened.pop()[0] + mark[0] not in ("()", "[]", "{}"):
            raise pointed_error("This bracket closes nothing.", text, mark.span())
    if opened:
        raise pointed_error("This bracket is never closed.", text, opened[-1].span())
    if power := _CARET_POWER.search(outside_quotes(text)):
        base = power[1] or "x"
        message = f"'^' is Python's exclusive or, not a power. Write I({base}**{power[3]})"
        crossing = f", or {base}**{power[3]} for interactions" if base[0] == "(" else ""
        raise pointed_error(f"{message}{crossing}.", text, power.span(2))
    if not tildes:
        message = "The formula has no '~'. Write the response, then '~', then the terms: y ~ x."
        raise pointed_error(message, text, (0, len(text)))
    if len(tildes) > 1:
        raise pointed_error("A formula has only one '~'.", text, tildes[1].span())
    if tildes[0].start() == 0:
        raise pointed_error("The response is missing before '~'.", text, tildes[0].span())
    if tildes[0].end() == len(text):
        message = "There are no terms after '~'. For the mean alone, write y ~ 1."
        raise pointed_error(message, text, tildes[0].span())


@lru_cache(maxsize=64)
def _expand(text: str, tree: Any, others: tuple[str, ...]) -> Formula:
    expansion = _Expansion(text, others)
    response = expansion.response(tree)
    right = expansion.evaluate(tree.args[1])
    terms = ([] if right.intercept is False else [()]) + list(right.terms.values())
    if not terms:
        expansion.refuse("The formula leaves no term to fit.", tree.args[1])
    return Formula(text, response, tuple(terms), expansion.spans, expansion.squares)


@dataclass
class _Sum:
    """Terms by their set of factors. ``intercept`` is None until a 0 or 1 settles it."""

    terms: dict[frozenset[str], Term] = field(default_factory=dict)
    intercept: bool | None = None


class _Expansion:
    def __init__(self, text: str, others: tuple[str, ...]) -> None:
        self.text = text
        self.others = others
        self.spans: dict[str, Span] = {}
        self.squares: dict[str, str] = {}
        self.depth = 0
        self.work = 0

    def refuse(self, message: str, node: Any) -> NoReturn:
        raise pointed_error(message, self.text, (node.origin.start, node.origin.end))

    def response(self, tree: Any) -> str:
        left = tree.args[0]
        if left.type != "PYTHON_EXPR" or left.token.extra == _DOT:
            self.refuse(
                "The left of '~' must be one response. For arithmetic, wrap it: I(a + b) ~ x. "
                "For several responses, fit each in turn.",
                left,
            )
        self.spans[left.token.extra] = (left.origin.start, left.origin.end)
        return str(left.token.extra)

    def evaluate(self, node: Any) -> _Sum:
        """Walk down the left of the tree in a loop: a long sum is that deep."""
        self.depth += 1
        if self.depth > 4 * limits.NESTING:
            self.refuse("The formula is nested too deeply.", node)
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
            return self.evaluate(node.args[0])
        if node.type == "-":
            if node.args[0].type not in ("ZERO", "ONE"):
                self.refuse("A leading '-' applies only to 0 or 1. To negate, write I(-x).", node)
            return _Sum(intercept=node.args[0].type == "ZERO")
        if node.type in ("ZERO", "ONE"):
            return _Sum(intercept=node.type == "ONE")
        if node.type != "PYTHON_EXPR":
            self.refuse("A number other than 0 or 1 is no term. For arithmetic: I(2 * x).", node)
        codes = self._other_codes() if node.token.extra == _DOT else [node.token.extra]
        total = self._added(_Sum(), ((code,) for code in codes), node)
        for (code,) in total.terms.values():
            self.spans.setdefault(code, (node.origin.start, node.origin.end))
        return total

    def _other_codes(self) -> list[str]:
        """Columns are spelt as the formula spells them, so that '-' removes them from '.'."""
        spelt = {word: word for word in re.findall(_NAME, outside_quotes(self.text))}
        for match in re.finditer(rf"(?:^|[-+*:/] *\(?) *Q *\( *({STRING}) *\)", self.text):
            spelt[match[1][1:-1]] = f"Q({match[1]})"
        return [spelt.get(name) or quote(name) for name in self.others]

    def _operate(self, left: _Sum, node: Any) -> _Sum:
        if node.type == "**":
            return self._power(left, node)
        right, zero = self.evaluate(node.args[1]), node.args[1].type == "ZERO"
        if node.type == "+":
            left.intercept = False if zero else right.intercept or left.intercept
            return self._added(left, right.terms.values(), node)
        if node.type == "-":
            left.intercept = zero or (False if right.intercept else left.intercept)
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
            self.refuse("The intercept cannot interact. For arithmetic, wrap it in I(...).", node)
        if any(side.token and side.token.extra == _DOT for side in node.args):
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
            error = pointed_error(message, self.text, (node.origin.start, node.origin.end))
            self.squares.setdefault(code, str(error))

    def _power(self, base: _Sum, node: Any) -> _Sum:
        exponent = node.args[1].token.extra if not node.args[1].args else ""
        if not (exponent.isdecimal() and len(exponent) < 10 and int(exponent) > 0):
            self.refuse("'**' takes a positive whole number. For a power: I(x**0.5).", node)
        if len(base.terms) == 1 and int(exponent) > 1:
            self._note_square(base, int(exponent), node)
        self._check_product(base, _Sum(), node)
        total = newest = replace(base, terms=dict(base.terms), intercept=None)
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
                self.refuse(
                    f"A term here multiplies more than {limits.DEGREE} variables, which is the "
                    "limit on a degree. Ask for fewer interactions or, for arithmetic, use I(...).",
                    node,
                )
            if len(total.terms) > limits.TERMS or self.work > _MOST_WORK:
                self.refuse(
                    f"The formula expands to more than {limits.TERMS:,} terms. Ask for fewer "
                    "interactions.",
                    node,
                )
        return total
