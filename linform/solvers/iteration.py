"""What the iterative solvers share: the record of a run, its error, and its verdict.

In a near-perfect fit the standard errors are smaller than one solve's rounding, so a solver goes on
correcting its answer from its residuals, and keeps its inference.
"""

from dataclasses import replace
from math import inf, sqrt
from typing import Any

import numpy as np

from linform.arrays import EPS, Floats
from linform.errors import ConvergenceError, ConvergenceWarning, counted
from linform.linalg.triangular import upper_inverse
from linform.solvers.problem import Problem
from linform.solvers.solution import TOLERATED_DISTANCE, Solution

#: The error that a finished run may have, relative to max(|coefficient|, standard error).
ACCEPTED_ERROR = 1e-6
#: The error that a run aims at by default.
DEFAULT_TOL = 1e-8
#: A run that diverges ends once its cost has grown by this factor, well before it would overflow.
MOST_GROWTH = 1e30

# A near-perfect fit is judged as if its residual SD were this share of the response's norm.
_LEAST_NOISE = 1e-7
# A run aims at the digits of a coefficient itself down to this share of its standard error.
_SMALLEST_T = 1e-6
# With larger t-values only, the aim stays well inside what valid standard errors need.
_LARGEST_T = 1e5
# An SSR that exceeds the least by this share is more than the rounding of its rows.
_NOTABLE_RISE = 1e-3
# The path keeps every step up to this one, and round numbers after it.
_WHOLE_PATH = 200


def smallest_system(problem: Problem) -> tuple[Any, Floats, float]:
    """``(A, b, c)`` with SSR = ‖Aθ − b‖² + c: the triangular factor or, failing that, the rows."""
    if problem.is_wide:
        return problem.operator(), problem.response(), 0.0
    return *problem.triangular(), problem.least_ssr


def ssr_at_origin(problem: Problem) -> float:
    _, residuals, constant = smallest_system(problem)
    return float(residuals @ residuals) + constant


def fits_factor_only(problem: Problem, solution: Solution) -> bool:
    """Whether a minimum of ‖Rθ − z‖ is none on the rows, as it leans on what R lacks of them."""
    if problem.is_wide or not problem.needs_rows:
        return False
    residuals = problem.starting_at(solution.coef).response()
    return bool(residuals @ residuals > (1 + _NOTABLE_RISE) * problem.least_ssr)


def inverse_factor(problem: Problem) -> Floats:
    """(p, p): R⁻¹ on the independent columns, so that X times it has orthonormal columns."""
    r, among = problem.triangular()[0], np.ix_(*[problem.independent] * 2)
    inverse = np.zeros(r.shape)
    inverse[among] = upper_inverse(r[among])
    return inverse


def residual_sd(problem: Problem) -> float:
    """At the minimum."""
    return sqrt(problem.least_ssr / max(problem.nobs - problem.independent.sum(), 1))


class History:
    """The SSR at every step, and a few hundred points of the path. See `Solution.scaling`."""

    def __init__(self, scaling: str | None = "centered") -> None:
        self._scaling = scaling
        self.ssrs: list[float] = []
        self._path: dict[float, Floats] = {}
        self._n_between = 0

    @property
    def n_iter(self) -> int:
        return len(self.ssrs) - 1

    def add(self, problem: Problem, theta: Floats, ssr: float) -> None:
        """Record the start, or one more step."""
        step = len(self.ssrs)
        self.ssrs.append(ssr)
        if _is_kept(step) and not problem.is_wide:
            self._path[step] = problem.coefficients(theta)

    def add_between(self, problem: Problem, theta: Floats, position: float) -> None:
        """Record a point of the path within an iteration: 2.5 is halfway through the third."""
        self._n_between += 1
        if _is_kept(self._n_between) and not problem.is_wide:
            self._path[position] = problem.coefficients(theta)

    def solution(
        self, problem: Problem, theta: Floats, notes: tuple[ConvergenceWarning, ...]
    ) -> Solution:
        """The run's result, ending at ``theta``. It converged if there are no notes."""
        costs = np.array(self.ssrs) / problem.total_weight
        solution = problem.solution(
            theta,
            converged=not notes,
            n_iter=self.n_iter,
            costs=costs,
            notes=notes,
            scaling=self._scaling,
        )
        if not self._path:
            return solution
        path = self._path | {self.n_iter: solution.coef}
        return replace(solution, path=np.array([*path.values()]), path_steps=np.array([*path]))


def _is_kept(step: int) -> bool:
    """Every fifth step from `_WHOLE_PATH` to 1,000, every fiftieth to 10,000, and so on."""
    return step <= _WHOLE_PATH or not step % (5 * 10 ** (len(str(step)) - 3))


class StoppingRule:
    """Judges the iterates of one run against the tolerance ``tol``.

    With a factor, coefficient j is off by at most its unit standard error times the iterate's
    own residual ‖Rθ − z‖. With none, the error is estimated by how far a much tighter solve moved
    the answer. That is the error of the earlier iterate, so the later one has digits to spare.

    Attributes
    ----------
    error
        Of the iterate last judged, relative to max(|coefficient|, standard error).
    aim
        With a factor: the ‖Rθ − z‖ at which that iterate would have been good enough.
    allows_inference
        Whether that iterate is near enough to least squares to keep its standard errors.
    response_norm
        About the response's centre or, if it is constant, about zero.
    """

    def __init__(self, problem: Problem, tol: float) -> None:
        self.error, self.aim, self.allows_inference = inf, 0.0, False
        self._tol, self._units = tol, problem.unit_errors()
        self._previous: Floats | None = None
        self.response_norm = (
            ssr_at_origin(problem.centered()) ** 0.5
            or ssr_at_origin(problem) ** 0.5
            or EPS * problem.total_weight**0.5
        )

    def is_met(self, problem: Problem, residuals: Floats) -> bool:
        """Whether the run may stop at the problem's origin, where b is ``residuals``."""
        coef, norm = problem.coefficients(np.zeros(problem.n_columns)), np.linalg.norm(residuals)
        if problem.is_wide:
            self.error = self._change(coef, float(norm) / problem.nobs**0.5)
            return self.error <= max(self._tol, ACCEPTED_ERROR)
        # Each coefficient, as the distance in the fitted values that could produce it.
        counts = self._units > 0
        smallest = float((np.abs(coef[counts]) / self._units[counts]).min(initial=inf))
        noise = residual_sd(problem)
        self.allows_inference = bool(norm <= max(TOLERATED_DISTANCE * noise, problem.resolution))
        self.error = float(norm) / max(smallest, noise, _LEAST_NOISE * self.response_norm)
        wanted = self._tol * min(max(smallest, _SMALLEST_T * noise), _LARGEST_T * noise)
        self.aim = max(wanted, problem.resolution or EPS**2 * self.response_norm)
        if norm <= self.aim:
            self.error = min(self.error, self._tol)
        return bool(norm <= self.aim)

    def verdict(
        self, solver: str, n_iter: int, cut_by: str | None, remedy: str
    ) -> tuple[ConvergenceWarning, ...]:
        """Nothing if the run converged, a warning if the caller cut it short, else an error."""
        if self.error <= max(self._tol, ACCEPTED_ERROR):
            return ()
        return shortfall(solver, n_iter, self.state, cut_by, remedy)

    @property
    def state(self) -> str:
        """``error`` in words."""
        if not self.error < inf:
            return "the coefficients may be off by any amount"
        return f"the coefficients may be off by up to {percentage(self.error)} of their size"

    def _change(self, coef: Floats, noise: float) -> float:
        previous, self._previous = self._previous, coef
        if previous is None:
            return inf
        errors = self._units * max(noise, _LEAST_NOISE * self.response_norm)
        sizes = np.maximum(np.abs(coef), errors)
        return float((np.abs(coef - previous)[sizes > 0] / sizes[sizes > 0]).max(initial=0))


def shortfall(
    solver: str, n_iter: int, state: str, cut_by: str | None, remedy: str
) -> tuple[ConvergenceWarning]:
    """Report a run that did not converge. Only one that the caller cut short comes back."""
    made = counted(n_iter, "iteration")
    if cut_by is None:
        raise ConvergenceError(f"{solver} cannot reach the answer: after {made} {state}. {remedy}")
    message = (
        f"{solver} was stopped by {cut_by} after {made}, before it converged: {state}. "
        f"Raise {cut_by} or leave it out."
    )
    return (ConvergenceWarning(message),)


def percentage(share: float) -> str:
    """To two digits: 120%, 0.0015%."""
    return f"{float(f'{100 * share:.2g}'):g}%"


def direct_remedy(problem: Problem) -> str:
    """What to do about columns too close to dependent for an iterative solver."""
    if problem.is_wide:
        return "The columns are too close to dependent: leave out overlapping terms or high powers."
    return 'The columns are too close to dependent for it: use method="qr".'
