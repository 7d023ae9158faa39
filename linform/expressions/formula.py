"""Formula text to a response and terms."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NoReturn

from patsy import PatsyError
from patsy.parse_formula import parse_formula

from linform import limits
from linform.errors import FormulaError
from linform.expressions.expansion import DOT, Expansion, Term
from linform.expressions.punctuation import Span, check_length, check_punctuation, pointed_error
from linform.expressions.quoting import NAME, STRING, outside_quotes, without_backticks

_LONE_DOT = re.compile(r"(?<![\w)\]\0.])\.(?![\w.])")
_PLAIN_SUM = re.compile(rf" *{NAME} *~ *{NAME}(?: *\+ *{NAME})* *")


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


def parse(text: str, others: Callable[[str], Sequence[str]]) -> Formula:
    """Parse a formula. Given the response, ``others`` lists the columns that ``.`` stands for."""
    if _PLAIN_SUM.fullmatch(text) and text.count("+") < limits.TERMS:
        return _plain_sum(text.strip())
    text, tree = _parse_tree(text)
    if DOT not in text or not _LONE_DOT.search(outside_quotes(text)):
        return _expand(text, tree, ())
    return _expand(text, tree, tuple(others(Expansion(text, ()).response(tree))))


def _plain_sum(text: str) -> Formula:
    """The commonest formula needs no tokenizer, which would outlast a fit on many columns."""
    response, *names = re.finditer(NAME, text)
    terms = ((), *dict.fromkeys((name[0],) for name in names))
    return Formula(text, response[0], terms, {name[0]: name.span() for name in (response, *names)})


@lru_cache(maxsize=64)
def _parse_tree(given: str) -> tuple[str, Any]:
    text = re.sub(rf"({STRING})|\s", lambda match: match[1] or " ", without_backticks(given))
    text = text.strip()
    check_length(text)
    check_punctuation(text)
    try:
        return text, parse_formula(text)
    except PatsyError as error:
        span = error.origin and (error.origin.start, error.origin.end)
        raise pointed_error(f"The formula cannot be read: {error.message}.", text, span) from None
    except Exception as error:  # Python's tokenizer raises several kinds, by version
        raise FormulaError(f"The formula {text!r} cannot be read: {error}.") from None


@lru_cache(maxsize=64)
def _expand(text: str, tree: Any, others: tuple[str, ...]) -> Formula:
    expansion = Expansion(text, others)
    response = expansion.response(tree)
    return Formula(text, response, expansion.terms(tree), expansion.spans, expansion.squares)
