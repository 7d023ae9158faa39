"""LSMR (Fong and Saunders, 2011), for designs too wide to factor.

It runs again on the true residuals to correct its answer. If a round gets stuck and there is an R,
the later rounds are preconditioned by it.
"""

from dataclasses import dataclass
from itertools import count
from math import hypot
from typing import Any

import numpy as np
from scipy.sparse.linalg import lsmr

from linform.arrays import Floats
from linform.errors import ConvergenceError
from linform.progress import track
from linform.solvers.iteration import (
    DEFAULT_TOL,
    History,
    StoppingRule,
    direct_remedy,
    fits_factor_only,
    inverse_factor,
    smallest_system,
)
from linform.solvers.problem import Problem
from linform.solvers.registry import register
from linform.solvers.settings import check_count, check_number
from linform.solvers.solution import Solution

# Each round solves for a correction, from the true residuals, to this backward error.
_ROUNDS = (1e-11, 1e-13, 1e-15, 1e-15, 1e-15, 1e-15)
_MOST_STEPS = 20_000
# In exact arithmetic one step per column would do. A round that takes this many is stuck.
_MOST_STEPS_PER_COLUMN, _SPARE_STEPS = 4, 100


@register("lsmr")
@dataclass(frozen=True)
class LSMR:
    """SciPy's LSMR on the design as an operator, with the columns centred and scaled.

    It needs no p×p matrix, so it takes designs past the direct solvers' column limit. There
    it gives coefficients and predictions, but no rank and no standard errors. A run gives six
    digits or raises ``ConvergenceError``, unless ``max_iter`` cut it short.

    Parameters
    ----------
    max_iter : int, optional
        Stop after this many iterations.
    tol : float
        Stop when each coefficient's relative error is below this.

    Examples
    --------
    >>> lf.ols("price ~ size + bedrooms", houses).fit(lf.LSMR()).params.round(2).tolist()
    [89597.91, 139.21, -8738.02]
    """

    max_iter: int | None = None
    tol: float = DEFAULT_TOL

    def __post_init__(self) -> None:
        check_count("max_iter", self.max_iter, 0)
        check_number("tol", self.tol, none=False)

    def solve(self, problem: Problem) -> Solution:
        """Solve, and then correct the answer until its error is small enough."""
        rule, history = StoppingRule(problem, self.tol), History()
        problem, preconditioner = problem.centered(), None
        a, b, constant = smallest_system(problem)
        history.ssrs.append(constant + b @ b)
        limit = _MOST_STEPS if self.max_iter is None else self.max_iter
        stuck = _MOST_STEPS_PER_COLUMN * problem.n_columns + _SPARE_STEPS
        for accuracy in _ROUNDS:
            if history.n_iter >= limit:
                break
            operator = _RecordingOperator(a if preconditioner is None else a @ preconditioner)
            steps = min(limit - history.n_iter, stuck)
            change, _, made, *_ = lsmr(operator, b, 0, accuracy, accuracy, conlim=0, maxiter=steps)
            history.ssrs += [constant + square for square in operator.squares(b, made - 1)]
            problem = problem.after(change if preconditioner is None else preconditioner @ change)
            b = smallest_system(problem)[1]
            if made:
                history.ssrs.append(constant + b @ b)
            # With no factor, an unfinished round moves the answer too little to tell its error.
            if (made < steps or not problem.is_wide) and rule.is_met(problem, b):
                break
            if made == stuck and not problem.is_wide:
                preconditioner = inverse_factor(problem)
        cut_by = "max_iter" if history.n_iter == self.max_iter else None
        notes = rule.verdict("LSMR", history.n_iter, cut_by, direct_remedy(problem))
        solution = history.solution(problem, np.zeros(problem.n_columns), notes)
        if not notes and fits_factor_only(problem, solution):
            raise ConvergenceError(f"LSMR cannot reach the answer. {direct_remedy(problem)}")
        return solution


class _RecordingOperator:
    """A matrix or an operator, as SciPy's LSMR takes it.

    SciPy's LSMR has no callback, so this one counts the iterations for the progress bar, and
    notes the bidiagonal matrix that they build.
    """

    dtype = np.dtype(float)

    def __init__(self, operator: Any) -> None:
        self.shape = operator.shape
        self._operator, self._transposed = operator, operator.T
        self._latest = np.zeros(self.shape[1])
        self._bidiagonal: list[tuple[float, float]] = []
        self._ticks = track(count(), "LSMR")

    def matvec(self, vector: Floats) -> Floats:
        next(self._ticks)
        self._latest = vector.copy()
        product: Floats = self._operator @ vector
        return product

    def rmatvec(self, values: Floats) -> Floats:
        product: Floats = self._transposed @ values
        beta = float(self._latest @ product)
        self._bidiagonal.append((float(np.linalg.norm(product - beta * self._latest)), beta))
        return product

    def squares(self, start: Floats, steps: int) -> list[float]:
        """The squared residual norm after each of the first steps.

        An LSMR iterate is the mean of the LSQR iterates so far, weighted by 1/‖gradient‖².
        """
        squares: list[float] = []
        if steps <= 0:
            return squares
        residual, diagonal = float(np.linalg.norm(start)), self._bidiagonal[0][0]
        gradient, lag = residual * diagonal, 0.0
        for alpha, beta in self._bidiagonal[1 : steps + 1]:
            pivot = hypot(diagonal, beta)
            gain, residual = residual * diagonal / pivot, residual * beta / pivot
            diagonal *= alpha / pivot
            lsqr_gradient = abs(residual) * diagonal
            share = lsqr_gradient / (hypot(gradient, lsqr_gradient) or 1.0)
            gradient, lag = gradient * share, share**4 * (lag + gain**2)
            squares.append(residual**2 + lag)
        return squares
