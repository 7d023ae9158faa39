"""Feature scaling of the user's columns, from sums that keep factors sparse."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array

from linform.arrays import EPS, Floats, Indices
from linform.linalg.blocks import add_by_code
from linform.linalg.layout import Layout
from linform.linalg.least_squares import LeastSquares
from linform.linalg.moments import Moments
from linform.linalg.partitions import Partition, Partitions
from linform.linalg.row_space import can_write_out, written_out

SCALINGS = ("standard", "range", "max", None)
# A variance that is found by subtraction is measured again below this share of the mean square.
_CANCELLED_SHARE = 1e-8


def scaling_matrix(
    rows: Partitions, factored: LeastSquares | None, kind: str | None, intercept: bool
) -> Any:
    """The sparse upper triangular S (p, p) for which X @ S = (X - centres) / scales.

    Only a model with an intercept is centred, and the intercept itself is left alone. A column
    with no spread has a scale of 1, and becomes exactly zero if it is centred. So does one that
    the factorisation found to be only rounding, as absorbed effects may leave it.
    """
    p = rows.layout.n_columns
    centres, scales, vanishes = np.zeros(p), np.ones(p), np.zeros(p, bool)
    if kind == "max":
        totals = _user_totals(rows)
        scales = np.maximum(totals.highs, -totals.lows)
    elif kind is not None:
        means, scales = means_and_deviations(rows, factored is None)
        if kind == "range":
            totals = _user_totals(rows)
            scales = np.where(scales > 0, totals.highs - totals.lows, 0.0)
        if intercept:
            centres[1:], vanishes[1:] = means[1:], scales[1:] == 0
    if factored is not None:
        vanishes[factored.vanishing()] = True
    factors = np.where(vanishes, 0.0, 1 / np.where(scales > 0, scales, 1.0))
    shifts = csr_array((centres * factors, (np.zeros(p, int), np.arange(p))), (p, p))
    return diags_array(factors, format="csr") - shifts


def total_weight(rows: Partitions, is_wide: bool) -> float:
    """The sum of the weights, from the cross-products where there are any."""
    ones = rows.layout.ones
    return float(rows.total_weight if is_wide else rows.gram[ones, ones])


def means_and_deviations(rows: Partitions, is_wide: bool) -> tuple[Floats, Floats]:
    """The weighted means and sample SDs. An SD that is only rounding is zero."""
    weight, nobs, layout = total_weight(rows, is_wide), rows.nobs, rows.layout
    p, intercept = layout.n_columns, _intercept(layout)
    if is_wide and can_write_out(rows):
        columns, weights = written_out(rows, _user_coding(rows))
        moments = Moments.of(columns.T, weights)
        means, variances, uncancelled = moments.mean, moments.centered / weight, np.zeros(p)
    elif is_wide:
        totals = _user_totals(rows)
        means, uncancelled = totals.sums / weight, totals.squares / weight
        variances = uncancelled - means**2
        variances[intercept] = uncancelled[intercept] = 0
    else:
        # Beside an intercept, centring the centred columns cancels next to nothing.
        centring = layout.centring
        means = layout.coding.transposed_times(rows.gram[layout.ones])[:p] / weight
        products = layout.coding.pull_back(rows.gram)[:p, :p] / weight
        covariances, squares = products - np.outer(means, means), products.diagonal().copy()
        covariances[intercept] = covariances[:, intercept] = squares[intercept] = 0
        variances = np.ravel((centring * (covariances @ centring)).sum(axis=0))
        means, uncancelled = means @ centring, squares @ (centring * centring)
    if len(cancelled := np.flatnonzero(variances < _CANCELLED_SHARE * uncancelled)):
        coding = _user_coding(rows)[:, cancelled]
        measure = partial(_moments, coding if isinstance(coding, np.ndarray) else coding.toarray())
        variances[cancelled] = rows.reduce(measure).centered / weight
    real = variances > (2 * EPS) ** 2 * (means**2 + uncancelled)
    return means, np.sqrt(np.where(real, variances, 0.0) * nobs / max(nobs - 1, 1))


def _intercept(layout: Layout) -> Indices:
    """The column that is constant by itself, if there is one."""
    columns = np.flatnonzero([] if layout.constant is None else layout.constant)
    return columns if len(columns) == 1 else columns[:0]


def _moments(coding: Floats, part: Partition) -> Moments:
    each = (Moments.of(block.times(coding).T, block.weights) for block in part.blocks())
    return sum(each, Moments())


@dataclass(frozen=True, eq=False)
class ColumnTotals:
    """Over the rows with a positive weight. The sums are weighted."""

    sums: Floats
    squares: Floats
    lows: Floats
    highs: Floats

    def __add__(self, other: "ColumnTotals") -> "ColumnTotals":
        return ColumnTotals(
            self.sums + other.sums,
            self.squares + other.squares,
            np.minimum(self.lows, other.lows),
            np.maximum(self.highs, other.highs),
        )


def column_totals(rows: Partitions, coding: Any) -> ColumnTotals:
    """For the columns that ``coding`` (features by columns) makes."""
    return rows.reduce(partial(_totals, coding=csr_array(coding)))


def _user_totals(rows: Partitions) -> ColumnTotals:
    return column_totals(rows, _user_coding(rows))


def _user_coding(rows: Partitions) -> Any:
    layout = rows.layout
    return layout.coding.matrix[:, : layout.n_columns] @ layout.centring


def _totals(part: Partition, coding: Any) -> ColumnTotals:
    size = coding.shape[1]
    sums, squares, filled = np.zeros((3, size))
    lows, highs, n_rows = np.full(size, np.inf), np.full(size, -np.inf), 0
    for block in part.blocks():
        weights = np.ones(len(block)) if block.weights is None else block.weights
        entries = (block.sparse() @ coding).tocoo()
        counts = weights[entries.row] > 0
        columns, values = entries.col[counts], entries.data[counts]
        weighted = values * weights[entries.row[counts]]
        add_by_code(sums, columns, weighted)
        add_by_code(squares, columns, weighted * values)
        add_by_code(filled, columns, None)
        np.minimum.at(lows, columns, values)
        np.maximum.at(highs, columns, values)
        n_rows += int(np.count_nonzero(weights))
    has_zeros = filled < n_rows
    np.minimum(lows, 0, out=lows, where=has_zeros)
    np.maximum(highs, 0, out=highs, where=has_zeros)
    return ColumnTotals(sums, squares, lows, highs)
