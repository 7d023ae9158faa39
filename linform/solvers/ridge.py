"""Ridge regression, with the penalty that has the least leave-one-out error.

The alphas tried run from no shrinkage to no slopes, more finely near the best, in at most six
passes. The effective degrees of freedom are the trace of the hat matrix. Under absorbed effects the
SDs are those of the columns less their effects, and each row is left out of the effects too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil, log10

import numpy as np

from linform.arrays import EPS, Floats
from linform.linalg.row_space import left_singular
from linform.linalg.shrinkage import Shrinkage
from linform.solvers.problem import Problem, Solver
from linform.solvers.qr import back_substitute
from linform.solvers.registry import register
from linform.solvers.settings import check_number
from linform.solvers.solution import PenaltyPath, Solution

# The search for alpha goes this many powers of ten below and above the squared singular values.
_BELOW, _ABOVE = 6, 4
_POINTS_PER_DECADE = 2
# Each further pass tries this many alphas between the neighbours of the best so far. It is made
# while their errors exceed the best by this share, which is several times what it could gain.
_FINER_POINTS, _WORTH_REFINING, _MOST_PASSES = 16, 1e-7, 6


@register("ridge")
@dataclass(frozen=True)
class Ridge:
    """Minimise SSR + alpha·‖slopes of the standardised columns‖².

    Columns are standardised by their sample SD, and the intercept is free. There may be more
    columns than rows. The fit has no standard errors, since the estimates are biased.

    Parameters
    ----------
    alpha : float, optional
        The penalty. With none, the exact leave-one-out error picks it, and
        ``fit.solution.alpha`` holds the choice.

    Examples
    --------
    >>> model = lf.ols("price ~ size + bedrooms", houses)
    >>> model.fit(lf.Ridge(alpha=10)).params.round(1).tolist()
    [100134.5, 106.8, 8386.7]
    >>> round(model.fit("ridge").solution.alpha, 1)
    1.1
    """

    alpha: float | None = None

    works_on_few_rows = True

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha)

    def solve(self, problem: Problem) -> Solution:
        """With UΣVᵀ for the standardised columns, the slopes are V·Σ/(Σ² + alpha)·Uᵀy."""
        standard = problem.scaled("standard")
        svd = _of_rows(standard) if problem.needs_rows else _of_factor(standard)
        squares = svd.values**2
        alpha, path = float(self.alpha or 0), None
        if self.alpha is None and len(squares):
            alphas, errors = _search(svd)
            alpha, slopes = float(alphas[errors.argmin()]), svd.slopes(alphas)
            errors /= problem.total_weight
            path = PenaltyPath(alphas, errors, slopes, "leave-one-out cross-validation")
        shares = alpha / (squares + alpha)
        df = float((squares / (squares + alpha)).sum())

        if not problem.is_wide and problem.independent.all() and (shares <= 0.5).all():
            # A slight shrinkage is taken off the fitted values, and the balanced columns fit the
            # rest. That keeps the digits which the smallest singular values have lost.
            balanced = problem.balanced()
            r, z = balanced.triangular()
            theta = back_substitute(r, z - svd.left @ (svd.effects * shares))
            return penalised_solution(balanced, theta, alpha, df, path, Ridge())
        theta = np.zeros(problem.n_columns)
        theta[problem.intercept :] = svd.slopes(np.array([alpha]))[0]
        standard, theta = standard.after(theta), np.zeros(problem.n_columns)
        if problem.intercept:
            theta[0] = _mean_residual(standard)
        return penalised_solution(standard, theta, alpha, df, path, Ridge())


def penalised_solution(
    problem: Problem,
    theta: Floats,
    alpha: float,
    slopes_df: float,
    path: PenaltyPath | None,
    search: Solver,
) -> Solution:
    """θ as a biased fit, whose slopes have these effective degrees of freedom."""
    return problem.solution(
        theta,
        has_inference=False,
        predicts_everywhere=True,
        alpha=alpha,
        effective_df=slopes_df + problem.intercept,
        penalty_path=path,
        penalty_search=None if path else search,
    )


@dataclass(frozen=True, eq=False)
class _SVD:
    """``left @ diag(values) @ right`` is the slopes' columns, or their rows of R.

    ``effects`` is Uᵀy, and ``press`` gives the sums of squared leave-one-out errors of fits that
    give up some shares (m, k) of them.
    """

    left: Floats
    values: Floats
    right: Floats
    effects: Floats
    press: Callable[[Floats], Floats]

    def slopes(self, alphas: Floats) -> Floats:
        """(alphas, slopes)."""
        rotated: Floats = self.effects * self.values / (self.values**2 + alphas[:, None])
        return rotated @ self.right


def _of_factor(problem: Problem) -> _SVD:
    r, z = problem.triangular()
    # Below the intercept's row, the factor is that of the slopes alone.
    free = int(problem.intercept)
    rows, varies = np.flatnonzero(problem.independent)[free:], r[:, free:].any(axis=0)
    some_left, values, some_right = np.linalg.svd(r[rows, free:][:, varies], full_matrices=False)
    left, right = np.zeros((len(r), len(values))), np.zeros((len(values), len(r) - free))
    left[rows], right[:, varies] = some_left, some_right
    values = np.maximum(values, EPS**2 * values.max(initial=0))
    return _SVD(left, values, right, z @ left, partial(problem.leave_one_out, left))


def _of_rows(problem: Problem) -> _SVD:
    """U and Σ come from the N×N factor of Xᵀ, and then Vᵀ = Σ⁻¹UᵀX."""
    x, y, weights = problem.matrix()
    # The intercept's direction, or zeros, is taken out of the rest.
    constant = np.sqrt(weights / weights.sum()) * problem.intercept
    x, y = x[:, problem.intercept :], y - constant * (constant @ y)
    x -= np.outer(constant, constant @ x)
    left, values = left_singular(x)
    effects = y @ left
    residuals, leverages = y - left @ effects, constant**2 + (left**2).sum(axis=1)

    def press(shares: Floats) -> Floats:
        return Shrinkage(effects, shares).press(left.T, residuals, leverages)

    return _SVD(left, values, (left / values).T @ x, effects, press)


def _mean_residual(problem: Problem) -> float:
    """At the origin, for a problem whose first column is the intercept."""
    if problem.is_wide:
        ones = problem.operator() @ np.eye(1, problem.n_columns)[0]
        return float(ones @ problem.response()) / problem.total_weight
    r, z = problem.triangular(copy=False)
    return float(z[0] / r[0, 0])


def _search(svd: _SVD) -> tuple[Floats, Floats]:
    """Falling alphas, closer together around the best, and their leave-one-out sums of squares."""
    squares = svd.values**2
    high, low = log10(squares[0]) + _ABOVE, log10(squares[-1]) - _BELOW
    new = np.logspace(high, low, ceil((high - low) * _POINTS_PER_DECADE) + 1)
    alphas = errors = np.empty(0)
    for _ in range(_MOST_PASSES):
        alphas = np.append(alphas, new)
        errors = np.append(errors, svd.press(new[:, None] / (squares + new[:, None])))
        order = np.argsort(-alphas)
        alphas, errors = alphas[order], errors[order]
        best = int(errors.argmin())
        around = [max(best - 1, 0), min(best + 1, len(alphas) - 1)]
        if best in around or errors[around].max() <= errors[best] * (1 + _WORTH_REFINING):
            break
        new = np.geomspace(alphas[around[0]], alphas[around[1]], _FINER_POINTS + 2)[1:-1]
    return alphas, errors
