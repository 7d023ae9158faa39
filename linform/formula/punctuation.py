"""Splits a formula at its bars. Text that cannot be one is refused, with the fault pointed at."""

import re
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from linform import limits
from linform.errors import FormulaError
from linform.expressions.syntax import POWER_HINT, outside_quotes

Span: TypeAlias = tuple[int, int]

_STRAYS = {
    **dict.fromkeys("#$?", "Put a name that holds it in backticks"),
    "\\": "A line break needs no mark",
    **dict.fromkeys("\u2212\u2013\u2014", "Type a plain '-'"),
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "Type plain quotes"),
}
_MARKS = re.compile("[" + re.escape("()[]{}~|^`'\"" + "".join(_STRAYS)) + "]")
_WITH_INSTRUMENTS = "y ~ x | d ~ z, or y ~ x | firm | d ~ z"
SECOND_TILDE = f"A formula has only one '~', unless lf.iv is given {_WITH_INSTRUMENTS}."
_CARET_POWER = re.compile(r"(\^) *(-?[\d.]+)")


def pointed_error(message: str, text: str, span: Span | None) -> FormulaError:
    """An error with carets under its place in the formula."""
    if span is None:
        return FormulaError(message)
    start, stop = span
    left = max(start - 40, 0)
    shown = text[left : min(stop, start + 60) + 30]
    carets = " " * (start - left) + "^" * max(min(stop - start, 60), 1)
    return FormulaError(f"{message}\n    {shown}\n    {carets}")


class FormulaParts(NamedTuple):
    """The parts of ``y ~ x | firm | d ~ z``. One that the formula lacks is empty.

    Each after the ``model`` is a right side, padded so that every character keeps its place.
    """

    model: str
    absorbed: str = ""
    endogenous: str = ""
    instruments: str = ""


def split_at_bars(text: str) -> FormulaParts:
    """Split at each ``|`` and ``~`` outside brackets. Among absorbed factors ``a^b`` is ``a:b``."""
    _check_length(text)
    places = _outer_marks(text)
    _refuse_caret_power(text)
    _check_sides(text, places["~"])
    cuts = sorted(places["|"] + places["~"])
    marks = "".join(text[at] for at in cuts)
    if marks == "~":
        return FormulaParts(text)
    spans = list(pairwise([*cuts, len(text)]))
    _check_marks(text, marks, spans)
    sides = ["~".ljust(start + 1) + text[start + 1 : stop] for start, stop in spans[1:]]
    if marks == "~|~":
        return FormulaParts(text[: cuts[1]], "", *sides)
    absorbed = "".join(":" if at in places["^"] else each for at, each in enumerate(sides[0]))
    return FormulaParts(text[: cuts[1]], absorbed, *sides[1:])


def _check_marks(text: str, marks: str, spans: list[Span]) -> None:
    """``spans`` reach from each of the ``marks`` to the next."""
    has_instruments = marks.count("~") > 1
    if marks not in ("~|", "~|~", "~||~") and has_instruments:
        start = spans[marks.index("~", marks.index("~") + 1)][0]
        raise pointed_error(SECOND_TILDE, text, (start, start + 1))
    if marks.count("|") > 1 and not has_instruments:
        start = spans[marks.index("|", marks.index("|") + 1)][0]
        message = "A formula has one '|'. Join the absorbed factors with '+': y ~ x | firm + year."
        raise pointed_error(message, text, (start, start + 1))
    if marks[0] == "|" or not all(text[start + 1 : stop].strip() for start, stop in spans):
        start = spans[marks.index("|")][0]
        message = "'|' stands between the terms and the factors to absorb: y ~ x | firm + year."
        if has_instruments:
            message = f"A part is empty. Write {_WITH_INSTRUMENTS}, with 1 if there is no x."
        raise pointed_error(message, text, (start, start + 1))


def _check_length(text: str) -> None:
    """Parsing alone would take seconds."""
    if text.count("+") > limits.TERMS or len(re.findall(r"[-+*/:]+", text)) > 2 * limits.TERMS:
        raise FormulaError(
            f"The formula is too long: the limit is {limits.TERMS:,} terms. Use fewer columns."
        )


def _check_sides(text: str, tildes: list[int]) -> None:
    if not tildes:
        message = "The formula has no '~'. Write the response, then '~', then the terms: y ~ x."
        raise pointed_error(message, text, (0, len(text)))
    if tildes[0] == 0:
        raise pointed_error("The response is missing before '~'.", text, (0, 1))
    if tildes[0] == len(text) - 1:
        message = "There are no terms after '~'. For the mean alone, write y ~ 1."
        raise pointed_error(message, text, (tildes[0], len(text)))


def _refuse_caret_power(text: str) -> None:
    if power := _CARET_POWER.search(outside_quotes(text)):
        base = _last_operand(text[: power.start()].rstrip()) or "x"
        crossing = f", or {base}**{power[2]} for interactions" if base[0] == "(" else ""
        raise pointed_error(f"{POWER_HINT.format(base, power[2])}{crossing}.", text, power.span(1))


def _last_operand(text: str) -> str:
    """The name, number, call or bracket with which the text ends."""
    bare, depth = outside_quotes(text), 0
    for place in reversed(range(len(bare))):
        if not depth and not re.match(r"[\w.)\]]", bare[place]):
            return text[place + 1 :]
        depth += (bare[place] in ")]") - (bare[place] in "([")
    return text


def _outer_marks(text: str) -> dict[str, list[int]]:
    """Where ``~``, ``|`` and ``^`` stand outside brackets. Stray or unmatched marks are refused."""
    opened: list[re.Match[str]] = []
    places: dict[str, list[int]] = {"~": [], "|": [], "^": []}
    for mark in _MARKS.finditer(outside_quotes(text)):
        if mark[0] in "([{":
            opened.append(mark)
            if len(opened) > limits.NESTING:
                message = f"Brackets are nested more than {limits.NESTING} deep."
                raise pointed_error(message, text, mark.span())
        elif mark[0] in ")]}":
            if not opened or opened.pop()[0] + mark[0] not in ("()", "[]", "{}"):
                raise pointed_error("This bracket closes nothing.", text, mark.span())
        elif mark[0] in _STRAYS:
            message = f"'{mark[0]}' cannot stand in a formula. {_STRAYS[mark[0]]}."
            raise pointed_error(message, text, mark.span())
        elif mark[0] not in places:
            raise pointed_error("This quote is never closed.", text, mark.span())
        elif not opened:
            places[mark[0]].append(mark.start())
    if opened:
        raise pointed_error("This bracket is never closed.", text, opened[-1].span())
    return places
