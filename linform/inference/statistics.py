"""The statistics of the whole model."""

from math import inf, log, nan, pi

import numpy as np
from scipy.linalg import solve_triangular

from linform.arrays import Floats
from linform.inference.estimate import Estimate
from linform.inference.hypotheses.wald import wald_f
from linform.inference.uncertainty import Covariance, f_p_value
from linform.linalg.factorization import Factorization

# Up to this size a full SVD is quicker than an iteration for the largest singular value.
_SMALL_MATRIX = 100


def e_in(estimate: Estimate) -> float:
    return estimate.ssr / estimate.totals.weight


def df_model(estimate: Estimate) -> int:
    return estimate.rank - estimate.has_constant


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
    df_total = estimate.nobs - estimate.has_constant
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
    directions = _tested_directions(estimate)
    effects = directions @ _effects_less_offset(estimate.factorization)
    return wald_f(estimate, covariance, effects, directions)


def f_pvalue(estimate: Estimate, covariance: Covariance) -> float:
    return f_p_value(fvalue(estimate, covariance), df_model(estimate), covariance.df)


def condition_number(estimate: Estimate) -> float:
    """Of the weighted design in its own units: the norm of R times that of its inverse."""
    factorization = estimate.factorization
    if len(factorization.dependent):
        return inf
    to_public = factorization.layout.to_public.dense()[:, :-1]
    r = solve_triangular(to_public, factorization.working_r.T, trans="T")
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


def _tested_directions(estimate: Estimate) -> Floats:
    """Orthonormal directions that span the design, less the constant if it holds one."""
    factorization = estimate.factorization
    directions = np.eye(len(factorization.kept))[factorization.kept]
    if not estimate.has_constant:
        return directions
    # Householder's reflection turns the first direction into the constant's.
    normal = factorization.unit_effects.copy()
    first = factorization.kept.argmax()
    normal[first] += np.copysign(np.linalg.norm(normal), normal[first])
    others: Floats = directions[1:]
    others -= np.outer(others @ normal, normal * (2 / (normal @ normal)))
    return others


def _effects_less_offset(factorization: Factorization) -> Floats:
    """``Qᵀ(y - offset)``, each entry by whichever of two ways cancels less."""
    r, working = factorization.working_r, factorization.working
    shift = factorization.layout.offset * factorization.unit_effects
    by_product = np.abs(r) @ np.abs(working) < np.abs(shift)
    return np.where(by_product, r @ working, factorization.effects - shift)


def _largest_singular_value(matrix: Floats) -> float:
    if len(matrix) <= _SMALL_MATRIX:
        return float(np.linalg.norm(matrix, 2))
    from scipy.sparse.linalg import svds

    start = np.random.default_rng(0).normal(size=len(matrix))
    return float(svds(matrix, 1, tol=1e-5, v0=start, return_singular_vectors=False)[0])
