"""The minimum-norm solution, by the singular value decomposition."""

from dataclasses import dataclass

import numpy as np
from numpy.linalg import svd

from linform.linalg.least_norm import least_norm
from linform.linalg.row_space import column_space
from linform.solvers.iteration import fits_factor_only
from linform.solvers.problem import Problem
from linform.solvers.registry import register
from linform.solvers.solution import Solution


@register("pinv")
@dataclass(frozen=True)
class Pinv:
    """Of all least-squares solutions, the shortest in the columns' own units: X⁺y.

    The rank is the one that ``QR`` finds, so at full rank the two agree to rounding. Only after
    a long run of near-copies does an SVD of the rows decide it.

    Examples
    --------
    >>> import warnings
    >>> model = lf.ols("y ~ 0 + a + b", {"a": [1, 2, 3], "b": [2, 4, 6], "y": [5, 10, 15]})
    >>> with warnings.catch_warnings(action="ignore", category=lf.LinformWarning):
    ...     model.fit(lf.Pinv()).params.round(9).tolist()
    [1.0, 2.0]
    """

    is_least_squares = True
    works_on_few_rows = True

    def solve(self, problem: Problem) -> Solution:
        """With R = UΣVᵀ on the independent columns, θ = VΣ⁻¹Uᵀz, less its null-space part."""
        if problem.is_wide:
            return _in_row_space(problem)
        balanced, independent = problem.balanced(), problem.independent
        r, z = balanced.triangular()
        r, z = r[np.ix_(independent, independent)], z[independent]
        # On columns of unit norm, the singular values do not depend on the data's units.
        norms = np.linalg.norm(r, axis=0)
        left, values, right = svd(r / norms)
        theta = np.zeros(problem.n_columns)
        # An SVD is accurate in norm. The second round gives the small coefficients their digits.
        for _ in range(2):
            theta[independent] += ((z - r @ theta[independent]) @ left / values) @ right / norms
        solution = balanced.solution(theta, dependent="shortest")
        return _in_row_space(problem) if fits_factor_only(problem, solution) else solution


def _in_row_space(problem: Problem) -> Solution:
    """With U spanning the columns, solve UᵀXθ = Uᵀy. No p×p matrix is formed."""
    x, y, _ = problem.matrix()
    left = column_space(x)
    rank = left.shape[1]
    theta = least_norm(left.T @ x, y @ left) if rank else np.zeros(problem.n_columns)
    return problem.solution(theta, effective_df=rank)
