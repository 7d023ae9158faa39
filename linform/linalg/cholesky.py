"""Cholesky factorisation that keeps the column order, and the one rule that decides rank.

It takes one matrix of cross-products or a stack of them, such as one for each group. Every shape
below may therefore have leading axes.

Column j is dependent when its remainder xⱼ - Σ cₖxₖ after the earlier columns is within the
rounding of all the values involved: 16 · eps · (‖xⱼ‖ + Σ |cₖ| ‖xₖ‖). The 16 covers files saved with
15 digits. Powers are judged in the centred basis, and a float32 column that enters linearly is
allowed float32's rounding. After many near-copies, such as readings along a smooth curve, the cₖ
can be so large that this would cover any column. A caller may therefore limit it.

A column's *growth* is the norm that its remainder would have if nothing cancelled, over its actual
norm. Rounding errors in the factor rise with its square.
"""

from typing import NamedTuple

import numpy as np

from linform.arrays import Floats, Indices, Mask
from linform.linalg.triangular import (
    BAND,
    diagonal,
    multiply_from_left,
    multiply_from_right,
    transposed,
    upper_inverse,
)

# Past this growth, a remainder drowns in the rounding of the cross-products.
_UNREADABLE_GROWTH = 3e5
# That rounding can hide a remainder of this share of its uncancelled norm.
_HIDDEN_SHARE = 3e-7
#: With more growth than this, a pass that is made anyway measures the column's remainder again.
NOTABLE_GROWTH = 30.0
# Columns are decided one by one within a band of this many; BLAS does the rest.
_DECIDED_TOGETHER = 64


class Remainders(NamedTuple):
    """For each column x_j, the sizes of its remainder x_j - Σ c_i x_i. Each is (p,).

    Attributes
    ----------
    norms
        The remainder's norm: the diagonal of R, where the column is kept.
    uncancelled
        √(‖x_j‖² + Σ c_i² ‖x_i‖²), the norm that it would have if nothing in it cancelled.
    rounding
        e_j + Σ |c_i| e_i, the error that it inherits from errors of norm e in the columns.
    """

    norms: Floats
    uncancelled: Floats
    rounding: Floats

    def are_real(self) -> Mask:
        """Whether each stands out from the rounding of both the data and the cross-products."""
        return (self.norms > self.rounding) & (self.norms * _UNREADABLE_GROWTH > self.uncancelled)


class Cholesky(NamedTuple):
    """XᵀX = RᵀR, stepping over the columns that depend on earlier ones, and Y's fit on X.

    Attributes
    ----------
    r, inverse
        (p, p), upper triangular. For a column that is not ``kept``, the row of ``r`` and the row
        and column of ``inverse`` are zero.
    skipped, skipped_remainders
        The d columns that are not kept (in some matrix of a stack), and their `remainders` (p, d).
    norms
        (p + k,): of the columns and the responses.
    effects
        (p, k): QᵀY = R⁻ᵀXᵀY.
    residual_coef
        (p + k, k): [-R⁻¹QᵀY; I], so that the residuals are ``[X Y] @ residual_coef``.
    ssr
        (k,): ‖y‖² - ‖Qᵀy‖².
    """

    r: Floats
    inverse: Floats
    kept: Mask
    sizes: Remainders
    skipped: Indices
    skipped_remainders: Floats
    norms: Floats
    effects: Floats
    residual_coef: Floats
    ssr: Floats

    def remainders(self, columns: Indices) -> Floats:
        """(p, columns): the combinations that give these remainders. Each ends in a 1."""
        remainders: Floats = self.inverse[..., columns] * self.sizes.norms[..., None, columns]
        if len(self.skipped):
            is_skipped = np.isin(columns, self.skipped)
            places = self.skipped.searchsorted(columns[is_skipped])
            remainders[..., is_skipped] = self.skipped_remainders[..., places]
        return remainders

    def growth(self) -> Floats:
        """(p,): each remainder's uncancelled norm over its norm.

        Rounding errors in R grow with its square. It is zero for a column that is dependent
        beyond doubt, and large for one that was skipped only because it could not be read.
        """
        norms, uncancelled, rounding = self.sizes
        growth: Floats = uncancelled / norms
        if len(self.skipped):
            vanishes = np.hypot(norms, _HIDDEN_SHARE * uncancelled) <= rounding
            growth[~self.kept & (vanishes | (growth < NOTABLE_GROWTH))] = 0
        return growth


def cholesky(
    gram: Floats,
    rounding: Floats,
    n_responses: int,
    squares: Floats | None = None,
    limits: Floats | None = None,
) -> Cholesky:
    """Factor the cross-products (p + k, p + k) of [X Y].

    ``rounding`` (p + k,) is the norm of the error in each column's stored values. Cross-products
    that were found by subtraction carry the rounding of the larger sums: give the diagonal of
    those as ``squares``. No remainder above its entry of ``limits`` (p,) counts as rounding.
    """
    p = gram.shape[-1] - n_responses
    squares = np.abs(diagonal(gram)) if squares is None else squares
    columns = gram[..., :p, :p], squares[..., :p], rounding[..., :p], limits
    r, inverse, kept, sizes, skipped, left = _at_once(*columns) or _column_by_column(*columns)
    effects = transposed(inverse) @ gram[..., :p, p:]
    residual_coef = np.zeros((*gram.shape[:-1], n_responses))
    residual_coef[..., :p, :] = inverse @ -effects
    for response in range(n_responses):
        residual_coef[..., p + response, response] = 1
    ssr = np.maximum(diagonal(gram)[..., p:] - (effects * effects).sum(axis=-2), 0.0)
    return Cholesky(
        r, inverse, kept, sizes, skipped, left, np.sqrt(squares), effects, residual_coef, ssr
    )


#: The first six fields of a `Cholesky`.
_Triangle = tuple[Floats, Floats, Mask, Remainders, Indices, Floats]


def _at_once(
    gram: Floats, squares: Floats, rounding: Floats, limits: Floats | None
) -> _Triangle | None:
    """By LAPACK. None unless every column is kept."""
    try:
        r = transposed(np.linalg.cholesky(gram))
    except np.linalg.LinAlgError:
        return None
    inverse, pivots = upper_inverse(r), diagonal(r)
    sizes = Remainders(pivots, np.empty(pivots.shape), np.empty(pivots.shape))
    for start in range(0, r.shape[-1], BAND):
        earlier, band = slice(start + BAND), slice(start, start + BAND)
        remainders = inverse[..., earlier, band] * pivots[..., None, band]
        sizes.uncancelled[..., band], sizes.rounding[..., band] = _measure(
            remainders, squares[..., earlier], rounding[..., earlier]
        )
    if limits is not None:
        np.minimum(sizes.rounding, limits, out=sizes.rounding)
    kept = sizes.are_real()
    if np.count_nonzero(kept) < kept.size:
        return None
    return r, inverse, kept, sizes, np.empty(0, np.intp), r[..., :0]


def _column_by_column(
    gram: Floats, squares: Floats, rounding: Floats, limits: Floats | None
) -> _Triangle:
    """LAPACK cannot skip a column without reordering, so this decides each one.

    It is the blocked, left-looking algorithm (Golub and Van Loan, Matrix Computations, §4.2),
    which also builds the unit triangular matrix of the remainders, R⁻¹ diag(R).
    """
    size = gram.shape[-1]
    r, remainders = transposed(np.zeros(gram.shape)), transposed(np.zeros(gram.shape))
    remainders[..., range(size), range(size)] = 1
    pivots, uncancelled, inherited, reciprocals = np.zeros((4, *gram.shape[:-1]))
    for start in range(0, size, _DECIDED_TOGETHER):
        stop = min(start + _DECIDED_TOGETHER, size)
        band, earlier = slice(start, stop), remainders[..., :start, :start]
        above = r[..., :start, band]
        above[...] = gram[..., :start, band]
        multiply_from_right(transposed(above), earlier)
        above *= reciprocals[..., :start, None]
        remainders[..., :start, band] = above * -reciprocals[..., :start, None]
        multiply_from_left(earlier, remainders[..., :start, band])
        schur = gram[..., band, band] - transposed(above) @ above
        for place, column in enumerate(range(start, stop)):
            before, own = slice(start, column), slice(column, column + 1)
            shares = r[..., before, own]
            remainder = remainders[..., :stop, own]
            remainder -= remainders[..., :stop, before] @ (shares * reciprocals[..., before, None])
            taken = transposed(shares) @ r[..., before, column:stop]
            row = schur[..., place, place:] - taken[..., 0, :]
            sizes = Remainders(
                np.sqrt(np.maximum(row[..., :1], 0)),
                *_measure(remainder, squares[..., :stop], rounding[..., :stop]),
            )
            if limits is not None:
                np.minimum(sizes.rounding, limits[own], out=sizes.rounding)
            pivots[..., own], uncancelled[..., own], inherited[..., own] = sizes
            reciprocals[..., own] = 1 / np.where(sizes.are_real(), sizes.norms, np.inf)
            r[..., column, column:stop] = row * reciprocals[..., own]
    kept = reciprocals > 0
    skipped = np.flatnonzero(~kept.reshape(-1, size).all(axis=0))
    left = remainders[..., skipped]
    remainders /= np.where(kept, pivots, np.inf)[..., None, :]
    return r, remainders, kept, Remainders(pivots, uncancelled, inherited), skipped, left


def _measure(remainders: Floats, squares: Floats, rounding: Floats) -> tuple[Floats, Floats]:
    """`Remainders.uncancelled` and `Remainders.rounding` of the combinations (p, m)."""
    shares = np.abs(remainders)
    inherited = rounding[..., None, :] @ shares
    uncancelled = np.sqrt(squares[..., None, :] @ np.square(shares, out=shares))
    return uncancelled[..., 0, :], inherited[..., 0, :]
