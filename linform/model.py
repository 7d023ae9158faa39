"""A formula bound to data: ``lf.ols``, ``lf.wls``, ``lf.iv`` and the ``Model`` that they return."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linform.arrays import Floats
from linform.design import pickling  # noqa: F401 - it registers how rows are pickled
from linform.design.absorption import fitted_rows
from linform.design.learning import bind_formula
from linform.design.part import Part
from linform.design.rows import Rows
from linform.errors import DataError, warn
from linform.expressions.names import Namespace
from linform.fit import Fit
from linform.groups import GroupFits, regress_by
from linform.hints import missing_attribute
from linform.inference.covariance.choice import CovarianceChoice
from linform.inference.covariance.covariance import Covariance
from linform.inference.estimate import Estimate
from linform.inference.regression import check_options, cost, regress
from linform.solvers import resolve


def ols(formula: str, data: Any, subset: Any = None, *, missing: str = "warn") -> "Model":
    """Set up an ordinary least-squares regression.

    Parameters
    ----------
    formula : str
        In patsy's language, such as ``"price ~ size + C(bedrooms)"``.
    data : DataFrame, dict, table or path
        A pandas, polars or Dask DataFrame, an Arrow table, a dict of columns, or a Parquet file
        or folder. Later edits to it do not reach the model.
    subset : boolean mask or index labels, optional
        The rows to use.
    missing : {"warn", "drop", "raise"}
        What to do with a row that lacks a value in a used column: drop it with a warning, drop
        it quietly, or refuse.

    Returns
    -------
    Model

    Examples
    --------
    >>> lf.ols("price ~ size + bedrooms", houses).fit().params.round(2)
    Intercept    89597.91
    size           139.21
    bedrooms     -8738.02
    dtype: float64
    """
    return Model(bind_formula(formula, data, Namespace.of_caller(), subset=subset, missing=missing))


def wls(
    formula: str, data: Any, subset: Any = None, *, weights: Any = 1.0, missing: str = "warn"
) -> "Model":
    """Set up a weighted least-squares regression.

    Parameters
    ----------
    formula, data, subset, missing
        As for `ols`.
    weights : str, Series, array or number
        Precision weights: a row's variance is taken to be proportional to one over its weight.
        A column name, a Series (aligned on the index), one value for each row, or one for all.
        Rows of zero weight count neither in ``nobs`` nor in the degrees of freedom.

    Returns
    -------
    Model

    Examples
    --------
    >>> lf.wls("price ~ size", houses, weights=1 / houses["size"]).fit().params.round(1)
    Intercept    ...
    size         ...
    dtype: float64
    """
    if weights is None:
        raise DataError("weights is None. Give a weight for each row, or use lf.ols.")
    namespace, weights = Namespace.of_caller(), _unless_one(weights)
    return Model(
        bind_formula(formula, data, namespace, subset=subset, weights=weights, missing=missing)
    )


def iv(
    formula: str, data: Any, subset: Any = None, *, weights: Any = None, missing: str = "warn"
) -> "Model":
    """Set up a regression with instrumental variables, by two-stage least squares.

    Parameters
    ----------
    formula : str
        ``"y ~ x | d ~ z"``, where x is exogenous and z the instrument for d. Each part may have
        several terms. Absorbed effects go in the middle: ``"y ~ x | firm | d ~ z"``.
    data, subset, missing
        As for `ols`. A row that lacks an instrument is dropped too.
    weights : optional
        As for `wls`.

    Returns
    -------
    Model

    Examples
    --------
    >>> lf.iv("price ~ 1 | size ~ bedrooms", houses).fit().params.round(1)
    Intercept    91791.5
    size           124.3
    dtype: float64
    """
    rows = bind_formula(
        formula,
        data,
        Namespace.of_caller(),
        subset=subset,
        weights=_unless_one(weights),
        missing=missing,
        instrumented=True,
    )
    return Model(rows)


def _unless_one(weights: Any) -> Any:
    """One weight of 1 for all rows is the same as none."""
    return None if isinstance(weights, Real) and weights == 1 else weights


class Model:
    """A regression that is ready to be fitted, from `ols`, `wls` or `iv`.

    It can be fitted many times, by any solver, and reuses what it has computed.

    Examples
    --------
    >>> model = lf.ols("price ~ size", houses)
    >>> np.allclose(model.fit().params, model.fit("gd").params)
    True
    """

    __slots__ = ("_rows",)

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    def fit(
        self,
        method: Any = "qr",
        cov_type: str = "nonrobust",
        cov_kwds: dict[str, Any] | None = None,
        use_t: bool = True,
        *,
        cluster: Any = None,
    ) -> Fit["Model"]:
        """Estimate the coefficients and their covariance.

        Parameters
        ----------
        method : str or solver
            ``"qr"``, ``"pinv"``, ``"normal"``, ``"gd"``, ``"sgd"``, ``"lsmr"``, ``"ridge"``,
            ``"lasso"``, or any object with ``solve(problem)``.
        cov_type : str
            ``"nonrobust"``, ``"HC0"`` to ``"HC3"``, ``"cluster"``, ``"CR2"`` or ``"HAC"``.
        cov_kwds : dict, optional
            ``{"groups": ...}`` for clusters, ``{"maxlags": L, "time": ...}`` for HAC.
        use_t : bool
            Whether tests and intervals use Student's t, or else the normal distribution.
        cluster : str, list of two str, Series or array, optional
            Short for ``cov_type="cluster", cov_kwds={"groups": cluster}``. It also goes with
            ``cov_type="CR2"``.

        Returns
        -------
        Fit

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit(cov_type="HC3").nobs
        47
        """
        solver, errors = resolve(method), CovarianceChoice.of(cov_type, cov_kwds, use_t, cluster)
        estimate, covariance = regress(self._rows, solver, errors)
        for note in (*estimate.notes, *covariance.notes):
            warn(note)
        return Fit(estimate, covariance, self)

    def fit_by(
        self,
        by: Any,
        method: Any = "qr",
        cov_type: str = "nonrobust",
        cov_kwds: dict[str, Any] | None = None,
        use_t: bool = True,
        *,
        cluster: Any = None,
    ) -> GroupFits:
        """Fit one regression per group, on columns that are learnt once from all rows.

        Parameters
        ----------
        by : str, Series, array or a list of these
            Each row's group, or the name of the column that holds it.
        method, cov_type, cov_kwds, use_t, cluster
            As for `fit`.

        Returns
        -------
        GroupFits
            A mapping from group to `Fit`, with ``tidy()``, ``glance()`` and ``failures``.

        Examples
        --------
        >>> sized = houses.assign(large=houses["size"] > 2000)
        >>> lf.ols("price ~ size", sized).fit_by("large")[True].nobs
        18
        """
        solver, errors = resolve(method), CovarianceChoice.of(cov_type, cov_kwds, use_t, cluster)
        check_options(self._rows, solver, errors)
        regressions = regress_by(self._rows, by, solver, errors)
        for note in regressions.notes:
            warn(note)
        return GroupFits(regressions, _group_fit)

    def cost(self, coef: Any) -> float:
        """J = SSR/2N at any coefficients. With weights, N is their sum.

        Parameters
        ----------
        coef : sequence or mapping
            One for each column, in the data's own units. NaN in a Series such as ``fit.params``
            marks a column that is left out.

        Examples
        --------
        >>> lf.ols("y ~ x", {"x": [1, 2, 3], "y": [2, 4, 7]}).cost([0, 2])
        0.1666...
        """
        coef = coef.fillna(0) if isinstance(coef, pd.Series) else coef
        return cost(self._rows, coef)

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._rows.design.formula

    @property
    def exog(self) -> Floats:
        """The design matrix of the rows used. It is built anew on each request."""
        return fitted_rows(self._rows).matrix()[0]

    @property
    def endog(self) -> Floats:
        """The response in the rows used."""
        return np.array(fitted_rows(self._rows).per_row(Part.response))

    @property
    def weights(self) -> Floats:
        """The weights of the rows used: all 1 under `ols`."""
        return fitted_rows(self._rows).weight_values()

    @property
    def exog_names(self) -> list[str]:
        """The names of the design's columns."""
        return list(fitted_rows(self._rows).design.names)

    @property
    def endog_names(self) -> str:
        """The name of the response."""
        return self._rows.design.response.code

    if not TYPE_CHECKING:  # which would take any misspelt attribute for a real one

        def __getattr__(self, name: str) -> Any:
            return missing_attribute(self, "Model", name)

    def __dir__(self) -> list[str]:
        return [name for name in dir(type(self)) if not name.startswith("_")]

    def __repr__(self) -> str:
        return f"<linform Model: {self.formula}>"


def _group_fit(estimate: Estimate, covariance: Covariance) -> Fit[Model]:
    return Fit(estimate, covariance, Model(estimate.rows))
