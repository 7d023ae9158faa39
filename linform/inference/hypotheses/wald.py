"""Takes constraints on the coefficients to the orthonormal basis, and tests them there.

On a polynomial in calendar years, constraints as plain as ``x = 0, I(x**2) = 0`` point in nearly
the same direction. What tells them apart is then worked out in double-double.
"""

import numpy as np

from linform.arrays import EPS, Floats
from linform.inference.covariance.sandwich import NO_ERROR
from linform.inference.estimate import Estimate
from linform.inference.uncertainty import Covariance, is_undefined
from linform.linalg.factorization import Factorization, row_norms, with_response_row
from linform.linalg.sparse_map import SparseMap
from linform.linalg.triangular import upper_inverse
from linform.linalg.twofold import Twofold, balanced_product

# Float64 will do while cancellation leaves this share of a direction.
_ENOUGH_LEFT = 1e-4
# Each round of orthogonalising removes some 14 digits of ill-conditioning.
_MOST_ROUNDS = 4


def departures(factors: Factorization, constraints: Floats) -> tuple[Floats, Floats]:
    """For each row of ``[L | -q]``: the value of ``L @ coef - q``, and its direction."""
    values, directions, sizes = _plainly(factors, constraints)
    cancelled = row_norms(directions) < _ENOUGH_LEFT * sizes
    if cancelled.any():
        working = _in_working_basis(factors, constraints[cancelled])
        values[cancelled], directions[cancelled] = _precisely(factors, working)
    return values, directions


def orthonormal_departures(factors: Factorization, constraints: Floats) -> tuple[Floats, Floats]:
    """``departures`` for equivalent constraints whose directions are orthonormal.

    The given ones must be independent.
    """
    values, directions, sizes = _plainly(factors, constraints)
    change = _orthonormalising(directions)
    if (np.abs(change) @ sizes).max(initial=0) * _ENOUGH_LEFT > 1:
        working = _in_working_basis(factors, constraints)
        for _ in range(_MOST_ROUNDS):
            working = balanced_product(Twofold.of(change), working)
            values, directions = _precisely(factors, working)
            change = _orthonormalising(directions)
            if np.abs(change).max() < 2:
                break
    return change @ values, change @ directions


def wald_f(estimate: Estimate, covariance: Covariance, values: Floats, directions: Floats) -> float:
    """F for orthonormal departures. NaN if the covariance is singular or unknown along them."""
    if estimate.withheld or not len(values):
        return np.nan
    if covariance.meat is None or not estimate.ssr:
        with np.errstate(all="ignore"):
            return float(values @ values / len(values) / estimate.scale)
    if is_undefined(covariance, directions).any():
        return np.nan
    directions, meat = covariance.on_best_axes(directions)
    if covariance.principal is not None:
        # The variances differ too much to be added. Take out their sizes first.
        sizes = np.sqrt(np.abs(meat.diagonal()))
        q, r = np.linalg.qr((directions * sizes).T)
        if np.linalg.norm(r, -2) <= NO_ERROR * max(sizes.max(), estimate.scale**0.5):
            return np.nan
        sizes[sizes == 0] = 1
        values, directions = values @ upper_inverse(r), q.T / sizes
    return mean_square(values, directions @ meat @ directions.T)


def mean_square(values: Floats, covariance: Floats) -> float:
    """The mean square of the values once they are whitened. NaN if the covariance is singular."""
    size = np.abs(covariance.diagonal()).sum()
    if not size > 0:
        return np.nan
    try:
        whitening = upper_inverse(np.linalg.cholesky(covariance / size).T)
    except np.linalg.LinAlgError:
        return np.nan
    # The trace of the inverse stands in for the reciprocal of the least eigenvalue.
    if not np.vdot(whitening, whitening) * 100 * EPS < 1:
        return np.nan
    return float(np.mean(np.square(values @ whitening / size**0.5)))


def _plainly(factors: Factorization, constraints: Floats) -> tuple[Floats, Floats, Floats]:
    """The values, the directions, and the directions' lengths if nothing in them cancelled."""
    used = np.flatnonzero(constraints[:, :-1].any(axis=0))
    matrix = constraints[:, used]
    values = matrix @ factors.coef[used] + constraints[:, -1]
    return values, matrix @ factors.root[used], np.abs(matrix) @ factors.unit_errors[used]


def _in_working_basis(factors: Factorization, constraints: Floats) -> Twofold:
    to_public = factors.layout.to_public
    rows, columns = to_public.shape
    transposed = SparseMap((columns, rows), to_public.columns, to_public.rows, to_public.values)
    working = transposed.precise_times(Twofold.of(constraints[:, :-1].T)).T
    working[:, -1] += Twofold.of(constraints[:, -1])
    return working


def _precisely(factors: Factorization, working: Twofold) -> tuple[Floats, Floats]:
    inverse = factors.conditioner.to_working(with_response_row(factors.inverse))
    solution = factors.conditioner.to_working(np.append(factors.coordinates, -1.0)[:, None])
    solution.high[-1], solution.low[-1] = 1, 0
    return balanced_product(working, solution).high[:, 0], balanced_product(working, inverse).high


def _orthonormalising(directions: Floats) -> Floats:
    """The lower triangular matrix that makes the rows orthonormal, as far as float64 can."""
    if len(directions) <= 1:
        return np.diag(1 / row_norms(directions))
    r = np.asarray(np.linalg.qr(directions.T, mode="r"))
    floors = EPS * row_norms(directions)
    np.fill_diagonal(r, np.where(np.abs(r.diagonal()) > floors, r.diagonal(), floors))
    return upper_inverse(r).T
