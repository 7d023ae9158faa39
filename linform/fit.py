"""The result of a regression. Every method only delegates.

The modules for tests, reports and storage are imported on first use, to keep the import light.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from os import PathLike
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np
import pandas as pd

from linform.arrays import Floats
from linform.errors import LinformError, warn
from linform.hints import missing_attribute, new_or_exog
from linform.inference import few_rows, prediction, rank, statistics
from linform.inference.covariance import covariance
from linform.inference.covariance.choice import CovarianceChoice, for_pickle
from linform.inference.covariance.covariance import Covariance
from linform.inference.estimate import Estimate
from linform.inference.intervals import Prediction
from linform.inference.regression import first_stages
from linform.solvers import Solution

if TYPE_CHECKING:
    from statsmodels.regression.linear_model import RegressionResultsWrapper

    from linform.inference.diagnostics.influence import Influence
    from linform.inference.hypotheses.linear import ChiSquaredTest, FTest, TTest
    from linform.printing.report import Report
    from linform.report.comparison import Comparison
    from linform.report.plots import Plots


# A model makes fits, so this module cannot import it.
ModelT = TypeVar("ModelT")

# What to use after two stages, in place of a call that needs least squares.
_NO_LIKELIHOOD = "There is no likelihood. Test terms or constraints with f_test."
_SEE_FIRST_STAGE = "Use check() for the instruments' strength, or the fits in first_stage."
_SEE_RESIDUALS = "Look for large values in resid, and refit with subset= to see their effect."
_SEE_LINEARMODELS = "For a second opinion, use IV2SLS from the package linearmodels."


class Fit(Generic[ModelT]):
    """A fitted regression, from ``Model.fit`` or ``lf.load``.

    It never changes, also when the data or anything that it returned is edited. Costly parts
    are computed on first use.

    Examples
    --------
    >>> fit = lf.ols("price ~ size + bedrooms", houses).fit()
    >>> round(fit.rsquared, 3)
    0.733
    """

    __slots__ = ("__weakref__", "_covariance", "_estimate", "_model")

    def __init__(
        self, estimate: Estimate, covariance: Covariance, model: ModelT | None = None
    ) -> None:
        self._estimate, self._covariance, self._model = estimate, covariance, model

    @property
    def model(self) -> ModelT:
        """The model that was fitted."""
        if self._model is None:
            raise LinformError(
                "A model holds the rows that it was fitted to, and this fit has none. "
                "Make one from the data with lf.ols, lf.wls or lf.iv."
            )
        return self._model

    @property
    def params(self) -> pd.Series:
        """The coefficients. NaN for a dependent column that was left out."""
        return self._by_term(self._estimate.coef)

    @property
    def bse(self) -> pd.Series:
        """The coefficients' standard errors. NaN where the summary says why there is none."""
        return self._by_term(self._errors())

    @property
    def HC0_se(self) -> pd.Series:
        """The standard errors under HC0, whatever this fit's covariance."""
        return self.get_robustcov_results("HC0").bse

    @property
    def HC1_se(self) -> pd.Series:
        """The standard errors under HC1, whatever this fit's covariance."""
        return self.get_robustcov_results("HC1").bse

    @property
    def HC2_se(self) -> pd.Series:
        """The standard errors under HC2, whatever this fit's covariance."""
        return self.get_robustcov_results("HC2").bse

    @property
    def HC3_se(self) -> pd.Series:
        """The standard errors under HC3, whatever this fit's covariance."""
        return self.get_robustcov_results("HC3").bse

    @property
    def tvalues(self) -> pd.Series:
        """Each coefficient over its standard error."""
        return self._by_term(self._t_statistics())

    @property
    def pvalues(self) -> pd.Series:
        """The two-sided p-value of each coefficient being zero."""
        t, directions = self._t_statistics(), covariance.coefficient_directions(self._estimate)
        return self._by_term(covariance.p_values(t, self._covariance, directions))

    @property
    def resid(self) -> pd.Series:
        """The response less the fitted value, unweighted, on the index of the rows used."""
        return self._estimate.once(prediction.resid).copy()

    @property
    def fittedvalues(self) -> pd.Series:
        """The fitted values, on the index of the rows used."""
        return self._estimate.once(prediction.fittedvalues).copy()

    @property
    def dropped(self) -> pd.Series:
        """For each row that was dropped, the column whose value is missing, or "singleton"."""
        return self._estimate.rows.dropped().copy()

    @property
    def e_in(self) -> float:
        """The in-sample error: the (weighted) mean of the squared residuals."""
        return statistics.e_in(self._estimate)

    @property
    def nobs(self) -> int:
        """The number of rows used, without those of zero weight."""
        return self._estimate.nobs

    @property
    def rank(self) -> int:
        """The number of independent columns."""
        return self._estimate.once(few_rows.rank)

    @property
    def df_model(self) -> float:
        """The rank, less one if the columns span a constant."""
        return self._estimate.df_model

    @property
    def df_resid(self) -> float:
        """The number of rows less the rank."""
        return self._estimate.df_resid

    @property
    def ssr(self) -> float:
        """The (weighted) sum of squared residuals."""
        return self._estimate.ssr

    @property
    def ess(self) -> float:
        """The explained sum of squares: about the mean if the columns span a constant."""
        return statistics.ess(self._estimate)

    @property
    def centered_tss(self) -> float:
        """The response's (weighted) sum of squares about its mean."""
        return float(self._estimate.response.centered)

    @property
    def scale(self) -> float:
        """The estimate of the noise's variance: ``ssr / df_resid``."""
        return self._estimate.scale

    @property
    def mse_resid(self) -> float:
        """The residual mean square, which equals ``scale``."""
        return self._estimate.scale

    @property
    def rsquared(self) -> float:
        """The share of the response that is explained. Uncentred if no constant is spanned."""
        return statistics.rsquared(self._estimate)

    @property
    def rsquared_adj(self) -> float:
        """R², adjusted for the number of columns."""
        return statistics.rsquared_adj(self._estimate)

    @property
    def rsquared_within(self) -> float:
        """1 - SSR over the SSR of the absorbed effects alone. NaN if there are none."""
        return statistics.rsquared_within(self._estimate)

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """Each absorbed factor's effects by level. The largest factor carries the constant."""
        from linform.inference.fixed_effects import fixed_effects

        return fixed_effects(self._estimate)

    @property
    def first_stage(self) -> dict[str, "Fit[ModelT]"]:
        """After ``lf.iv``: each endogenous column's fit on the exogenous terms and instruments."""
        stages = first_stages(self._estimate, self._covariance)
        model_class: Any = type(self._model)
        return {
            name: Fit(estimate, errors, None if self._model is None else model_class(estimate.rows))
            for name, (estimate, errors) in stages.items()
        }

    @property
    def fvalue(self) -> float:
        """The F statistic for all coefficients but the constant, under the fit's covariance."""
        return statistics.fvalue(self._estimate, self._covariance)

    @property
    def f_pvalue(self) -> float:
        """The p-value of ``fvalue``."""
        return statistics.f_pvalue(self._estimate, self._covariance)

    @property
    def llf(self) -> float:
        """The Gaussian log-likelihood."""
        self._estimate.require_one_stage("The likelihood", _NO_LIKELIHOOD)
        return statistics.llf(self._estimate)

    @property
    def aic(self) -> float:
        """Akaike's criterion, ``2 * rank - 2 * llf``."""
        self._estimate.require_one_stage("AIC", _NO_LIKELIHOOD)
        return statistics.aic(self._estimate)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, ``log(nobs) * rank - 2 * llf``."""
        self._estimate.require_one_stage("BIC", _NO_LIKELIHOOD)
        return statistics.bic(self._estimate)

    @property
    def condition_number(self) -> float:
        """Of the design in its own units; infinite at deficient rank. It costs no accuracy."""
        self._estimate.require_one_stage("condition_number", _SEE_FIRST_STAGE)
        return few_rows.least_squares(self._estimate).condition_number()

    @property
    def aliased(self) -> dict[str, dict[str, float]]:
        """Each dependent column, mapped to the multiples of other columns that add up to it."""
        return rank.aliased(few_rows.least_squares(self._estimate), self._estimate.design.names)

    @property
    def solution(self) -> Solution:
        """What the solver returned, with ``converged``, ``n_iter`` and ``history``."""
        return deepcopy(self._estimate.solution)

    @property
    def cov_type(self) -> str:
        """The kind of covariance behind the standard errors and tests."""
        return self._covariance.kind

    @property
    def use_t(self) -> bool:
        """Whether tests and intervals use Student's t, or else the normal distribution."""
        return self._covariance.use_t

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The coefficients' 1 - alpha intervals, with the bounds in columns 0 and 1.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().conf_int().loc["size"].round().tolist()
        [110.0, 159.0]
        """
        return covariance.intervals(self._estimate, self._covariance, alpha)

    def cov_params(self) -> pd.DataFrame:
        """The coefficients' covariance matrix.

        Examples
        --------
        >>> round(lf.ols("price ~ size", houses).fit().cov_params().loc["size", "size"])
        148
        """
        matrix = covariance.covariance_matrix(self._estimate, self._covariance)
        return pd.DataFrame(matrix, self._estimate.labels(), self._estimate.labels())

    def predict(
        self, new: Any = None, unseen: str = "raise", *, scale: str = "model", exog: Any = None
    ) -> pd.Series:
        """The predicted mean: one value for each row of ``new``, on its index.

        Parameters
        ----------
        new : optional
            Any kind of data that ``lf.ols`` takes. By default, the fitted rows.
        unseen : {"raise", "nan", "mean"}
            What to do about a level that the fit has not seen: refuse it, give NaN, or average
            over the fitted rows' levels.
        scale : {"model", "response"}
            ``"response"`` undoes a logarithm on the formula's left side, with Duan's smearing.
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
        return prediction.predict(self._estimate, new_or_exog(new, exog), unseen, scale)

    def get_prediction(
        self,
        new: Any = None,
        weights: Any = None,
        unseen: str = "raise",
        *,
        scale: str = "model",
        exog: Any = None,
    ) -> Prediction:
        """Predictions with standard errors and intervals.

        Parameters
        ----------
        new, unseen, scale, exog
            As for `predict`.
        weights : str, Series, array or number, optional
            The new rows' precision weights, which set the width of their prediction intervals.
            By default a weighted fit reads the column that it was fitted with.

        Examples
        --------
        >>> fit = lf.ols("price ~ size", houses).fit()
        >>> fit.get_prediction({"size": [1650]}).summary_frame()[["mean", "mean_se"]].round(-2)
               mean  mean_se
        0  293200.0  10500.0
        """
        new = new_or_exog(new, exog)
        return Prediction(self._estimate, self._covariance, new, weights, unseen, scale)

    def score(
        self, new: Any, weights: Any = None, unseen: str = "raise", *, scale: str = "model"
    ) -> pd.Series:
        """The error on other rows, which must hold the response too.

        Parameters
        ----------
        new, weights, unseen, scale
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

        return score(self._estimate, new, weights, unseen, scale)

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
        return covariance.tidy(self._estimate, self._covariance, alpha)

    def glance(self) -> pd.DataFrame:
        """The statistics of the whole model in one row, under their attributes' names.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().glance()[["nobs", "rsquared"]].round(3)
           nobs  rsquared
        0    47     0.731
        """
        return pd.DataFrame([statistics.glance(self._estimate, self._covariance)])

    def augment(
        self, new: Any = None, weights: Any = None, unseen: str = "raise", *, scale: str = "model"
    ) -> pd.DataFrame:
        """The data, with what the fit says of each row in further columns.

        Parameters
        ----------
        new, weights, unseen, scale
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

        return augment(self._estimate, self._covariance, new, weights, unseen, scale)

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **kwds: Any
    ) -> Self:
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
        covariance = CovarianceChoice.of(cov_type, kwds, use_t).covariance_of(self._estimate)
        for note in covariance.notes:
            warn(note)
        return type(self)(self._estimate, covariance, self._model)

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

        A term's name stands for all its coefficients.

        Examples
        --------
        >>> fit = lf.ols("price ~ size + bedrooms", houses).fit()
        >>> round(fit.f_test("size = 0, bedrooms = 0").fvalue, 1)
        60.4
        """
        from linform.inference.hypotheses.linear import f_test

        return f_test(self._estimate, self._covariance, r_matrix)

    def wild_bootstrap(
        self, constraint: Any, reps: int = 9999, seed: int = 0, alpha: float = 0.05
    ) -> pd.DataFrame:
        """A row of `tidy` for one constraint, with the wild bootstrap's p-value and interval.

        It draws by the fit's clusters or, under HC errors, by rows.

        Parameters
        ----------
        constraint
            As for `t_test`.
        reps, seed
            The number of replications, and what decides their draws.
        alpha : float
            The interval holds the values that the test does not reject at this level.

        Examples
        --------
        >>> fit = lf.ols("price ~ size + bedrooms", houses).fit(cov_type="HC1")
        >>> fit.wild_bootstrap("bedrooms = 0")["p_value"].round(1).item()
        0.5
        """
        from linform.inference.hypotheses.bootstrap import wild_bootstrap

        self._estimate.require_one_stage("wild_bootstrap", "Use t_test, with cluster= if need be.")
        return wild_bootstrap(self._estimate, self._covariance, constraint, reps, seed, alpha)

    def wald_test(
        self, r_matrix: Any, *, use_f: bool | None = None, scalar: bool = True
    ) -> "FTest | ChiSquaredTest":
        """`f_test`, or without ``use_f`` its chi-squared form. By default, F goes with ``use_t``.

        ``scalar`` is statsmodels' keyword. The results here are always plain numbers.

        Examples
        --------
        >>> lf.ols("price ~ size", houses).fit().wald_test("size = 100", use_f=False)
        <Wald test (chi2): statistic=8.0..., p=0.004..., df_denom=1>
        """
        from linform.inference.hypotheses.linear import wald_test

        return wald_test(self._estimate, self._covariance, r_matrix, use_f)

    def compare_f_test(self, restricted: "Fit[Any]") -> tuple[float, float, float]:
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

        self._estimate.require_one_stage("Influence", _SEE_RESIDUALS)
        return Influence(self._estimate)

    def outlier_test(
        self,
        method: str = "bonf",
        alpha: float = 0.05,
        labels: Any = None,
        order: bool = False,
        cutoff: float | None = None,
    ) -> pd.DataFrame:
        """Each row's studentised residual, with its p-value before and after adjustment.

        Parameters
        ----------
        method, alpha
            The adjustment, as for statsmodels' ``multipletests``.
        labels : sequence, optional
            For the rows used, in place of their index.
        order : bool
            Whether the largest residuals come first.
        cutoff : float, optional
            Keep only the rows whose adjusted p-value is below it.

        Examples
        --------
        >>> list(lf.ols("price ~ size", houses).fit().outlier_test())
        ['student_resid', 'unadj_p', 'bonf(p)']
        """
        from linform.inference.diagnostics.outliers import outlier_test

        self._estimate.require_one_stage("outlier_test", _SEE_RESIDUALS)
        return outlier_test(self._estimate, method, alpha, labels, order, cutoff)

    def vif(self) -> pd.DataFrame:
        """The variance inflation factor of each term, generalised for those of several columns.

        Examples
        --------
        >>> list(lf.ols("price ~ size + bedrooms", houses).fit().vif().index)
        ['size', 'bedrooms']
        """
        from linform.inference.diagnostics.vif import vif

        self._estimate.require_one_stage("vif", _SEE_FIRST_STAGE)
        return vif(self._estimate)

    def check(self) -> pd.DataFrame:
        """Check the model's assumptions: for each a statistic, a verdict and a remedy.

        After ``lf.iv`` the rows are weak instruments, endogeneity and over-identification.

        Examples
        --------
        >>> len(lf.ols("price ~ size + bedrooms", houses).fit().check())
        6
        """
        from linform.inference.diagnostics.checks import check
        from linform.inference.diagnostics.instrument_checks import check_instruments
        from linform.report.checklist import Checklist

        checks = check_instruments if self._estimate.design.instruments else check
        return Checklist.of(checks(self._estimate, self._covariance))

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
        from linform.inference.margins.slopes import slopes

        return slopes(self._estimate, self._covariance, variable, at)

    def means(self, factors: str | Sequence[str], at: Any = None) -> pd.DataFrame:
        """The fitted mean with every row set to each level in turn, in the columns of `tidy`.

        Parameters
        ----------
        factors : str or list of str
            A list gives each combination of the levels.
        at : dict or DataFrame, optional
            Values for other columns. The rest are averaged over the fitted rows.

        Examples
        --------
        >>> fit = lf.ols("price ~ size + C(bedrooms)", houses).fit()
        >>> fit.means("bedrooms").index.tolist()
        [1, 2, 3, 4, 5]
        """
        from linform.inference.margins.means import means

        return means(self._estimate, self._covariance, factors, at)

    def pairwise(
        self, factors: str | Sequence[str], at: Any = None, adjust: str | None = "tukey"
    ) -> pd.DataFrame:
        """The difference of each pair of `means`, later level less earlier.

        Parameters
        ----------
        factors, at
            As for `means`.
        adjust : {"tukey", "holm", "bonferroni", None}
            How p-values and intervals allow for the number of pairs at each point of ``at``.

        Examples
        --------
        >>> lf.ols("price ~ size + C(bedrooms)", houses).fit().pairwise("bedrooms").index[0]
        'bedrooms = 2 vs 1'
        """
        from linform.inference.margins.means import pairwise

        return pairwise(self._estimate, self._covariance, factors, at, adjust)

    def delta(self, function: Callable[[pd.Series], float]) -> pd.DataFrame:
        """A row of `tidy` for a smooth function of ``params``, by the delta method.

        Examples
        --------
        >>> fit = lf.ols("price ~ size + bedrooms", houses).fit()
        >>> round(fit.delta(lambda b: b["bedrooms"] / b["size"])["estimate"].item())
        -63
        """
        from linform.inference.hypotheses.delta import delta

        return delta(self._estimate, self._covariance, function)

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

        self._estimate.require_one_stage("compare_statsmodels", _SEE_LINEARMODELS)
        return compare_statsmodels(self._estimate, self._covariance)

    def to_statsmodels(self) -> "RegressionResultsWrapper":
        """statsmodels' own results for the same rows, columns and covariance, for its functions.

        It warns unless their coefficients and standard errors share 6 digits with these.

        Examples
        --------
        >>> from statsmodels.stats.diagnostic import linear_rainbow
        >>> f, p = linear_rainbow(lf.ols("price ~ size", houses).fit().to_statsmodels())
        """
        from linform.report.comparison import to_statsmodels

        self._estimate.require_one_stage("to_statsmodels", _SEE_LINEARMODELS)
        return to_statsmodels(self._estimate, self._covariance)

    @property
    def plot(self) -> "Plots":
        """The plots, such as ``fit()``, ``diagnostics()`` and ``coefficients()``."""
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

    def _by_term(self, values: Floats) -> pd.Series:
        return pd.Series(np.array(values), self._estimate.labels(), copy=False)

    def _errors(self) -> Floats:
        return covariance.standard_errors(self._estimate, self._covariance)

    def _t_statistics(self) -> Floats:
        return covariance.t_statistics(self._estimate.coef, self._errors())

    if not TYPE_CHECKING:  # which would take any misspelt attribute for a real one

        def __getattr__(self, name: str) -> Any:
            return missing_attribute(self, "Fit", name)

    def __dir__(self) -> list[str]:
        return [name for name in dir(type(self)) if not name.startswith("_")]

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit, (*for_pickle(self._estimate, self._covariance), self._model)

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
