"""A fit with absorbed effects is the regression with their dummies."""

import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linform as lf
from linform.linalg import dummy_regression
from support.absorbed import dummies, jobs, without_singletons
from support.exact import ExactFit, fractions

FACTORS = [
    ["worker"],
    ["worker", "year"],
    ["firm", "worker"],
    ["year", "worker", "firm"],
    ["sector", "firm", "town"],
    ["sector:year", "worker"],
    ["worker", "firm", "year", "town"],
]
panels = st.builds(
    jobs,
    st.integers(0, 10**6),
    workers=st.integers(25, 45),
    islands=st.sampled_from([1, 3]),
    keep=st.sampled_from([1.0, 0.7]),
    moves=st.sampled_from([0.1, 0.6]),
)


def fitted(formula, data, weighted, **options):
    model = lf.wls(formula, data, weights="w" if weighted else np.ones(len(data)), missing="drop")
    with warnings.catch_warnings(action="ignore", category=lf.LinformWarning):
        return (model if weighted else lf.ols(formula, data, missing="drop")).fit(**options)


def leverages(fit):
    return np.einsum("ij,ji->i", fit.model.wexog, fit.model.pinv_wexog)


def by_statsmodels(terms, factors, data, weighted, **options):
    """The slopes come first."""
    used = without_singletons(data[data.w > 0].dropna() if weighted else data.dropna(), factors)
    x = np.hstack([np.asarray(patsy.dmatrix(terms, used))[:, 1:], dummies(used, factors)])
    assume(np.linalg.matrix_rank(x) == x.shape[1] < len(used) - 3)
    return sm.WLS(used.y, x, used.w if weighted else 1.0).fit(use_t=True, **options)


@given(panels, st.sampled_from(FACTORS), st.sampled_from(["x + z", "g * x"]), st.booleans())
def test_every_number_is_the_dummy_regressions(data, factors, terms, weighted):
    data = data.assign(x=data.x.mask(data.index % 23 == 0), w=data.w.mask(data.index % 19 == 0, 0))
    expected = by_statsmodels(terms, factors, data, weighted)
    fit = fitted(f"y ~ {terms} | {' + '.join(factors)}", data, weighted)
    p, used = len(fit.params), expected.resid.index
    assert (fit.nobs, fit.df_resid, fit.df_model) == (expected.nobs, expected.df_resid, p)
    assert_allclose(fit.params, expected.params[:p], rtol=1e-9, atol=1e-11)
    assert_allclose(fit.bse, expected.bse[:p], rtol=1e-9)
    assert_allclose(fit.resid[used], expected.resid, atol=1e-9)
    assert_allclose(fit.predict(data.loc[used]), expected.fittedvalues, atol=1e-9)
    for name in ("ssr", "rsquared", "rsquared_adj", "llf", "aic", "bic", "centered_tss"):
        assert getattr(fit, name) == pytest.approx(getattr(expected, name), rel=1e-9), name
    slopes = np.eye(p, len(expected.params))
    assert fit.fvalue == pytest.approx(expected.f_test(slopes).fvalue, rel=1e-8)
    alone = sm.WLS(expected.model.endog, expected.model.exog[:, p:], expected.model.weights).fit()
    assert fit.rsquared_within == pytest.approx(1 - expected.ssr / alone.ssr)
    left_out = data.index.difference(used)
    assert set(fit.dropped.index) == set(left_out) - set(fit.resid.index)
    assert (data.w[fit.resid.index.difference(used)] == 0).all()


ROBUST = ["HC0", "HC1", "HC2", "HC3", "HAC"]


@given(panels, st.sampled_from(FACTORS), st.booleans(), st.sampled_from(ROBUST))
def test_robust_errors(data, factors, weighted, cov_type):
    options = {"cov_type": cov_type, "cov_kwds": {"maxlags": 2} if cov_type == "HAC" else None}
    if cov_type in ("HC2", "HC3"):  # statsmodels divides by 1 - h, even where that is zero
        assume(leverages(by_statsmodels("x + z", factors, data, weighted)).max() < 0.9999)
    expected = by_statsmodels("x + z", factors, data, weighted, **options)
    fit = fitted(f"y ~ x + z | {' + '.join(factors)}", data, weighted, **options)
    assert_allclose(fit.bse, expected.bse[:2], rtol=1e-9)
    wald = expected.f_test(np.eye(2, len(expected.params))).fvalue
    assert fit.fvalue == pytest.approx(wald, rel=1e-8)
    variances = fit.get_prediction(data.loc[expected.resid.index]).var_pred_mean
    assert_allclose(variances, expected.get_prediction().var_pred_mean, rtol=1e-7, atol=1e-10)


@given(panels, st.sampled_from(FACTORS), st.booleans(), st.sampled_from(["CR2", "two-way", "time"]))
def test_the_other_covariances_are_those_of_linforms_own_dummies(data, factors, weighted, kind):
    options = {
        "CR2": {"cov_type": "CR2", "cluster": "firm"},
        "two-way": {"cluster": ["worker", "town"], "cov_kwds": {"use_correction": False}},
        "time": {"cov_type": "HAC", "cov_kwds": {"maxlags": 1, "time": "town"}},
    }[kind]
    used = data.loc[by_statsmodels("x + z", factors, data, weighted).resid.index]
    spelt = " + ".join(f"C({each.replace(':', ' * 10000 + ')})" for each in factors)
    expected = fitted(f"y ~ {spelt} + x + z", used, weighted, **options).tidy().tail(2)
    fit = fitted(f"y ~ x + z | {' + '.join(factors)}", data, weighted, **options)
    assert_allclose(fit.tidy(), expected, rtol=1e-6)


@given(panels, st.sampled_from(FACTORS), st.sampled_from(["worker", "sector", "g"]), st.booleans())
def test_clusters_do_not_count_the_factors_nested_in_them(data, factors, cluster, weighted):
    used = without_singletons(data, factors)
    options = {"groups": pd.factorize(used[cluster])[0], "use_correction": False}
    expected = by_statsmodels(
        "x + z", factors, data, weighted, cov_type="cluster", cov_kwds=options
    )
    crossed = [
        each for each in factors if used.groupby(each.split(":"))[cluster].nunique().max() > 1
    ]
    k, n, g = (
        2 + (dummies(used, crossed).shape[1] if crossed else 1),
        len(used),
        used[cluster].nunique(),
    )
    fit = fitted(f"y ~ x + z | {' + '.join(factors)}", data, weighted, cluster=cluster)
    assert_allclose(fit.bse, expected.bse[:2] * np.sqrt(g / (g - 1) * (n - 1) / (n - k)), rtol=1e-9)


HARD = {
    "raw powers": ("poly(t, 4, raw=True)", lambda d: [fractions(d.t) ** k for k in range(1, 5)]),
    "near copies": ("x + near", lambda d: [fractions(d.x), fractions(d.near)]),
    "nearly explained": ("z + almost", lambda d: [fractions(d.z), fractions(d.almost)]),
    "units": ("tiny + huge", lambda d: [fractions(d.tiny), fractions(d.huge)]),
}


@pytest.mark.parametrize("iterated", [False, True])
@pytest.mark.parametrize("noise", [1, 1e-11])
@pytest.mark.parametrize("hard", HARD)
def test_hard_columns_keep_the_promise(hard, noise, iterated, monkeypatch):
    if iterated:
        monkeypatch.setattr(dummy_regression, "_FEW_LEVELS", 0)
    factors, rng = ["worker", "firm", "year"], np.random.default_rng(len(hard))
    data = without_singletons(jobs(3, workers=12, firms=3, islands=2, keep=0.9), factors)
    data = data.assign(
        t=rng.integers(1990, 2020, len(data)),
        near=data.x + 1e-11 * rng.normal(size=len(data)),
        almost=data.educ + data.year + 1e-8 * data.x,
        tiny=1e-60 * data.x,
        huge=1e60 * (1e6 + data.z),
        w=2.0 ** rng.integers(-8, 8, len(data)),
    )
    terms, columns = HARD[hard]
    signal = columns(data)[0] / max(columns(data)[0])
    data["y"] = signal.astype(float) + 100 * np.sin(data.worker) + noise * data.y
    effects = [np.array(list(map(Fraction, each)), object) for each in dummies(data, factors).T]
    exact = ExactFit.of([*columns(data), *effects], data.y, data.w)
    fit = lf.wls(f"y ~ {terms} | worker + firm + year", data, weights="w").fit()
    coef, errors = exact.coef[: len(fit.params)].astype(float), exact.bse[: len(fit.params)]
    assert (abs(fit.params - coef) <= 1e-9 * np.maximum(abs(coef), errors)).all()
    assert_allclose(fit.bse, errors, rtol=1e-9)


@pytest.mark.parametrize("graph", ["random", "ring", "chain"])
def test_large_graphs_are_solved_and_keep_no_regressor_that_they_explain(graph):
    rng, rows = np.random.default_rng(0), np.arange(18_000)
    worker = rows // 6
    firm = {
        "random": rng.integers(1200, size=len(rows)),
        "ring": rows % 1201,
        "chain": (worker + rows % 2 * 2) // 2,
    }[graph]
    effects = rng.normal(size=(2, 3000))
    data = pd.DataFrame({"worker": worker, "firm": firm, "x": rng.normal(size=len(rows))})
    data["both"] = 1e6 * (effects[0, worker] + effects[1, firm])
    data["y"] = 3 * data.x + effects[1, worker] - effects[0, firm]
    with pytest.warns(lf.RankDeficiencyWarning, match="both"):
        fit = lf.ols("y ~ both + x | firm + worker", data).fit()
    assert_allclose(fit.params, [np.nan, 3], rtol=1e-14)
    assert_allclose(fit.fittedvalues, data.y[fit.resid.index], atol=1e-13)


@pytest.mark.parametrize("seed", range(3))
def test_a_light_link_between_two_sets_is_fitted_exactly(seed):
    rng, worker = np.random.default_rng(seed), np.arange(12_000) // 5
    firm = rng.integers(150, size=len(worker)) + 150 * (worker % 2)
    data = pd.DataFrame({"worker": worker, "firm": firm, "x": rng.normal(size=len(firm)), "w": 1.0})
    data["y"] = data.x + firm / 50 + rng.normal(size=len(firm))
    data.loc[0, ["firm", "w"]] = 151, 1e-7
    assert abs(lf.wls("y ~ x | worker + firm", data, weights="w").fit().resid[0]) < 1e-12


def test_a_chain_of_singletons_is_dropped_link_by_link():
    core = jobs(0, keep=1.0)
    links = np.arange(1, 400)
    chain = pd.DataFrame({"worker": 1000 + links // 2, "firm": 1000 + (links - 1) // 2, "x": links})
    chain.loc[0, "worker"] = 0
    data = pd.concat([core, chain.assign(y=1.0)], ignore_index=True)
    fit = lf.ols("y ~ x | worker + firm", data).fit()
    assert fit.dropped.to_dict() == dict.fromkeys(range(len(core), len(data)), "singleton")
    assert_allclose(fit.tidy(), lf.ols("y ~ x | worker + firm", core).fit().tidy(), rtol=1e-9)


def test_grunfelds_firms_get_the_clustered_errors_of_pyfixest():
    firms = sm.datasets.grunfeld.load_pandas().data
    fit = lf.ols("invest ~ value + capital | firm + year", firms).fit(cluster="firm")
    assert_allclose(fit.tvalues, [10.167867, 7.339355], rtol=1e-7)
    assert fit.rsquared_within == pytest.approx(0.725266994188691)
