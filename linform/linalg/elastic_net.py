"""Minimises ½‖y - Xb‖² + l1·‖b‖₁ + ½·l2·‖b‖², by an active-set method.

With the signs of b known, the minimum solves a linear system in the nonzero, *active*, entries.
The method solves that system, drops an entry that would change sign on the way there, and lets in
the columns that break the optimality conditions (Osborne, Presnell and Turlach, A new approach to
variable selection in least squares problems, 2000). From a nearby penalty's answer it takes a
solve or two, however correlated the columns are.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.blas import dtrsv

from linform.arrays import Floats, Indices
from linform.errors import ConvergenceError

# This share of a column's squared norm is added to each system's diagonal. Where the active
# columns are dependent, the step then runs along the dependency until one of them drops out.
# The answer is not biased, since each step starts from the true gradient.
_DAMPING = 1e-11
# The optimality conditions are met to this share of the terms that the gradient is summed from.
_TOLERANCE = 1e-12
# A round lets in this many columns, and a further share of those that are active.
_ENTRANTS, _ENTRANT_SHARE = 8, 0.25
_MOST_ROUNDS = 1000


@dataclass(frozen=True, eq=False)
class GramForm:
    """‖y - Xb‖², held as XᵀX (p, p), Xᵀy (p,) and yᵀy."""

    gram: Floats
    products: Floats
    total: float

    @cached_property
    def largest_square(self) -> float:
        """Of the columns' norms."""
        return float(self.gram.diagonal().max(initial=0))

    def correlations(self, coef: Floats) -> Floats:
        """(p,): Xᵀ(y - Xb)."""
        correlations: Floats = self.products - self.gram @ coef
        return correlations

    def ssr(self, coefs: Floats) -> Floats:
        """(m,): for each row of ``coefs`` (m, p)."""
        ssr: Floats = self.total + np.einsum(
            "ij,ij->i", coefs @ self.gram - 2 * self.products, coefs
        )
        return ssr

    def among(self, chosen: Indices) -> "GramForm":
        """On some of the columns."""
        gram = self.gram.take(chosen, axis=0).take(chosen, axis=1)
        return GramForm(gram, self.products[chosen], self.total)

    def solve(self, ridge: float, right: Floats) -> Floats:
        """(XᵀX + ridge·I)⁻¹ @ right."""
        return _solve(self.gram.copy(), ridge, right)

    def eigenvalues(self) -> Floats:
        """Of XᵀX."""
        return np.linalg.eigvalsh(self.gram)


@dataclass(frozen=True, eq=False)
class RowForm:
    """`GramForm` for few rows, held as Xᵀ (p, rows) and y (rows,)."""

    columns: Floats
    response: Floats

    @cached_property
    def products(self) -> Floats:
        return self.columns @ self.response

    @cached_property
    def largest_square(self) -> float:
        return float(np.einsum("ij,ij->i", self.columns, self.columns).max(initial=0))

    def correlations(self, coef: Floats) -> Floats:
        active = np.flatnonzero(coef)
        residuals: Floats = self.response - coef[active] @ self.columns[active]
        return self.columns @ residuals

    def ssr(self, coefs: Floats) -> Floats:
        used = np.flatnonzero(coefs.any(axis=0))
        ssr: Floats = ((self.response - coefs[:, used] @ self.columns[used]) ** 2).sum(axis=1)
        return ssr

    def among(self, chosen: Indices) -> "GramForm | RowForm":
        columns, response = self.columns[chosen], self.response
        if len(chosen) > 2 * len(response):
            return RowForm(columns, response)
        return GramForm(columns @ columns.T, columns @ response, float(response @ response))

    def solve(self, ridge: float, right: Floats) -> Floats:
        # Woodbury's identity keeps the system to the size of the rows.
        columns = self.columns
        explained = columns @ _solve(columns.T @ columns, ridge, right @ columns)
        solved: Floats = (right - explained) / ridge
        return solved

    def eigenvalues(self) -> Floats:
        return np.linalg.eigvalsh(self.columns.T @ self.columns)


Form = GramForm | RowForm


def elastic_net_path(form: Form, l1s: Floats, l2s: Floats) -> Floats:
    """(m, p): the minimum at each of m pairs of penalties, each found from the one before."""
    path = np.empty((len(l1s), len(form.products)))
    coef, correlations = np.zeros(len(form.products)), form.products
    number = 0
    while number < len(l1s):
        l1, l2, signs = float(l1s[number]), float(l2s[number]), np.sign(coef)
        for _ in range(_MOST_ROUNDS):
            if not _improve(form, coef, correlations - l2 * coef, l1, l2):
                break
            correlations = form.correlations(coef)
        else:
            raise ConvergenceError(
                "The lasso cannot reach its minimum: the columns are too close to dependent for so "
                'small a penalty. Raise alpha, or use method="ridge".'
            )
        path[number] = coef
        number += 1
        if not l2 and signs.any() and (signs == np.sign(coef)).all():
            ahead = _straight_ahead(form, coef, correlations, l1, l1s[number:])
            path[number : number + len(ahead)] = ahead
            number += len(ahead)
            coef = path[number - 1].copy()
            correlations = form.correlations(coef)
    return path


def elastic_net_df(form: Form, coef: Floats, l2: float) -> float:
    """The trace of the active columns' hat matrix, which is their rank if ``l2`` is 0.

    See Tibshirani and Taylor, Degrees of freedom in lasso problems, 2012.
    """
    values = form.among(np.flatnonzero(coef)).eigenvalues()
    values = values[values > _DAMPING * form.largest_square]
    return float((values / (values + l2)).sum())


def _improve(form: Form, coef: Floats, downhill: Floats, l1: float, l2: float) -> bool:
    """One round, which changes ``coef`` in place. False if that is already the minimum."""
    signs = np.sign(coef)
    gaps = _gaps(signs, downhill, l1)
    (unmet,) = (np.abs(gaps) > _tolerance(form, signs @ coef, l1, l2)).nonzero()
    if not len(unmet):
        return False
    entrants = unmet[signs[unmet] == 0]
    if len(entrants) > _ENTRANTS:
        most = _ENTRANTS + int(_ENTRANT_SHARE * np.count_nonzero(signs))
        entrants = entrants[np.argsort(-np.abs(gaps[entrants]))[:most]]
    signs[entrants] = np.sign(gaps[entrants])
    (active,) = signs.nonzero()
    signs, gaps, system = signs[active], gaps[active], form.among(active)
    while len(active):
        step = system.solve(l2 + _DAMPING * form.largest_square, gaps)
        if (signs * (moved := coef[active] + step)).min() >= 0:
            coef[active] = moved
            break
        # How much of the step each entry can take before it changes sign.
        reach = np.full(len(active), np.inf)
        np.divide(-coef[active], step, out=reach, where=signs * step < 0)
        length = reach.min()
        stays = reach > length
        coef[active] = np.where(stays, coef[active] + length * step, 0.0)
        active, signs, gaps = active[stays], signs[stays], (1 - length) * gaps[stays]
        system = system.among(stays.nonzero()[0])
    return True


def _straight_ahead(
    form: Form, coef: Floats, correlations: Floats, l1: float, l1s: Floats
) -> Floats:
    """The lasso's minima at the first few of the smaller ``l1s``, given that at ``l1``.

    Until a column enters or leaves, they lie on the line to the active columns' least-squares fit
    (Efron, Hastie, Johnstone and Tibshirani, Least angle regression, 2004).
    """
    (active,) = coef.nonzero()
    system, end, at_end = form.among(active), coef.copy(), correlations
    for _ in range(2):  # the second step makes up for the damping
        end[active] += system.solve(_DAMPING * form.largest_square, at_end[active])
        at_end = form.correlations(end)
    shares, signs = 1 - l1s[:, None] / l1, np.sign(coef)
    coefs = coef + shares * (end - coef)
    gaps = _gaps(signs, correlations + shares * (at_end - correlations), l1s[:, None])
    tolerances = _tolerance(form, coefs @ signs, l1s, 0.0)
    holds = (np.abs(gaps).max(axis=1) <= tolerances) & (np.sign(coefs) == signs).all(axis=1)
    minima: Floats = coefs[np.logical_and.accumulate(holds)]
    return minima


def _gaps(signs: Floats, downhill: Floats, l1: Any) -> Floats:
    """By how much the optimality conditions fail.

    At the minimum, ``downhill`` = Xᵀ(y - Xb) - l2·b equals l1·sign(b) where b is not zero, and
    lies within ±l1 elsewhere.
    """
    allowed: Floats = np.where(signs, l1 * signs, np.maximum(np.minimum(downhill, l1), -l1))
    return downhill - allowed


def _tolerance(form: Form, coef_norm: Any, l1: Any, l2: float) -> Any:
    """For the `_gaps` of coefficients with this ‖b‖₁."""
    return _TOLERANCE * (l1 + (form.largest_square + l2) * coef_norm)


def _solve(gram: Floats, ridge: float, right: Floats) -> Floats:
    """(gram + ridge·I)⁻¹ @ right, by Cholesky's method. It overwrites ``gram``."""
    gram.flat[:: len(gram) + 1] += ridge
    upper = np.linalg.cholesky(gram).T
    solved: Floats = dtrsv(upper, dtrsv(upper, right, trans=True))
    return solved
