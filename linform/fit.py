"""The result of a regression. Every method only delegates.

The modules for tests, reports and storage are imported on first use, to keep the import light.
"""

from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from linform.errors import LinformError, warn
from linform.fit_attributes import FitAttributes
from linform.hints import new_or_exog, refuse_if_known
from linform.inference import prediction, statistics, uncertainty
from linform.inference.covariance.choice import estimate_covariance
from linform.inference.estimate import Estimate
from linform.inference.uncertainty import Covariance

if TYPE_CHECKING:
    from linform.inference.diagnostics.influence import Influence
    from linform.inference.hypotheses.linear import FTest, TTest
    from linform.model import Model
    from linform.report.comparison import Comparison
    from linform.report.plots import Plots
    from linform.report.report import Report


class Fit(FitAttributes):
    """A fitted regression, from ``Model.fit`` or ``lf.load``.

    It never changes, also when the data or anything that it returned is edited. Costly parts
    are computed on first use.

    Examples
    --------
    >>> fit = lf.ols("price ~ size + bedrooms", houses).fit()
    >>> round(fit.rsquared, 3)
    0.733
    """

    __slots__ = ("__weakref__", "_model")

    def __init__(
        self, estimate: Estimate, covariance: Covariance, model: "Model | None" = None
    ) -> None:
        super().__init__(estimate, covariance)
        self._model = model

    @property
    def model(self) -> "Model":
        """The model that was fitted.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().model.exog_names
        ['Intercept', 'size']
        """
        if self._model is None:
            raise LinformError(
                "A model holds the rows that it was fitted to, and this fit has none. "
                "Make one from the data with lf.ols or lf.wls."
            )
        return self._model

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The coefficients' 1 - alpha intervals, with the bounds in columns 0 and 1.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().conf_int().loc["size"].round().tolist()
        [110.0, 159.0]
        """
        return uncertainty.intervals(self._estimate, self._covariance, alpha)

    def cov_params(self) -> pd.DataFrame:
        """The coefficients' covariance matrix.

        Examples
        --------
        >>> round(lf.ols("price ~ size", houses).fit().cov_params().loc["size", "size"])
        148
        """
        matrix = uncertainty.covariance_matrix(self._estimate, self._covariance)
        return pd.DataFrame(matrix, self._estimate.labels(), self._estimate.labels())

    def predict(self, new: Any = None, unseen: str = "raise", *, exog: Any = None) -> Any:
        """The predicted mean: one value for each row of ``new``, on its index.

        Parameters
        ----------
        new : optional
            Any kind of data that ``lf.ols`` takes. By default, the fitted rows.
        unseen : {"raise", "nan"}
            What to do about a level that the fit has not seen.
        exog : optional
            statsmodels' keyword for ``new``.

        Returns
        -------
        Series
            NaN for a row that lacks a value, or that a rank-deficient fit cannot determine.
            Lazy if ``new`` is a Dask DataFrame.

        Examples
        --------
        >>> fit = lf.ols("price ~ size + bedrooms", houses).fit()
        >>> fit.predict({"size": [1650], "bedrooms": [3]}).round(2)
        0    293081.46
        dtype: float64
        """
        new = new_or_exog(new, exog)
        return self.fittedvalues if new is None else prediction.predict(self._estimate, new, unseen)

    def get_prediction(
        self, new: Any = None, weights: Any = None, unseen: str = "raise", *, exog: Any = None
    ) -> prediction.Prediction:
        """Predictions with standard errors and intervals.

        Parameters
        ----------
        new, unseen, exog
            As for `predict`.
        weights : str, Series, array or number, optional
            The new rows' precision weights, which set the width of their prediction intervals.
            A weighted fit needs them, and by default reads the column that it was fitted with.

        Examples
        --------
        >>> fit = lf.ols("price ~ size", houses).fit()
        >>> fit.get_prediction({"size": [1650]}).summary_frame()[["mean", "mean_se"]].round(-2)
               mean  mean_se
        0  293200.0  10500.0
        """
        new = new_or_exog(new, exog)
        return prediction.Prediction(self._estimate, self._covariance, new, weights, unseen)

    def score(self, new: Any, weights: Any = None, unseen: str = "raise") -> pd.Series:
        """The error on other rows, which must hold the response too.

        Parameters
        ----------
        new, weights, unseen
            As for `get_prediction`. Rows that get no prediction are not counted.

        Returns
        -------
        Series
            ``e_out`` (the weighted mean squared error), ``rmse``, ``mae``, ``rsquared``, ``nobs``
            and, for a 0/1 response, ``binary_error`` (class 1 at 0.5 and above).

        Examples
        --------
        >>> list(lf.ols("price ~ size", houses[:30]).fit().score(houses[30:]).index)
        ['e_out', 'rmse', 'mae', 'rsquared', 'nobs']
        """
        from linform.inference.scoring import score

        return score(self._estimate, new, weights, unseen)

    def summary(self, alpha: float = 0.05, *, title: str | None = None) -> "Report":
        """A report to print, or to export by ``as_text``, ``as_html``, ``as_latex``, ...

        Examples
        --------
        >>> "price ~ size" in lf.ols("price ~ size", houses).fit().summary().as_text()
        True
        """
        from linform.report.summary import summarize

        return summarize(self._estimate, self._covariance, alpha, title)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """The coefficient table, indexed by term, with 1 - alpha intervals.

        Examples
        --------
        >>> list(lf.ols("price ~ size", houses).fit().tidy())
        ['estimate', 'std_error', 'statistic', 'p_value', 'conf_low', 'conf_high']
        """
        return uncertainty.tidy(self._estimate, self._covariance, alpha)

    def glance(self) -> pd.DataFrame:
        """The statistics of the whole model in one row, under their attributes' names.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().glance()[["nobs", "rsquared"]].round(3)
           nobs  rsquared
        0    47     0.731
        """
        return pd.DataFrame([statistics.glance(self._estimate, self._covariance)])

    def augment(self, new: Any = None, weights: Any = None, unseen: str = "raise") -> Any:
        """The data, with what the fit says of each row in further columns.

        Parameters
        ----------
        new, weights, unseen
            As for `get_prediction`.

        Returns
        -------
        DataFrame
            The fitted data gains ``fitted``, ``resid``, ``leverage`` and ``cooks_d``. New rows
            gain ``fitted``, the standard error and intervals of `get_prediction`, and
            ``extrapolation`` (which a loaded fit cannot give).

        Examples
        --------
        >>> fit = lf.ols("price ~ size", houses).fit()
        >>> fit.augment({"size": [1650, 9000]})["extrapolation"].tolist()
        [False, True]
        """
        from linform.inference.augment import augment

        return augment(self._estimate, self._covariance, new, weights, unseen)

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **kwds: Any
    ) -> "Fit":
        """The same fit under another covariance, without solving again.

        Parameters
        ----------
        cov_type : str
            As for ``Model.fit``.
        use_t : bool, optional
            By default, as in this fit.
        **kwds
            The ``cov_kwds``: ``groups=`` or ``maxlags=``.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().get_robustcov_results("HC3").cov_type
        'HC3'
        """
        use_t = self.use_t if use_t is None else use_t
        covariance = estimate_covariance(self._estimate, cov_type, kwds or None, use_t)
        for note in covariance.notes:
            warn(note)
        return Fit(self._estimate, covariance, self._model)

    def t_test(self, r_matrix: Any, *, use_t: bool | None = None) -> "TTest":
        """Test each of some linear constraints, given as text or as the rows of a matrix.

        ``use_t`` is by default as in this fit.

        Examples
        --------
        >>> test = lf.ols("price ~ size", houses).fit().t_test("size = 100")
        >>> round(test.tvalue.item(), 2)
        2.84
        """
        from linform.inference.hypotheses.linear import t_test

        return t_test(self._estimate, self._covariance, r_matrix, use_t)

    def f_test(self, r_matrix: Any) -> "FTest":
        """Test some linear constraints jointly, given as text or as the rows of a matrix.

        Examples
        --------
        >>> fit = lf.ols("price ~ size + bedrooms", houses).fit()
        >>> round(fit.f_test("size = 0, bedrooms = 0").fvalue, 1)
        60.4
        """
        from linform.inference.hypotheses.linear import f_test

        return f_test(self._estimate, self._covariance, r_matrix)

    def compare_f_test(self, restricted: "Fit") -> tuple[float, float, float]:
        """Test this fit against one nested in it: F, its p-value, and the constraints' number.

        Examples
        --------
        >>> full = lf.ols("price ~ size + bedrooms", houses).fit()
        >>> f, p, df = full.compare_f_test(lf.ols("price ~ size", houses).fit())
        >>> round(p, 2)
        0.57
        """
        from linform.inference.hypotheses.linear import compare_f_test

        estimate, covariance = contents(restricted, "compare_f_test")
        return compare_f_test(self._estimate, estimate, (self._covariance, covariance))

    def get_influence(self) -> "Influence":
        """Leverage, studentised residuals, Cook's distance, DFFITS and DFBETAS of each row.

        Examples
        --------
        >>> table = lf.ols("price ~ size", houses).fit().get_influence().summary_frame()
        >>> round(table["hat_diag"].sum())
        2
        """
        from linform.inference.diagnostics.influence import Influence

        return Influence(self._estimate)

    def vif(self) -> pd.DataFrame:
        """The variance inflation factor of each term, generalised for those of several columns.

        Examples
        --------
        >>> list(lf.ols("price ~ size + bedrooms", houses).fit().vif().index)
        ['size', 'bedrooms']
        """
        from linform.inference.diagnostics.vif import vif

        return vif(self._estimate)

    def check(self) -> pd.DataFrame:
        """Check the model's assumptions: for each a statistic, a verdict and a remedy.

        Examples
        --------
        >>> len(lf.ols("price ~ size + bedrooms", houses).fit().check())
        6
        """
        from linform.inference.diagnostics.checks import check
        from linform.report.checklist import Checklist

        return Checklist(check(self._estimate, self._covariance))

    def slopes(self, variable: str, at: Any = None) -> pd.DataFrame:
        """The effect of one variable through every term that uses it, in the columns of `tidy`.

        Parameters
        ----------
        variable : str
            A column of the data. A factor gives one row per level.
        at : dict or DataFrame, optional
            Values for some columns, for one row per point. By default, the average slope.

        Examples
        --------
        >>> fit = lf.ols("price ~ size + I(size**2)", houses).fit()
        >>> len(fit.slopes("size", at={"size": [1000, 2000]}))
        2
        """
        from linform.inference.effects.slopes import slopes

        return slopes(self._estimate, self._covariance, variable, at)

    def compare_statsmodels(self) -> "Comparison":
        """Print this fit beside statsmodels', with each disagreement explained.

        ``agrees`` says whether the coefficients and standard errors share 6 digits.

        Examples
        --------
        >>> comparison = lf.ols("price ~ size", houses).fit().compare_statsmodels()
        linform beside statsmodels ...
        >>> comparison.agrees
        True
        """
        from linform.report.comparison import compare_statsmodels

        return compare_statsmodels(self._estimate, self._covariance)

    @property
    def plot(self) -> "Plots":
        """``fit()``, ``diagnostics()``, ``coefficients()``, ``cost()`` and ``contour()``.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().plot.fit().get_xlabel()
        'size'
        """
        from linform.report.plots import Plots

        return Plots(self._estimate, self._covariance)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit, without its rows, to a JSON file that ``lf.load`` reads.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().save("fit.json")
        """
        from linform.storage import save

        save(self._estimate, self._covariance, path)

    if not TYPE_CHECKING:  # which would take any misspelt attribute for a real one

        def __getattr__(self, name: str) -> Any:
            refuse_if_known("Fit", name)
            return object.__getattribute__(self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (self._estimate, self._covariance, self._model)

    def __repr__(self) -> str:
        return f"<linform Fit: {self._estimate.design.formula}, on {self.nobs:,} rows>"


def contents(fit: Any, caller: str) -> tuple[Estimate, Covariance]:
    """What the layers below need of a fit that the user passed to ``caller``."""
    if not isinstance(fit, Fit):
        raise LinformError(
            f"{caller} takes linform's fits, as from lf.ols(formula, data).fit(), "
            f"not a {type(fit).__name__}."
        )
    return fit._estimate, fit._covariance
