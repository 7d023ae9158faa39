"""Every statistic that both tools have, on the real data sets that statsmodels ships."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import linform as lf

# Data set, formula and weights.
CASES = [
    ("stackloss", "STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", None),
    ("stackloss", "STACKLOSS ~ 0 + AIRFLOW + WATERTEMP", None),
    ("stackloss", "STACKLOSS ~ 0 + AIRFLOW + WATERTEMP", "ACIDCONC"),
    ("longley", "TOTEMP ~ GNPDEFL + GNP + UNEMP + ARMED + POP + YEAR", None),
    ("engel", "np.log(foodexp) ~ np.log(income)", None),
    ("engel", "foodexp ~ bs(income, df=5)", None),
    ("engel", "foodexp ~ 0 + cr(income, df=4)", None),
    ("ccard", "AVGEXP ~ AGE + INCOME + I(INCOME**2) + C(OWNRENT)", "INCOME"),
    ("grunfeld", "invest ~ value + capital + firm", None),
    ("grunfeld", "invest ~ 0 + firm + value", "capital"),
    ("grunfeld", "invest ~ firm * standardize(value)", None),
    ("statecrime", "murder ~ poverty * urban + center(single)", "hs_grad"),
    ("fair", "affairs ~ C(rate_marriage, Sum) + age + I(children > 0)", None),
    ("modechoice", "ttme ~ C(mode):gc + hinc", "psize"),
    ("cpunish", "EXECUTIONS ~ 1", None),
]
SCALARS = ["nobs", "df_model", "df_resid", "ssr", "ess", "centered_tss", "scale", "mse_resid"]
SCALARS += ["rsquared", "rsquared_adj", "llf", "aic", "bic", "condition_number"]


@cache
def fitted(name, formula, weights):
    data = getattr(sm.datasets, name).load_pandas().data
    if weights is None:
        return lf.ols(formula, data).fit(), smf.ols(formula, data).fit(), data
    ours = lf.wls(formula, data, weights=weights).fit()
    return ours, smf.wls(formula, data, weights=data[weights]).fit(), data


@pytest.fixture(params=CASES, ids=lambda case: f"{case[1]} [{case[2]}]")
def case(request):
    return request.param


@pytest.mark.parametrize("name", ["params", "bse", "tvalues", "pvalues", "resid", "fittedvalues"])
def test_series_have_the_same_labels_and_values(case, name):
    ours, theirs, _ = fitted(*case)
    expected = getattr(theirs, name)
    floor = 1e-9 * expected.abs().max() if name == "resid" else 0
    pd.testing.assert_series_equal(getattr(ours, name), expected, rtol=1e-7, atol=floor)


def test_whole_model_statistics(case):
    ours, theirs, _ = fitted(*case)
    for name in SCALARS:
        floor = {"ess": 1e-12 * theirs.ssr, "rsquared": 1e-12, "rsquared_adj": 1e-12}.get(name, 0)
        expected = pytest.approx(getattr(theirs, name), rel=1e-7, abs=floor)
        assert getattr(ours, name) == expected, name
    assert ours.rank == theirs.model.rank
    assert ours.e_in == pytest.approx(np.average(theirs.resid**2, weights=theirs.model.weights))


def test_overall_f_test(case):
    ours, theirs, _ = fitted(*case)
    expected = [theirs.fvalue, theirs.f_pvalue] if theirs.df_model else [np.nan, np.nan]
    np.testing.assert_allclose([ours.fvalue, ours.f_pvalue], expected, rtol=1e-7)


def test_intervals_and_covariance(case):
    ours, theirs, _ = fitted(*case)
    pd.testing.assert_frame_equal(ours.conf_int(0.1), theirs.conf_int(0.1), rtol=1e-7, atol=0)
    units = np.outer(theirs.bse, theirs.bse)
    pd.testing.assert_frame_equal(ours.cov_params() / units, theirs.cov_params() / units, rtol=1e-7)


def test_tidy_and_glance_repeat_the_attributes(case):
    ours, theirs, _ = fitted(*case)
    columns = [theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues, theirs.conf_int()]
    np.testing.assert_allclose(ours.tidy(), np.column_stack(columns), rtol=1e-7)
    assert ours.tidy().index.tolist() == theirs.params.index.tolist()
    glance = ours.glance()
    np.testing.assert_array_equal(glance, [[getattr(ours, name) for name in glance]])


def test_design_matrix_and_names(case):
    ours, theirs, _ = fitted(*case)
    np.testing.assert_allclose(ours.model.exog, theirs.model.exog, rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(ours.model.endog, theirs.model.endog, rtol=1e-14)
    assert ours.model.exog_names == theirs.model.exog_names
    assert ours.model.endog_names == theirs.model.endog_names


def test_predictions_and_their_intervals(case):
    ours, theirs, data = fitted(*case)
    new = data.iloc[::3]
    weights = None if case[2] is None else new[case[2]].to_numpy()
    pd.testing.assert_series_equal(ours.predict(new), theirs.predict(new), rtol=1e-8)
    for mine, expected in [
        (ours.get_prediction(new), theirs.get_prediction(new, weights=weights)),
        (ours.get_prediction(), theirs.get_prediction()),
    ]:
        table = expected.summary_frame(0.2)
        assert list(mine.summary_frame()) == list(table)
        np.testing.assert_allclose(mine.summary_frame(0.2), table, rtol=1e-6)
        for name in ("predicted_mean", "se_mean", "se_obs", "var_pred_mean"):
            np.testing.assert_allclose(getattr(mine, name), getattr(expected, name), rtol=1e-6)
        np.testing.assert_allclose(mine.conf_int(obs=True), expected.conf_int(obs=True), rtol=1e-6)


@pytest.mark.parametrize("use_t", [True, False])
@pytest.mark.parametrize("case", [CASES[0], CASES[1], CASES[7], CASES[8]], ids=lambda case: case[1])
def test_a_robust_covariance_reaches_every_statistic(case, use_t):
    plain, reference, data = fitted(*case)
    ours = plain.model.fit(cov_type="HC1", use_t=use_t)
    theirs = reference.model.fit(cov_type="HC1", use_t=use_t)
    for name in ("bse", "pvalues", "fvalue", "f_pvalue"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7)
    np.testing.assert_allclose(ours.conf_int(), theirs.conf_int(), rtol=1e-7)
    expected = theirs.get_prediction(data, weights=np.ones(len(data))).summary_frame()
    np.testing.assert_allclose(ours.get_prediction(data, 1).summary_frame(), expected, rtol=1e-7)


def test_the_robust_f_test_does_not_depend_on_how_the_constant_is_spanned():
    data = sm.datasets.grunfeld.load_pandas().data
    expected = smf.ols("invest ~ firm + value", data).fit(cov_type="HC3").fvalue
    fit = lf.ols("invest ~ 0 + firm + value", data).fit(cov_type="HC3")
    assert fit.fvalue == pytest.approx(expected, rel=1e-8)


def test_the_robust_f_test_is_nan_with_fewer_clusters_than_slopes():
    data = sm.datasets.grunfeld.load_pandas().data
    fit = lf.ols("invest ~ value + C(year)", data).fit("qr", "cluster", {"groups": "firm"})
    assert np.isnan([fit.fvalue, fit.f_pvalue]).all()
    assert fit.bse.notna().all()


def test_the_condition_number_of_many_columns():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=900), "x": rng.normal(5, 3, 900)})
    data["g"] = np.arange(900) % 130
    model = lf.ols("y ~ x + C(g)", data)
    assert model.fit().condition_number == pytest.approx(np.linalg.cond(model.exog), rel=1e-8)


def test_the_known_values_for_portland(houses):
    fit = lf.ols("price ~ size + bedrooms", houses).fit()
    np.testing.assert_allclose(fit.params, [89597.9095428, 139.210674018, -8738.01911233], 1e-11)
    assert fit.e_in == pytest.approx(4086560101.2057, abs=1e-4)
    assert fit.predict({"size": [1650], "bedrooms": [3]})[0] == pytest.approx(293081.46, abs=5e-3)
    fit = lf.ols("price ~ size + bedrooms + I(size**2)", houses).fit()
    assert fit.params["I(size ** 2)"] == pytest.approx(-0.002499218792254937, abs=1e-16)
    assert fit.e_in == pytest.approx(4081986106.918, abs=1e-3)
