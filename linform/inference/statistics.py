"""The statistics of the whole model."""

from math import inf, log, nan, pi

import numpy as np

from linform.arrays import Floats
from linform.inference.estimate import Estimate
from linform.inference.hypotheses.wald import mean_square, wald_f
from linform.inference.uncertainty import Covariance, f_p_value
from linform.solvers.basis import Basis

# Up to this size a full SVD is quicker than an iteration for the largest singular value.
_SMALL_MATRIX = 100


def e_in(estimate: Estimate) -> float:
    return estimate.ssr / estimate.totals.weight


def df_model(estimate: Estimate) -> int:
    return estimate.rank - 1 if estimate.has_constant else estimate.rank


def ess(estimate: Estimate) -> float:
    explained = estimate.tss - estimate.ssr
    if not estimate.solution.exact:
        return explained
    # Least squares never does worse than the mean, whatever the rounding says.
    return max(explained, 0.0) if df_model(estimate) else 0.0


def rsquared(estimate: Estimate) -> float:
    return ess(estimate) / estimate.tss if estimate.tss else nan


def rsquared_adj(estimate: Estimate) -> float:
    if estimate.df_resid <= 0:
        return nan
    df_total = estimate.df_resid + df_model(estimate)
    return 1 - (1 - rsquared(estimate)) * df_total / estimate.df_resid


def llf(estimate: Estimate) -> float:
    """The Gaussian log-likelihood, at the variance that maximises it."""
    if not estimate.ssr:
        return inf
    nobs = estimate.nobs
    return (estimate.log_weight_sum - nobs * (log(2 * pi / nobs) + log(estimate.ssr) + 1)) / 2


def aic(estimate: Estimate) -> float:
    return 2 * estimate.rank - 2 * llf(estimate)


def bic(estimate: Estimate) -> float:
    return log(estimate.nobs) * estimate.rank - 2 * llf(estimate)


def fvalue(estimate: Estimate, covariance: Covariance) -> float:
    """The test that only a constant matters; Wald's under a robust covariance."""
    df = df_model(estimate)
    if estimate.withheld or not df or not estimate.tss:
        return nan
    if not estimate.ssr:
        return inf
    if covariance.meat is None:
        return max(ess(estimate), 0.0) / df / estimate.scale
    effects = _tested(estimate, estimate.effects)
    if covariance.principal is None and covariance.undefined is None:
        return mean_square(effects, _tested(estimate, _tested(estimate, covariance.meat).T))
    return wald_f(estimate, covariance, effects, _tested(estimate, np.eye(len(estimate.coef))))


def f_pvalue(estimate: Estimate, covariance: Covariance) -> float:
    return f_p_value(fvalue(estimate, covariance), df_model(estimate), covariance.df)


def condition_number(estimate: Estimate) -> float:
    """Of the weighted design in its own units: the norm of R times that of its inverse."""
    factorization = estimate.factorization
    if len(factorization.dependent):
        return inf
    r = factorization.working_r @ Basis(factorization.layout.to_public).inverse
    return _largest_singular_value(r) * _largest_singular_value(factorization.root)


def glance(estimate: Estimate, covariance: Covariance) -> dict[str, float]:
    """The statistics of ``Fit.glance``. Those that need the rank are NaN where there is none."""
    ranked = not estimate.is_wide
    f = fvalue(estimate, covariance) if ranked else nan
    return {
        "nobs": estimate.nobs,
        "df_model": df_model(estimate) if ranked else nan,
        "df_resid": estimate.df_resid if ranked else nan,
        "e_in": e_in(estimate),
        "ssr": estimate.ssr,
        "scale": estimate.scale if ranked else nan,
        "rsquared": rsquared(estimate),
        "rsquared_adj": rsquared_adj(estimate) if ranked else nan,
        "fvalue": f,
        "f_pvalue": f_p_value(f, df_model(estimate), covariance.df) if ranked else nan,
        "llf": llf(estimate),
        "aic": aic(estimate) if ranked else nan,
        "bic": bic(estimate) if ranked else nan,
    }


def _tested(estimate: Estimate, in_q: Floats) -> Floats:
    """Take rows from the basis Q to one that spans the design less its constant, if it has one."""
    factorization = estimate.factorization
    rows: Floats = in_q[factorization.kept]
    if not estimate.has_constant:
        return rows
    # Householder's reflection turns the first direction into the constant's.
    normal = factorization.unit_effects[factorization.kept]
    normal[0] += np.copysign(np.linalg.norm(normal), normal[0])
    normal /= np.linalg.norm(normal)
    rows -= np.multiply.outer(2 * normal, normal @ rows)
    return rows[1:]


def _largest_singular_value(matrix: Floats) -> float:
    if len(matrix) <= _SMALL_MATRIX:
        return float(np.linalg.norm(matrix, 2))
    from scipy.sparse.linalg import svds

    start = np.random.default_rng(0).normal(size=len(matrix))
    return float(svds(matrix, 1, tol=1e-5, v0=start, return_singular_vectors=False)[0])
