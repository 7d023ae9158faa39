"""What clustered errors cannot measure: a level that lies within one cluster and has its own dummy.

Least squares makes the residuals sum to zero in such a level, so the cluster's total score has no
trace of its noise. The sandwich keeps only what the other coefficients pass on, which is far too
little. This is to clusters what a leverage of 1 is to rows. Driscoll and Kraay's periods are
clusters in this sense.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from linform.arrays import Floats
from linform.expressions.syntax import quote
from linform.inference.covariance.covariance import Covariance, is_undefined, listed_coefficients
from linform.inference.covariance.hc import Heteroskedastic
from linform.inference.covariance.sandwich import Scores, scaled_projection
from linform.inference.estimate import Estimate
from linform.linalg.linear_functions import column_effects
from linform.linalg.triangular import row_norms

# As shares of the residual variance: a variance that is zero but for rounding, and one that is not.
_CANCELLED, _PRESENT = 1e-12, 1e-9


def cancelled_direction(estimate: Estimate, squared_totals: Sequence[Floats]) -> Floats | None:
    """(1, p): a random unit combination of the columns whose scores cancel in every cluster.

    An estimate that leans on any of them leans on it. ``squared_totals`` is that of the
    `Meat`, for the residuals of `scaled_projection`.
    """
    if not squared_totals or not estimate.ssr:
        return None
    columns = _columns_and_levels(estimate)
    least = np.min([_variances(columns, squares) for squares in squared_totals], axis=0)
    if not len(columns := columns[least < _CANCELLED]):
        return None
    # Residuals that are all zero, as where no control takes a treatment, hide nothing.
    projection = scaled_projection(estimate)[0]
    by_row = Heteroskedastic("HC0", {}).meat(estimate, Scores(projection)).matrix
    if not len(columns := columns[_variances(columns, by_row) > _PRESENT]):
        return None
    combination: Floats = np.random.default_rng(0).uniform(1, 2, (1, len(columns))) @ columns
    return combination / row_norms(combination)


def own_dummy_notes(
    estimate: Estimate, covariance: Covariance, noun: str, labels: Any
) -> Iterator[str]:
    """The warning, if any, for clusters that are called ``noun``. ``labels`` are the caller's."""
    is_cancelled = is_undefined(covariance, estimate.least_squares.root)
    if names := listed_coefficients(estimate, is_cancelled):
        name = labels if isinstance(labels, str) else getattr(labels, "name", None)
        unit = quote(name) if isinstance(name, str) and not name.startswith("<") else noun
        yield (
            f"The standard errors of {names} are NaN: each rests on a level that lies within one "
            f"{noun}, where the residuals cancel and hide its noise. The others are not affected. "
            f"Keep the {noun}s. If each has its own dummy, absorb those: remove them from the "
            f"formula, and end it with `| {unit}`."
        )


def _columns_and_levels(estimate: Estimate) -> Floats:
    """(m, p): Qᵀx at unit length, for each column x and each factor's level that has no column."""
    least_squares, design = estimate.least_squares, estimate.design
    columns = column_effects(least_squares)
    found = [columns]
    for term in design.terms:
        contrast = design.variables[term.codes[0]].contrast if len(term.codes) == 1 else None
        if contrast and not term.subterms[0].full:
            stacked = np.vstack([least_squares.constant_effects, columns[term.span]])
            if contrast.reduced is None:
                found.append(stacked[:1] - stacked[1:].sum(axis=0))
            elif len(stacked) == len(contrast.levels):
                coding = np.column_stack([np.ones(len(stacked)), contrast.reduced.matrix])
                found.append(np.linalg.pinv(coding.T) @ stacked)
    directions = np.vstack(found)
    norms = row_norms(directions)
    return np.asarray(directions[norms > 0] / norms[norms > 0, None])


def _variances(directions: Floats, meat: Floats) -> Floats:
    variances: Floats = np.einsum("ij,ij->i", directions @ meat, directions)
    return variances
