"""The statistics of the whole model."""

from math import inf, log, nan, pi

import numpy as np

from linform.arrays import Floats
from linform.inference.covariance.covariance import Covariance, f_p_value, is_undefined
from linform.inference.estimate import Estimate, SumsOfSquares
from linform.inference.hypotheses.wald import mean_square, wald_f


def e_in(sums: SumsOfSquares) -> float:
    return sums.ssr / sums.response.weight


def ess(sums: SumsOfSquares) -> float:
    explained = sums.tss - sums.ssr
    if not sums.is_least_squares:
        return explained
    # Least squares never does worse than the mean, whatever the rounding says.
    return max(explained, 0.0) if sums.n_parameters > sums.has_constant else 0.0


def rsquared(sums: SumsOfSquares) -> float:
    return ess(sums) / sums.tss if sums.tss else nan


def rsquared_adj(sums: SumsOfSquares) -> float:
    if sums.df_resid <= 0:
        return nan
    df_total = sums.nobs - sums.has_constant
    return 1 - (1 - rsquared(sums)) * df_total / sums.df_resid


def rsquared_within(estimate: Estimate) -> float:
    """1 - SSR / SSR of the absorbed effects alone."""
    return 1 - estimate.ssr / estimate.within_tss if estimate.within_tss else nan


def llf(sums: SumsOfSquares) -> float:
    """The Gaussian log-likelihood, at the variance that maximises it. NaN after two stages."""
    if isinstance(sums, Estimate) and sums.design.instruments:
        return nan
    if not sums.ssr:
        return inf
    nobs = sums.nobs
    return (sums.log_weight_sum - nobs * (log(2 * pi / nobs) + log(sums.ssr) + 1)) / 2


def aic(sums: SumsOfSquares) -> float:
    return 2 * sums.n_parameters - 2 * llf(sums)


def bic(sums: SumsOfSquares) -> float:
    return log(sums.nobs) * sums.n_parameters - 2 * llf(sums)


def classical_f(sums: SumsOfSquares) -> float:
    """The explained mean square over the residual one."""
    if not sums.df_model or not sums.baseline_ssr:
        return nan
    return max(sums.baseline_ssr - sums.ssr, 0.0) / sums.df_model / sums.scale if sums.ssr else inf


def overall_f_test(estimate: Estimate, covariance: Covariance) -> tuple[float, float]:
    """F against a constant, or the absorbed effects, alone; and its denominator's degrees."""
    satterthwaite = covariance.satterthwaite
    if satterthwaite is None or not estimate.df_model:
        return _overall_f(estimate, covariance), covariance.df
    if satterthwaite.overall_test is not None:
        return satterthwaite.overall_test
    directions = _tested(estimate, np.eye(len(estimate.coef)))
    return covariance.f_test(_overall_f(estimate, covariance), directions)


def fvalue(estimate: Estimate, covariance: Covariance) -> float:
    return overall_f_test(estimate, covariance)[0]


def _overall_f(estimate: Estimate, covariance: Covariance) -> float:
    """Robust errors and instruments give Wald's."""
    df = estimate.df_model
    if estimate.withheld:
        return nan
    is_classical = covariance.meat is None and not estimate.design.instruments
    if is_classical or not (df and estimate.tss and estimate.ssr):
        return classical_f(estimate)
    effects = _tested(estimate, estimate.effects)
    if covariance.meat is None:
        return float(np.square(effects / estimate.scale**0.5).mean())
    is_known = not is_undefined(covariance, estimate.least_squares.root).any()
    if is_known and covariance.principal is None:
        return mean_square(effects, _tested(estimate, _tested(estimate, covariance.meat).T))
    return wald_f(estimate, covariance, effects, _tested(estimate, np.eye(len(estimate.coef))))


def f_pvalue(estimate: Estimate, covariance: Covariance) -> float:
    f, df = overall_f_test(estimate, covariance)
    return f_p_value(f, estimate.df_model, df)


def glance(estimate: Estimate, covariance: Covariance) -> dict[str, float]:
    """The statistics of ``Fit.glance``. Those that need the rank are NaN where there is none."""
    if estimate.is_wide:
        return _glance(estimate, nan, nan, ranked=estimate.has_df)
    return _glance(estimate, *overall_f_test(estimate, covariance))


def classical_glance(sums: SumsOfSquares) -> dict[str, float]:
    """`glance` for least squares under the classical covariance."""
    return _glance(sums, classical_f(sums), sums.df_resid)


def _glance(sums: SumsOfSquares, f: float, df: float, ranked: bool = True) -> dict[str, float]:
    return {
        "nobs": sums.nobs,
        "df_model": sums.df_model if ranked else nan,
        "df_resid": sums.df_resid if ranked else nan,
        "e_in": e_in(sums),
        "ssr": sums.ssr,
        "scale": sums.scale if ranked else nan,
        "rsquared": rsquared(sums),
        "rsquared_adj": rsquared_adj(sums) if ranked else nan,
        "fvalue": f,
        "f_pvalue": f_p_value(f, sums.df_model, df) if ranked else nan,
        "llf": llf(sums),
        "aic": aic(sums) if ranked else nan,
        "bic": bic(sums) if ranked else nan,
    }


def _tested(estimate: Estimate, in_q: Floats) -> Floats:
    """Take rows from the basis Q to one that spans the design less its constant, if it has one."""
    least_squares = estimate.least_squares
    rows: Floats = in_q[least_squares.kept]
    if not estimate.columns_span_constant:
        return rows
    # Householder's reflection turns the first direction into the constant's.
    normal = least_squares.constant_effects[least_squares.kept]
    normal[0] += np.copysign(np.linalg.norm(normal), normal[0])
    normal /= np.linalg.norm(normal)
    rows -= np.multiply.outer(2 * normal, normal @ rows)
    return rows[1:]
