"""Of all coefficients with the same fitted values, those of the least norm."""

import numpy as np
from scipy.linalg import qr, solve_triangular

from linform.arrays import Floats, Indices
from linform.linalg.least_squares import LeastSquares
from linform.linalg.triangular import row_norms

# The rows of R are used in place of the null vectors if they cancel less by this factor.
_FAR_MORE = 1e3


def shorten(least_squares: LeastSquares, coef: Floats, shortfall: Floats) -> None:
    """Take out of ``coef`` its part in the null space. ``shortfall`` (p,) is Qᵀ(y - X @ coef).

    The projection goes through the null space or its complement, whichever is smaller. Columns
    that take part in no dependency keep every digit.
    """
    if (r := _well_conditioned_rows(least_squares)) is not None:
        fitted = least_squares.effects[:, 0] - shortfall
        coef[:] = least_norm(r, fitted[least_squares.kept])
        return
    involved = least_squares.null_space.any(axis=1)
    null, kept = least_squares.null_space[involved], least_squares.kept[involved]
    n_kept = int(np.count_nonzero(kept))
    shortest = coef[involved]
    if n_kept >= null.shape[1]:
        basis = _graded_qr(null)[0]
        # The second round restores a small coefficient that the first left as a difference.
        for _ in range(2):
            shortest = shortest - basis @ (shortest @ basis)
    elif n_kept:
        complement = np.empty((len(null), n_kept))
        complement[kept], complement[~kept] = np.eye(n_kept), -null[kept].T
        basis = _graded_qr(complement)[0]
        shortest = basis @ (shortest @ basis)
    coef[involved] = shortest


def least_norm(matrix: Floats, target: Floats) -> Floats:
    """The shortest θ with Aθ = b, for A of full row rank: with Aᵀ = QR, it is QR⁻ᵀb."""
    q, r, pivots = _graded_qr(matrix.T)
    shortest: Floats = q @ solve_triangular(r, target[pivots], trans="T")
    return shortest


def _well_conditioned_rows(least_squares: LeastSquares) -> Floats | None:
    """(rank, p): the rows of X's own R, if they keep far more digits than the null vectors.

    Those cancel where a later column is written in terms of earlier near-copies.
    """
    r = np.asarray(least_squares.centred_r[least_squares.kept] @ least_squares.layout.centring)
    norms = row_norms(r.T)
    norms[least_squares.vanishing()] = 0
    divisors = np.where(norms > 0, norms, np.inf)
    cancellation = (
        norms @ np.abs(least_squares.null_space) / divisors[least_squares.dependent]
    ).max()
    if cancellation < _FAR_MORE or cancellation < _FAR_MORE * np.linalg.cond(r / divisors):
        return None
    return np.where(norms > 0, r, 0.0)


def _graded_qr(vectors: Floats) -> tuple[Floats, Floats, Indices]:
    """Q, R and pivots with ``vectors[:, pivots] = QR``. It keeps rows in small units accurate.

    That takes sorted rows as well as pivoted columns (Cox and Higham, 1998).
    """
    order = np.argsort(-np.abs(vectors).max(axis=1))
    basis = np.empty(vectors.shape)
    basis[order], r, pivots = qr(vectors[order], mode="economic", pivoting=True)
    return basis, r, pivots
