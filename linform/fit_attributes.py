"""The numbers that a ``Fit`` offers as attributes."""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Floats
from linform.inference import prediction, rank, statistics, uncertainty
from linform.inference.estimate import Estimate
from linform.inference.uncertainty import Covariance
from linform.solvers import Solution


class FitAttributes:
    """Hands out a copy of whatever the caller could edit, so that a fit never changes."""

    __slots__ = ("_covariance", "_estimate")

    def __init__(self, estimate: Estimate, covariance: Covariance) -> None:
        self._estimate = estimate
        self._covariance = covariance

    @property
    def params(self) -> pd.Series:
        """The coefficients. NaN for a dependent column that was left out.

        Examples
        --------
        >>> float(lf.ols("price ~ size", houses).fit().params["size"].round(3))
        134.525
        """
        return self._by_term(self._estimate.coef)

    @property
    def bse(self) -> pd.Series:
        """The coefficients' standard errors. NaN where the summary says why there is none.

        Examples
        --------
        >>> float(lf.ols("price ~ size", houses).fit().bse["size"].round(3))
        12.165
        """
        return self._by_term(self._errors())

    @property
    def tvalues(self) -> pd.Series:
        """Each coefficient over its standard error.

        Examples
        --------
        >>> float(lf.ols("price ~ size", houses).fit().tvalues["size"].round(2))
        11.06
        """
        return self._by_term(self._t_statistics())

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-value of each coefficient being zero.

        Examples
        --------
        >>> float(lf.ols("price ~ size", houses).fit().pvalues["Intercept"].round(4))
        0.0091
        """
        return self._by_term(uncertainty.p_values(self._t_statistics(), self._covariance))

    @property
    def resid(self) -> Any:
        """The response less the fitted value, unweighted, on the index of the rows used.

        Examples
        --------
        >>> len(lf.ols("price ~ size", houses).fit().resid)
        47
        """
        return self._estimate.once(prediction.resid).copy()

    @property
    def fittedvalues(self) -> Any:
        """The fitted values, on the index of the rows used.

        Examples
        --------
        >>> round(lf.ols("price ~ size", houses).fit().fittedvalues[0])
        354312
        """
        return self._estimate.once(prediction.fittedvalues).copy()

    @property
    def dropped(self) -> Any:
        """For each row that was dropped, the column whose missing value is responsible.

        Examples
        --------
        >>> gap = {"x": [1, None, 3, 4], "y": [1, 3, 2, 5]}
        >>> lf.ols("y ~ x", gap, missing="drop").fit().dropped.to_dict()
        {1: 'x'}
        """
        return self._estimate.rows.dropped().copy()

    @property
    def e_in(self) -> float:
        """The in-sample error: the (weighted) mean of the squared residuals.

        Examples
        --------
        >>> round(lf.ols("price ~ size", houses).fit().e_in)
        4116265481
        """
        return statistics.e_in(self._estimate)

    @property
    def nobs(self) -> int:
        """The number of rows used, without those of zero weight.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().nobs
        47
        """
        return self._estimate.nobs

    @property
    def rank(self) -> int:
        """The number of independent columns.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().rank
        2
        """
        return self._estimate.rank

    @property
    def df_model(self) -> int:
        """The rank, less one if the columns span a constant.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().df_model
        1
        """
        return statistics.df_model(self._estimate)

    @property
    def df_resid(self) -> int:
        """The number of rows less the rank.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().df_resid
        45
        """
        return self._estimate.df_resid

    @property
    def ssr(self) -> float:
        """The (weighted) sum of squared residuals.

        Examples
        --------
        >>> format(lf.ols("price ~ size", houses).fit().ssr, ".4g")
        '1.935e+11'
        """
        return self._estimate.ssr

    @property
    def ess(self) -> float:
        """The explained sum of squares: about the mean if the columns span a constant.

        Examples
        --------
        >>> format(lf.ols("price ~ size", houses).fit().ess, ".4g")
        '5.257e+11'
        """
        return statistics.ess(self._estimate)

    @property
    def centered_tss(self) -> float:
        """The response's (weighted) sum of squares about its mean.

        Examples
        --------
        >>> format(lf.ols("price ~ size", houses).fit().centered_tss, ".4g")
        '7.192e+11'
        """
        return self._estimate.totals.centered

    @property
    def scale(self) -> float:
        """The estimate of the noise's variance: ``ssr / df_resid``.

        Examples
        --------
        >>> round(lf.ols("price ~ size", houses).fit().scale ** 0.5)
        65568
        """
        return self._estimate.scale

    @property
    def mse_resid(self) -> float:
        """The residual mean square, which equals ``scale``.

        Examples
        --------
        >>> round(lf.ols("price ~ size", houses).fit().mse_resid ** 0.5)
        65568
        """
        return self._estimate.scale

    @property
    def rsquared(self) -> float:
        """The share of the response that is explained. Uncentred if no constant is spanned.

        Examples
        --------
        >>> round(lf.ols("price ~ size", houses).fit().rsquared, 3)
        0.731
        """
        return statistics.rsquared(self._estimate)

    @property
    def rsquared_adj(self) -> float:
        """R², adjusted for the number of columns.

        Examples
        --------
        >>> round(lf.ols("price ~ size", houses).fit().rsquared_adj, 3)
        0.725
        """
        return statistics.rsquared_adj(self._estimate)

    @property
    def fvalue(self) -> float:
        """The F statistic for all coefficients but the constant, under the fit's covariance.

        Examples
        --------
        >>> round(lf.ols("price ~ size", houses).fit().fvalue, 1)
        122.3
        """
        return statistics.fvalue(self._estimate, self._covariance)

    @property
    def f_pvalue(self) -> float:
        """The p-value of ``fvalue``.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().f_pvalue < 1e-13
        True
        """
        return statistics.f_pvalue(self._estimate, self._covariance)

    @property
    def llf(self) -> float:
        """The Gaussian log-likelihood.

        Examples
        --------
        >>> round(lf.ols("price ~ size", houses).fit().llf, 1)
        -586.9
        """
        return statistics.llf(self._estimate)

    @property
    def aic(self) -> float:
        """Akaike's criterion, ``2 * rank - 2 * llf``.

        Examples
        --------
        >>> round(lf.ols("price ~ size", houses).fit().aic, 1)
        1177.9
        """
        return statistics.aic(self._estimate)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, ``log(nobs) * rank - 2 * llf``.

        Examples
        --------
        >>> round(lf.ols("price ~ size", houses).fit().bic, 1)
        1181.6
        """
        return statistics.bic(self._estimate)

    @property
    def condition_number(self) -> float:
        """Of the design in its own units; infinite at deficient rank. Accuracy is not tied to it.

        Examples
        --------
        >>> round(lf.ols("price ~ size", houses).fit().condition_number, -1)
        5880.0
        """
        return self._estimate.once(statistics.condition_number)

    @property
    def aliased(self) -> dict[str, dict[str, float]]:
        """Each dependent column, mapped to the multiples of other columns that add up to it.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().aliased
        {}
        """
        return rank.aliased(self._estimate.factorization, self._estimate.design.names)

    @property
    def solution(self) -> Solution:
        """What the solver returned, with ``converged``, ``n_iter`` and ``history``.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit("gd").solution.converged
        True
        """
        return deepcopy(self._estimate.solution)

    @property
    def cov_type(self) -> str:
        """The kind of covariance behind the standard errors and tests.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().cov_type
        'nonrobust'
        """
        return self._covariance.kind

    @property
    def use_t(self) -> bool:
        """Whether tests and intervals use Student's t, or else the normal distribution.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().use_t
        True
        """
        return self._covariance.use_t

    def _by_term(self, values: Floats) -> pd.Series:
        return pd.Series(np.array(values), self._estimate.labels(), copy=False)

    def _errors(self) -> Floats:
        return uncertainty.standard_errors(self._estimate, self._covariance)

    def _t_statistics(self) -> Floats:
        return uncertainty.t_statistics(self._estimate.coef, self._errors())
