"""Intervals for predictions under absorbed effects are those of the regression with dummies."""

import re
import warnings
from functools import partial
from itertools import product

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import linform as lf
from linform.design import features
from linform.linalg import dummy_regression
from support.absorbed import dummies, jobs, without_singletons

COVARIANCES = {
    "HC1": ("HC1", None),
    "HC2": ("HC2", None),
    "HC3": ("HC3", None),
    "nested": ("cluster", {"groups": "worker", "use_correction": False}),
    "crossed": ("cluster", {"groups": "town", "use_correction": False}),
    "two-way": ("cluster", {"groups": ["worker", "town"], "use_correction": False}),
    "HAC": ("HAC", {"maxlags": 3, "use_correction": True}),
    "Driscoll-Kraay": ("HAC", {"maxlags": 2, "time": "town"}),
}
OWN_LEVEL = "a level that lies within one (cluster|period)"
ignore_own_levels = pytest.mark.filterwarnings(f"ignore:.*{OWN_LEVEL}")


def in_one_cluster(data, factors, options):
    """Which rows have a level that lies within one cluster or period."""
    clusters = np.atleast_1d(options.get("groups", options.get("time", [])))
    found = np.zeros(len(data), bool)
    for factor, cluster in product(factors, clusters):
        found |= data.groupby(factor)[cluster].transform("nunique").to_numpy() == 1
    return found


def dummy_variances(data, factors, cov_type, options):
    """xᵀVx for each row, and for the first with the average of every factor's effects."""
    x = np.column_stack([data.x, data.z, dummies(data, factors)])
    options = dict(options or {})
    is_hidden = np.append(in_one_cluster(data, factors, options), False)
    if "time" in options:
        cov_type = "hac-groupsum"
        options |= {"time": data.town.to_numpy(), "use_correction": False}
    if "groups" in options:
        options["groups"] = data[options["groups"]].to_numpy()
    roots = np.sqrt(data.w.to_numpy())
    fit = sm.OLS(data.y * roots, x * roots[:, None]).fit(cov_type=cov_type, cov_kwds=options)
    x = np.vstack([x, [*x[0, :2], *np.average(x[:, 2:], 0, data.w)]])
    variances = np.einsum("ij,ij->i", x @ fit.cov_params().to_numpy(), x)
    return np.where(is_hidden | (variances < 0), np.nan, variances)


@ignore_own_levels
@pytest.mark.parametrize("factors", [["worker"], ["year", "worker", "firm"]])
@pytest.mark.parametrize("kind", COVARIANCES)
def test_robust_intervals(kind, factors, monkeypatch):
    monkeypatch.setattr(features, "MOST_ROWS", 64)
    data = jobs(1, workers=40, moves=0.8)
    data.loc[data.index[::17], "w"] = 0
    used = without_singletons(data[data.w > 0], factors)
    fit = lf.wls(f"y ~ x + z | {' + '.join(factors)}", data, weights="w").fit(
        "qr", *COVARIANCES[kind]
    )
    new = pd.concat([used, used.head(1).assign(**dict.fromkeys(factors, -5))])
    found = fit.get_prediction(new, unseen="mean").var_pred_mean
    assert_allclose(found, dummy_variances(used, factors, *COVARIANCES[kind]), rtol=1e-8)


@ignore_own_levels
@pytest.mark.parametrize("kind", ["HC3", "two-way", "HAC", "Driscoll-Kraay"])
def test_robust_intervals_of_a_stream_with_an_empty_partition(kind):
    data = without_singletons(jobs(1, workers=40), ["worker", "year"]).reset_index(drop=True)
    pieces = [data[:0], data[:2], data[2:50], data[:0], data[50:]]
    stream = dd.from_map(pd.DataFrame.copy, pieces, meta=data[:0])
    fit = lf.wls("y ~ x + z | worker + year", stream, weights="w").fit("qr", *COVARIANCES[kind])
    expected = dummy_variances(data, ["worker", "year"], *COVARIANCES[kind])
    assert_allclose(fit.get_prediction(data).var_pred_mean, expected[:-1], rtol=1e-8)


@pytest.mark.parametrize("kind", ["HC1", "crossed"])
def test_robust_means_need_no_limit_on_the_levels(kind, monkeypatch):
    monkeypatch.setattr(dummy_regression, "DENSE_LEVELS", 3)
    data = without_singletons(jobs(1), ["firm", "worker"])
    cov_type, options = COVARIANCES[kind]
    fit = lf.wls("y ~ g + x | firm + worker", data, weights="w").fit("qr", cov_type, options)
    x = np.column_stack([data.g == "b", data.g == "c", data.x, dummies(data, ["firm", "worker"])])
    options = options and options | {"groups": data.town}
    expected = sm.WLS(data.y, x, data.w).fit(cov_type=cov_type, cov_kwds=options)
    rows = np.tile(np.average(x, 0, data.w), (3, 1))
    rows[:, :2] = np.eye(3, 2, -1)
    assert_allclose(fit.means("g").std_error, expected.t_test(rows).sd)


def test_clustered_intervals_take_the_factor_of_the_slopes():
    data = without_singletons(jobs(1), ["worker", "year"])
    fit = lf.wls("y ~ x + z | worker + year", data, weights="w").fit(cluster="worker")
    n, g, k = len(data), data.worker.nunique(), 2 + data.year.nunique()
    plain = dummy_variances(data, ["worker", "year"], *COVARIANCES["nested"])[-1]
    average = fit.get_prediction(data.head(1).assign(worker=-5, year=-5), unseen="mean")
    assert_allclose(average.var_pred_mean, plain * g / (g - 1) * (n - 1) / (n - k))


@pytest.mark.parametrize("effects", ["| year + worker", "+ C(year) + C(worker, Sum)"])
def test_only_means_in_a_level_within_one_cluster_have_no_interval(effects):
    data = without_singletons(jobs(1, workers=40), ["worker", "year"])
    data["town"] = data.town.mask(data.worker % 2 == 0, data.worker % 3)
    data["town"] = data.town.mask(data.year == data.year.max(), 0)
    covariance = COVARIANCES["crossed"]
    fit = lf.wls(f"y ~ x + z {effects}", data, weights="w").fit()
    with warnings.catch_warnings(action="ignore"):
        fit = fit.get_robustcov_results(covariance[0], **covariance[1])
    new = pd.concat([data, data.head(1).assign(worker=-5, year=-5)])
    prediction = fit.get_prediction(new, unseen="mean")
    assert np.isfinite(prediction.predicted_mean).all()
    with pytest.warns(lf.LinformWarning, match=OWN_LEVEL):
        found = prediction.summary_frame()
    expected = dummy_variances(data, ["worker", "year"], *covariance)
    assert 0.2 < np.isnan(expected).mean() < 0.8
    assert_allclose(found.mean_se**2, expected, rtol=1e-8)
    assert found.obs_ci_upper.isna().tolist() == np.isnan(expected).tolist()


@ignore_own_levels
@pytest.mark.parametrize("cov_type", ["cluster", "CR2"])
def test_a_saved_fit_gives_no_interval_for_a_cluster_with_its_own_dummy(cov_type, tmp_path):
    data = jobs(1, workers=20)
    data = pd.concat([data, data.head(1).assign(worker=99)], ignore_index=True)
    lf.ols("y ~ x + C(worker)", data).fit(cov_type=cov_type, cluster="worker").save(tmp_path / "f")
    assert np.isnan(lf.load(tmp_path / "f").get_prediction(data).se_mean).all()


@ignore_own_levels
@pytest.mark.parametrize("as_source", [pd.DataFrame.copy, partial(dd.from_pandas, npartitions=3)])
def test_absorbed_years_do_not_hide_the_clusters_own_dummies(as_source):
    data = without_singletons(jobs(1, workers=40), ["worker", "year"]).reset_index(drop=True)
    model = lf.wls("y ~ x + z + C(worker) | year", as_source(data), weights="w")
    fit = model.fit("qr", *COVARIANCES["nested"])
    assert fit.bse.dropna().index.tolist() == ["x", "z"]
    new = pd.concat([data, data.head(1).assign(worker=-5, year=-5)])
    expected = dummy_variances(data, ["worker", "year"], *COVARIANCES["nested"])
    assert_allclose(fit.get_prediction(new, unseen="mean").var_pred_mean, expected)
    adjusted = model.fit(cov_type="CR2", cluster="worker")
    assert adjusted.bse.dropna().index.tolist() == ["x", "z"]
    by_year = lf.ols("y ~ x + C(year) | worker", as_source(data))
    assert by_year.fit("qr", "HAC", {"maxlags": 1, "time": "year"}).bse.count() == 1


@pytest.mark.parametrize(
    ("fitter", "formula", "advice", "mended"),
    [
        (lf.ols, "y ~ x + C(worker) | year", "add `+ worker` to the", "y ~ x | year + worker"),
        (lf.iv, "y ~ C(worker) | x ~ I(x + z)", "put `| worker`", "y ~ 1 | worker | x ~ I(x + z)"),
    ],
)
def test_the_advice_to_absorb_suits_a_formula_that_has_a_bar(fitter, formula, advice, mended):
    data = without_singletons(jobs(1, workers=40), ["worker", "year"])
    with pytest.warns(lf.LinformWarning, match=re.escape(advice)):
        with_dummies = fitter(formula, data).fit(cluster="worker")
    assert_allclose(fitter(mended, data).fit(cluster="worker").params, with_dummies.params["x"])


def test_only_means_that_lean_on_a_row_of_leverage_one_have_no_interval():
    data = without_singletons(jobs(4, workers=60, islands=2, moves=0.8), ["worker", "firm"])
    data.loc[data.index[3], "x"] = 500
    link = data[data.worker % 2 == 0].head(1).assign(firm=data.firm.max()).set_axis([-1])
    linked = pd.concat([data, link])
    fit = lf.wls("y ~ x + z | worker + firm", linked, weights="w").fit(cov_type="HC3")
    expected = dummy_variances(data, ["worker", "firm"], "HC3", None)[:-1]
    assert_allclose(fit.get_prediction().var_pred_mean, [*expected, np.nan], rtol=1e-7)


def test_refusals(tmp_path):
    data = without_singletons(jobs(1), ["worker"])
    model = lf.ols("y ~ x | worker", data)
    with pytest.raises(lf.LinformError, match=r"CR2.*no intervals"):
        model.fit(cov_type="CR2", cluster="firm").get_prediction(data)
    model.fit(cluster="firm").save(tmp_path / "fit.json")
    with pytest.raises(lf.LinformError, match="loaded fit"):
        lf.load(tmp_path / "fit.json").get_prediction(data)
