"""What clustered errors cannot measure: a level that lies within one cluster and has its own dummy.

Least squares makes the residuals sum to zero in such a level, so the cluster's total score has no
trace of its noise. The sandwich keeps only what the other coefficients pass on, which is far too
little. This is to clusters what a leverage of 1 is to rows. Driscoll and Kraay's periods are
clusters in this sense.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from linform.arrays import Floats
from linform.data.alignment import name_of
from linform.design.design import Design
from linform.design.nesting import is_nested_variable
from linform.design.rows import Rows
from linform.design.terms import Term
from linform.expressions.syntax import quote
from linform.inference.cells import cell_shape, coding_by_cell, is_margin
from linform.inference.covariance.covariance import Covariance, is_undefined, listed_coefficients
from linform.inference.covariance.hc import Heteroskedastic
from linform.inference.covariance.level_meat import CANCELLED
from linform.inference.covariance.sandwich import Meat, Scores, scaled_projection
from linform.inference.covariance.totals import Grouping
from linform.inference.estimate import Estimate
from linform.linalg.linear_functions import column_effects
from linform.linalg.triangular import quadratic_forms, row_norms

# As a share of the residual variance: a variance that is more than rounding.
_PRESENT = 1e-9


def cancelled_direction(estimate: Estimate, meat: Meat) -> Floats | None:
    """(1, p): a random unit combination of the columns whose scores cancel in every cluster.

    An estimate that leans on any of them leans on it.
    """
    if not estimate.ssr or not (meat.own_dummies or any(map(_is_singular, meat.squared_totals))):
        return None
    effects = column_effects(estimate.least_squares)
    cells = (_other_cells(estimate, term, effects) for term in estimate.design.terms)
    columns = np.vstack([effects, *cells])
    is_known = np.isin(np.arange(len(columns)), meat.own_dummies)[columns.any(axis=1)]
    columns = columns[columns.any(axis=1)]
    columns /= row_norms(columns)[:, None]
    least = np.min([quadratic_forms(columns, squares) for squares in meat.squared_totals], axis=0)
    if not len(columns := columns[is_known | (least < CANCELLED)]):
        return None
    # Residuals that are all zero, as where no control takes a treatment, hide nothing.
    projection = scaled_projection(estimate)[0]
    by_row = Heteroskedastic("HC0", {}).meat(estimate, Scores(projection)).matrix
    if quadratic_forms(columns, by_row).max() <= _PRESENT:
        return None
    combination: Floats = np.random.default_rng(0).uniform(1, 2, (1, len(columns))) @ columns
    return combination / row_norms(combination)


def nested_columns(
    estimate: Estimate, rows: Rows, groupings: Sequence[Grouping], counts: Sequence[int]
) -> tuple[int, ...]:
    """`Meat.own_dummies`: under absorbed effects, those of a factor that is nested in the clusters.

    Taking the effects out spreads such a dummy over other clusters, so its scores no longer cancel.
    ``counts`` are the numbers of clusters. A factor with fewer levels cannot be nested in them.
    """
    design, columns = estimate.design, np.zeros(len(estimate.coef), bool)
    for term in design.terms if design.absorbed else ():
        if len(term.codes) == 1 and (levels := design.variables[term.codes[0]].levels):
            columns[term.span] = any(
                len(levels) >= count and is_nested_variable(rows, term.codes[0], grouping.labels)
                for grouping, count in zip(groupings, counts, strict=False)
            )
    return tuple(np.flatnonzero(columns & estimate.least_squares.kept).tolist())


def own_dummy_notes(
    estimate: Estimate, covariance: Covariance, noun: str, labels: Any
) -> Iterator[str]:
    """The warning, if any, for clusters that are called ``noun``. ``labels`` are the caller's."""
    is_cancelled = is_undefined(covariance, estimate.least_squares.root)
    if names := listed_coefficients(estimate, is_cancelled):
        name = name_of(labels)
        unit = quote(name) if name and not name.startswith("<") else noun
        yield (
            f"The standard errors of {names} are NaN: each rests on a level that lies within one "
            f"{noun}, where the residuals cancel and hide its noise. The others are not affected. "
            f"Keep the {noun}s. If each has its own dummy, absorb those: remove them from the "
            f"formula, and {_how_to_absorb(estimate.design, unit)}."
        )


def _how_to_absorb(design: Design, unit: str) -> str:
    if design.absorbed:
        return f"add `+ {unit}` to the absorbed factors"
    if design.instruments:
        return f"put `| {unit}` before the bar of the instruments"
    return f"end it with `| {unit}`"


def _is_singular(meat: Floats) -> bool:
    try:
        np.linalg.cholesky(meat - CANCELLED * np.eye(len(meat)))
    except np.linalg.LinAlgError:
        return True
    return False


def _other_cells(estimate: Estimate, term: Term, effects: Floats) -> Floats:
    """(m, p): Qᵀx for the dummy x of each of the term's cells that has no column of its own.

    With these, such as a reference level's, the result does not depend on the coding. ``effects``
    (p, p) has Qᵀx for the columns.
    """
    design, none = estimate.design, effects[:0]
    if not any(design.variables[code].contrast for code in term.codes):
        return none
    terms = [*(each for each in design.terms if is_margin(design, each, term)), term]
    effects = np.vstack([effects[each.span] for each in terms])
    # Absorbed effects, or another factor's dummies, may stand in for the intercept.
    if (lacking := prod(cell_shape(design, term)) - len(effects)) not in (0, 1):
        return none
    coding = np.hstack([coding_by_cell(design, each, term) for each in terms])
    if lacking:
        coding = np.column_stack([coding, np.ones(len(coding))])
        effects = np.vstack([effects, estimate.least_squares.constant_effects])
    has_column = coding[:, np.count_nonzero(coding, axis=0) == 1].any(axis=1)
    try:
        return np.linalg.solve(coding, np.eye(len(coding))[:, ~has_column]).T @ effects
    except np.linalg.LinAlgError:  # a contrast that does not tell all levels apart
        return none
