"""After two stages every call is right or refused."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linform as lf
from support.instruments import market

FORMULA = "y ~ x + g | d ~ z + v"


@pytest.fixture(scope="module")
def data():
    return market().assign(size=lambda table: 2.0 * table["firm"])


@pytest.fixture(scope="module")
def fit(data):
    return lf.iv(FORMULA, data).fit(cluster="region")


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ x", "needs instruments"),
        ("y ~ x | firm", "needs instruments"),
        ("y ~ x | d + e ~ z", "too few instruments: 1 independent column for 2"),
        ("y ~ x | tier ~ z", "too few instruments"),
        ("y ~ x | d + e ~ z + I(z + x)", r"too few instruments.*left out: I\(z \+ x\)"),
        ("y ~ x | d ~ x + z", "x is both an instrument and a regressor"),
        ("y ~ x:u | d ~ u:x", "both an instrument and a regressor"),
        ("y ~ x | d ~ d + z", "d cannot be its own instrument"),
        ("y ~ x + d | d ~ z", "d is both exogenous and endogenous"),
        ("y ~ x | d ~ y", "y is the response"),
        ("y ~ x | firm | d ~ z + size", "instrument size does not vary within firm"),
        ("y ~ x | firm | size ~ z", "Nothing is left to instrument: size"),
        ("y ~ 0 + x | tier ~ z + v + u", "Keep the intercept"),
        ("y ~ | d ~ z", "A part is empty"),
        ("y ~ x | d ~ 1", "name the instruments"),
        ("y ~ x | d ~ z | firm", r"y ~ x \| firm \| d ~ z"),
        ("y ~ x + (d ~ z)", r"y ~ x \| d ~ z"),
    ],
)
def test_a_bad_formula_is_refused_with_its_cause(data, formula, cause):
    with pytest.raises(lf.LinformError, match=cause):
        lf.iv(formula, data).fit()


def test_instruments_without_any_correlation_are_refused():
    data = {"z": [0, 0, 1, 1] * 3, "d": [1, 2, 1, 2] * 3, "y": np.arange(12.0)}
    with pytest.raises(lf.DataError, match="uncorrelated with d"):
        lf.iv("y ~ 1 | d ~ z", data).fit()


@pytest.mark.parametrize("call", [lf.ols, lf.wls, lf.cross_validate])
def test_only_iv_takes_instruments(data, call):
    with pytest.raises(lf.FormulaError, match=r"lf\.iv"):
        call(FORMULA, data)


@pytest.mark.parametrize("method", ["pinv", "normal", "gd", "sgd", "lsmr", "ridge", "lasso"])
def test_other_solvers_are_refused(fit, method):
    for call in (fit.model.fit, lambda method: fit.model.fit_by("g", method)):
        with pytest.raises(lf.LinformError, match="Leave method= out"):
            call(method)


REFUSED = {
    **{
        name: lambda fit, name=name: getattr(fit, name)
        for name in ("llf", "aic", "bic", "condition_number", "HC2_se", "HC3_se")
    },
    **{
        name: lambda fit, name=name: getattr(fit, name)()
        for name in (
            "get_influence",
            "outlier_test",
            "vif",
            "compare_statsmodels",
            "to_statsmodels",
        )
    },
    **{
        f"plot.{name}": lambda fit, name=name: getattr(fit.plot, name)()
        for name in ("diagnostics", "contour", "cost", "path")
    },
    "plot.partial": lambda fit: fit.plot.partial("d"),
    "wild_bootstrap": lambda fit: fit.wild_bootstrap("d = 0"),
    "compare_f_test": lambda fit: fit.compare_f_test(fit),
    "as the smaller fit": lambda fit: fit.first_stage["d"].compare_f_test(fit),
    "anova_lm": lambda fit: lf.anova_lm(fit, typ=3),
    "CR2": lambda fit: fit.model.fit(cov_type="CR2", cluster="region"),
    "HC3 by group": lambda fit: fit.model.fit_by("g", cov_type="HC3"),
}
KEPT = """
    HC0_se HC1_se aliased augment bse centered_tss check conf_int cov_params cov_type delta df_model
    df_resid dropped e_in ess f_pvalue f_test first_stage fittedvalues fixed_effects fvalue
    get_prediction get_robustcov_results glance means model mse_resid nobs pairwise params plot
    plot.coefficients plot.fit predict pvalues rank resid rsquared rsquared_adj rsquared_within save
    scale score slopes solution ssr summary t_test tidy tvalues use_t wald_test
"""


@pytest.mark.parametrize("name", REFUSED)
def test_what_needs_least_squares_is_refused(fit, name):
    with pytest.raises(lf.LinformError, match=r"two.stage"):
        REFUSED[name](fit)


def test_every_public_name_has_been_decided(fit):
    """A new call must be made right after two stages, or be refused."""
    names = {*dir(fit), *(f"plot.{name}" for name in dir(fit.plot))}
    public = {name for name in names if not name.split(".")[-1].startswith("_")}
    assert public - set(REFUSED) == set(KEPT.split())


@pytest.mark.parametrize("formula", [FORMULA, "y ~ 0 + x + u:g | d ~ z + v"])
def test_functions_of_the_coefficients_use_the_two_stage_covariance(data, formula):
    fit = lf.iv(formula, data).fit(cov_type="HC1")
    b, v, x = fit.params, fit.cov_params(), pd.DataFrame(fit.model.exog, columns=fit.params.index)
    assert_allclose(fit.fittedvalues, x @ b)
    assert_allclose(fit.get_prediction().se_mean, ((x @ v) * x).sum(axis=1) ** 0.5)
    assert_allclose(fit.slopes("d").iloc[0], fit.tidy().loc["d"])
    assert_allclose(fit.delta(lambda b: 2 * b["d"])["std_error"], 2 * fit.bse["d"])
    slopes = b.index.drop("Intercept", errors="ignore")
    wald = b[slopes] @ np.linalg.solve(v.loc[slopes, slopes], b[slopes]) / len(slopes)
    assert_allclose([fit.fvalue, fit.f_test(np.eye(len(b))[-len(slopes) :]).fvalue], wald)
    row = x.mean() * ~b.index.str.contains("g")
    if formula != FORMULA:
        row["u:g[a]"] = data["u"].mean()
    assert_allclose(fit.means("g").iloc[0, :2], [row @ b, (row @ v @ row) ** 0.5])


def test_new_rows_need_no_instruments(data, fit):
    new = data[["y", "x", "g", "d"]]
    assert_allclose(fit.score(new)["e_out"], np.mean(fit.resid**2))
    assert_allclose(fit.augment(new)["fitted"], fit.fittedvalues)
    assert list(fit.augment())[-2:] == ["fitted", "resid"]
    assert fit.plot.fit("d").get_xlabel() == "d"


def test_robust_intervals_with_absorbed_effects_equal_the_dummies(data):
    absorbed, dummies = (
        lf.iv(f"y ~ x {effects} | d ~ z + v", data).fit(cov_type="HC1").get_prediction(data)
        for effects in ("| firm + g", "+ C(firm) + g")
    )
    assert_allclose(absorbed.summary_frame(), dummies.summary_frame())


def test_the_dot_leaves_out_the_endogenous_terms_and_instruments(data):
    fit = lf.iv("y ~ . | d ~ z", data[["y", "x", "d", "z", "u"]]).fit()
    assert list(fit.params.index) == ["Intercept", "x", "u", "d"]


def test_the_first_stage_is_an_ordinary_fit_under_the_same_covariance(data, fit):
    expected = lf.ols("d ~ x + g + z + v", data).fit(cluster="region")
    assert_allclose(fit.first_stage["d"].tidy(), expected.tidy())
    strength, test = fit.check().loc["weak instruments"], expected.f_test("z = 0, v = 0")
    assert_allclose([strength["statistic"], strength["p_value"]], [test.fvalue, test.pvalue])
    assert expected.first_stage == {}


@pytest.mark.parametrize(
    ("instruments", "cluster", "message"),
    [
        ("u", None, "instruments are weak"),
        ("z + v + u", "g", "first-stage F is NaN"),
        ("I(2 * d)", None, "reproduce d exactly"),
    ],
)
def test_doubtful_instruments_get_a_warning(data, instruments, cluster, message):
    with pytest.warns(lf.LinformWarning, match=message):
        lf.iv(f"y ~ x | d ~ {instruments}", data).fit(cluster=cluster)


def test_reports_show_the_first_stage_f(data, fit):
    assert list(fit.check().index) == ["weak instruments", "endogeneity", "over-identification"]
    f = f"{fit.check()['statistic'].iloc[0]:.4g}"
    for report in (fit.summary(), lf.table([lf.ols("y ~ x + d", data).fit(), fit])):
        line = next(line for line in report.as_text().splitlines() if "First-stage F" in line)
        assert line.split()[-1] == f
    assert re.search("Instrumented +Dose", lf.table(fit, labels={"d": "Dose"}).as_text())
    assert "AIC" not in fit.summary().as_text()
    refused = lf.table(fit, stats=["aic", "condition_number"]).tables[0].data[-2:]
    assert refused == [["AIC", ""], ["Condition number", ""]]


@pytest.mark.filterwarnings("ignore:The instruments are weak")
@pytest.mark.parametrize("formula", [FORMULA, "y ~ x | firm | tier + d:x ~ z * x - x + v + u"])
def test_a_saved_fit_keeps_what_it_reported(data, formula, tmp_path):
    fit = lf.iv(formula, data, weights="w").fit(cluster="region")
    fit.save(tmp_path / "first.json")
    lf.load(tmp_path / "first.json").save(tmp_path / "second.json")
    for copy in (lf.load(tmp_path / "second.json"), pickle.loads(pickle.dumps(fit))):
        assert copy.summary().as_text() == fit.summary().as_text()
        pd.testing.assert_frame_equal(copy.check(), fit.check())
        assert_allclose(copy.predict(data.drop(columns=["z", "v"])), fit.fittedvalues)
        for name, first in fit.first_stage.items():
            assert_allclose(copy.first_stage[name].tidy(), first.tidy())
        with pytest.raises(lf.LinformError, match="two stages"):
            _ = copy.aic
