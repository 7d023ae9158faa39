"""Several fits in one table, a column each."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import isnan
from typing import Any, TypeAlias

from linform.errors import LinformError, MissingDataWarning
from linform.inference import statistics
from linform.inference.estimate import Estimate
from linform.inference.uncertainty import Covariance, p_values, standard_errors, t_statistics
from linform.report.model import Cell, Grid, Notes, Row
from linform.report.numbers import count, digits_to_resolve, share, significant
from linform.report.remarks import errors_in_words, remarks, shown_columns
from linform.report.report import Report

Pair: TypeAlias = tuple[Estimate, Covariance]

_STAR_LEVELS = (0.1, 0.05, 0.01)


def side_by_side(
    pairs: Sequence[Pair] | Mapping[Any, Pair], labels: Mapping[str, str] | None = None
) -> Report:
    """A mapping's keys are the titles. Labels that match no term are ignored."""
    if not pairs:
        raise LinformError("table needs at least one fit, in a list or in a dict by title.")
    if not isinstance(labels, Mapping | None):
        raise LinformError(
            'labels must be a dict from term to label, such as {"size": "Floor area"}, not a '
            f"{type(labels).__name__}. To title the columns, pass the fits as a dict."
        )
    if isinstance(pairs, Mapping):
        titles, fits = [str(title) for title in pairs], list(pairs.values())
    else:
        titles, fits = [f"({number + 1})" for number in range(len(pairs))], list(pairs)
    labeller = _Labeller(labels or {})
    grid = Grid(["", *titles], _coefficients(fits, labeller), _footer(fits, labeller))
    return Report("", [grid, Notes(_notes(titles, fits))])


class _Labeller:
    """Labels a column by its own name, or else by those of the variables in it."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        self._exact = {str(name): str(label) for name, label in labels.items()}
        self._unspaced = {name.replace(" ", ""): label for name, label in self._exact.items()}

    def variable(self, code: str) -> str:
        return self._exact.get(code, self._unspaced.get(code.replace(" ", ""), code))

    def column(self, name: str, codes: Sequence[str]) -> str:
        # Spaces mean nothing in an expression, but they tell levels apart.
        label = self.variable(name) if name == ":".join(codes) else self._exact.get(name, name)
        if label != name:
            return label
        parts = _parts(name, codes)
        labelled = [self._part(code, part) for code, part in parts.items()]
        return name if labelled == list(parts.values()) else " × ".join(labelled)

    def _part(self, code: str, part: str) -> str:
        label = self.variable(code)
        if part == code:
            return label
        level = re.sub(r"^\[(T\.)?|^\.|\]$", "", part[len(code) :])
        return self._exact.get(part, part if label == code else f"{label}: {level}")


def _parts(name: str, codes: Sequence[str]) -> dict[str, str]:
    """``g[T.b]:x`` as ``g[T.b]`` and ``x``, by variable. Levels may hold colons too.

    A column need not use all of its term's variables, and a contrast may name it in any way.
    """
    if len(codes) == 1:
        return {codes[0]: name}
    pattern = "".join(rf"(?:({re.escape(code)}(?:\[.*?\]|\..*?)?):)?" for code in codes)
    found = re.fullmatch(pattern, f"{name}:", re.DOTALL)
    if found is None:
        return {name: name}
    return {code: part for code, part in zip(codes, found.groups(), strict=True) if part}


def _coefficients(fits: Sequence[Pair], labeller: _Labeller) -> list[Row]:
    """Two rows for each name that any fit lists. ``b:a`` shares the row of ``a:b``."""
    labels: dict[Any, str] = {}
    columns = []
    for estimate, _ in fits:
        design, shown, places = estimate.design, set(shown_columns(estimate)), {}
        for term in design.terms:
            for column, name in enumerate(design.names[term.span], term.span.start):
                key = frozenset(_parts(name, term.codes).values())
                places[key] = column
                if column in shown and key not in labels:
                    labels[key] = labeller.column(name, term.codes)
        columns.append(places)
    cells = [_cells(*fit) for fit in fits]
    rows: list[Row] = []
    for key, label in labels.items():
        found = [
            cell(places[key]) if key in places else ("", "")
            for cell, places in zip(cells, columns, strict=True)
        ]
        values, errors = zip(*found, strict=True)
        rows += [[label, *values], ["", *errors]] if any(errors) else [[label, *values]]
    return rows


def _cells(estimate: Estimate, covariance: Covariance) -> Callable[[int], tuple[Cell, Cell]]:
    """From a column to its starred coefficient and its bracketed standard error."""
    coef = estimate.coef
    if estimate.withheld:
        return lambda column: (significant(coef[column]), "")
    errors = standard_errors(estimate, covariance)
    p = p_values(t_statistics(coef, errors), covariance)

    def cell(column: int) -> tuple[Cell, Cell]:
        value, error = coef[column], errors[column]
        stars = "*" * sum(p[column] < level for level in _STAR_LEVELS)
        return (
            significant(value, digits_to_resolve(value, error))._replace(suffix=stars),
            "" if isnan(value) else significant(error)._replace(prefix="(", suffix=")"),
        )

    return cell


def _footer(fits: Sequence[Pair], labeller: _Labeller) -> list[Row]:
    estimates = [estimate for estimate, _ in fits]
    rows: list[Row] = [
        ["Response", *(labeller.variable(each.design.response.code) for each in estimates)],
        ["N", *(count(each.nobs) for each in estimates)],
        ["R²", *(share(statistics.rsquared(each)) for each in estimates)],
        ["E_in", *(significant(statistics.e_in(each)) for each in estimates)],
    ]
    if any(each.weighted for each in estimates):
        rows.append(["Weighted", *("yes" if each.weighted else "no" for each in estimates)])
    return rows


def _notes(titles: Sequence[str], fits: Sequence[Pair]) -> list[str]:
    """Each remark once, with the titles of its fits unless it holds for all."""
    concerned: dict[str, list[str]] = defaultdict(list)
    for title, (estimate, covariance) in zip(titles, fits, strict=True):
        if not estimate.withheld:
            concerned[f"Standard errors in parentheses: {errors_in_words(covariance)}."] += [title]
    legend = ", ".join(f"{'*' * stars} p < {p}" for stars, p in enumerate(_STAR_LEVELS, 1))
    notes = [legend] if concerned else []
    for title, (estimate, covariance) in zip(titles, fits, strict=True):
        warnings = (*estimate.notes, *covariance.notes)
        # N already tells of dropped rows.
        told = [str(each) for each in warnings if not isinstance(each, MissingDataWarning)]
        for text in dict.fromkeys(told + remarks(estimate)):
            concerned[text] += [title]
    notes += [
        text if len(some) == len(fits) else f"{', '.join(some)}: {text}"
        for text, some in concerned.items()
    ]
    if len({estimate.nobs for estimate, _ in fits}) > 1:
        notes.append("The fits use different rows, so their R² and E_in do not compare directly.")
    return notes
