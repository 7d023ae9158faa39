"""The normal equations."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy.linalg import lapack

from linform.arrays import EPS, Floats
from linform.errors import LinformError, listing
from linform.linalg.accuracy import PROMISED_ERROR
from linform.solvers.iteration import residual_sd
from linform.solvers.problem import Problem
from linform.solvers.registry import register
from linform.solvers.solution import Solution

_REMEDY = 'Use method="qr", or method="pinv" for the minimum-norm solution.'
# A bound on the relative rounding of Xᵀy. In a near-perfect fit, it alone moves a zero coefficient.
_PRODUCT_ROUNDING = 200 * EPS
_MOST_REFINEMENTS = 10


@register("normal")
@dataclass(frozen=True)
class NormalEquations:
    """Solve XᵀXθ = Xᵀy by Cholesky's method, on the centred columns.

    Forming XᵀX squares the condition number. Where XᵀX is singular to working precision, or
    the answer would have fewer than nine digits, this solver refuses.

    Examples
    --------
    >>> lf.ols("price ~ size + bedrooms", houses).fit("normal").params.round(2).tolist()
    [89597.91, 139.21, -8738.02]
    >>> lf.ols("price ~ size + I(2 * size)", houses).fit(lf.NormalEquations())
    Traceback (most recent call last):
    linform.errors.LinformError: X'X is singular...
    """

    is_least_squares = True

    def solve(self, problem: Problem) -> Solution:
        """Solve, refine with the same factor, and refuse if that moved the answer too far."""
        if (dependent := ~problem.independent).any():
            names = listing(compress(problem.names, dependent))
            raise LinformError(
                "X'X is singular, so the normal equations have no single solution: earlier "
                f"columns determine {names}. {_REMEDY}"
            )
        centered = problem.centered()
        cholesky, theta, failed = lapack.dposv(*centered.normal_equations())
        # The largest variance inflation is a lower bound on the scaled condition number of XᵀX.
        inflation = (np.linalg.norm(problem.triangular()[0], axis=0) * problem.unit_errors()) ** 2
        if not failed and inflation.max() * EPS < 1:
            refined = _refined(centered.after(theta), cholesky)
            if _has_nine_digits(centered, centered.coefficients(theta), refined.coef):
                return refined
        raise LinformError(
            "X'X is too ill-conditioned for the normal equations: "
            f"{problem.names[int(inflation.argmax())]} is nearly a combination of other columns. "
            f"{_REMEDY}"
        )


def _refined(problem: Problem, cholesky: Floats) -> Solution:
    """Solve XᵀXδ = Xᵀe for the residuals e, until only rounding is left of δ.

    A near-perfect fit needs this, since its standard errors are as small as the first error.
    """
    resolution = problem.resolution
    for _ in range(_MOST_REFINEMENTS):
        r, z = problem.triangular()
        if np.linalg.norm(z) <= resolution:
            break
        problem = problem.after(lapack.dpotrs(cholesky, z @ r)[0])
    return problem.solution(np.zeros(problem.n_columns))


def _has_nine_digits(centered: Problem, first: Floats, refined: Floats) -> bool:
    units, fitted = centered.unit_errors(), np.linalg.norm(centered.triangular()[1])
    allowed = PROMISED_ERROR * np.maximum(np.abs(refined), units * residual_sd(centered))
    return bool((np.abs(first - refined) <= allowed + _PRODUCT_ROUNDING * fitted * units).all())
