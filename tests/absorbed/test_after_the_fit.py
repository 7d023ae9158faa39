"""What is asked of a fit with absorbed effects, against the regression with dummies."""

import pickle
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import linform as lf
from linform.data import parquet
from linform.design import features
from linform.linalg import dummy_regression
from support.absorbed import dummies, jobs, without_singletons

pytestmark = pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")

FACTORS = ["worker", "firm", "year"]
FORMULA = "y ~ x + z | worker + firm + year"


@pytest.fixture
def data():
    return without_singletons(jobs(1, workers=60, moves=0.7), FACTORS)


@pytest.fixture
def many_levels(monkeypatch):
    monkeypatch.setattr(dummy_regression, "DENSE_LEVELS", 3)


def with_dummies(data, terms="x + z"):
    return smf.ols(f"y ~ {terms} + C(worker) + C(firm) + C(year)", data)


@pytest.mark.parametrize("terms", ["x + z", "g * x + I(x**2)", "1", "educ + x + educ:x"])
@pytest.mark.filterwarnings("ignore::linform.RankDeficiencyWarning")
def test_the_effects_and_the_slopes_add_up_to_the_fitted_values(terms, data):
    data = data.assign(x=data.x + 50, y=data.y + 1000, firm="firm " + data.firm.astype(str))
    fit = lf.ols(f"y ~ {terms} | year + worker + firm", data).fit()
    effects = fit.fixed_effects
    total = sum(data[name].map(effects[name]) for name in FACTORS)
    assert_allclose(total + fit.model.exog @ fit.params.fillna(0), fit.fittedvalues, rtol=1e-11)
    assert_allclose(fit.fittedvalues, with_dummies(data, terms).fit().fittedvalues, rtol=1e-9)
    assert [data[name].map(effects[name]).mean() for name in ("firm", "year")] == pytest.approx(
        [0, 0], abs=1e-8
    )
    assert list(effects) == ["year", "worker", "firm"]
    assert effects["firm"].index.is_monotonic_increasing


@pytest.mark.parametrize("spelling", ["sector:year", "sector^year", "I(sector * 10000 + year)"])
def test_a_crossing_is_one_factor(spelling):
    data = without_singletons(jobs(2), ["sector:year"])
    expected = sm.OLS(data.y, np.column_stack([data.x, dummies(data, ["sector:year"])])).fit()
    fit = lf.ols(f"y ~ x | {spelling}", data).fit()
    assert_allclose(
        [fit.params["x"], fit.bse["x"]], [expected.params.iloc[0], expected.bse.iloc[0]]
    )


def test_the_dot_leaves_out_what_is_absorbed(data):
    assert lf.ols("y ~ . | worker", data[["y", "worker", "x"]]).exog_names == ["x"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + firm | firm", "both sides.*instruments"),
        ("y ~ x |", "stands between"),
        ("y | firm ~ x", "stands between"),
        ("y ~ x | firm | year", "Join the absorbed"),
        ("y ~ x | 1", "name the factors"),
        ("y ~ x | frim", "no column 'frim'"),
        ("y ~ x + (1 | firm)", r"random|mixed"),
        ("y ~ x | firm[z]", r"C\(firm\):z before"),
        ("y ~ x | z", "alone in a level of z"),
    ],
)
def test_refusals(formula, message, data):
    with pytest.raises(lf.LinformError, match=message):
        lf.ols(formula, data).fit()


@pytest.mark.parametrize("exact", [True, False])
def test_a_row_across_unconnected_sets_has_no_prediction(exact, request):
    if not exact:
        request.getfixturevalue("many_levels")
    data = without_singletons(jobs(4, workers=80, islands=2, moves=0.8), FACTORS)
    fit = lf.ols(FORMULA, data).fit()
    here, there = (data[data.worker % 2 == island] for island in (0, 1))
    new = here.head(4).assign(firm=[*here.firm.tail(2), *there.firm.head(2)])
    with pytest.warns(lf.RankDeficiencyWarning, match="2 rows"):
        predicted = fit.predict(new)
    # statsmodels' cut-off is so low that it can take the rounding of a zero for a singular value.
    dummies = patsy.dmatrix("x + z + C(worker) + C(firm) + C(year)", data)
    coef = np.linalg.lstsq(dummies, data.y, rcond=1e-10)[0]
    expected = patsy.dmatrix(dummies.design_info, new) @ coef
    assert_allclose(predicted, [*expected[:2], np.nan, np.nan])


def test_an_unseen_level(data):
    fit, expected = lf.ols(FORMULA, data).fit(), with_dummies(data).fit()
    new = data.head(2).assign(worker=[data.worker.iloc[0], 999])
    with pytest.raises(lf.DataError, match="worker has the level 999"):
        fit.predict(new)
    assert fit.predict(new, unseen="nan").isna().tolist() == [False, True]
    everyone = data.assign(**new.iloc[1].drop("worker"))
    assert fit.predict(new, unseen="mean").iloc[1] == pytest.approx(
        expected.predict(everyone).mean()
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_leverage_counts_the_dummies(weighted, data):
    data.loc[data.index[0], "x"] = 1e5
    weights = data.w if weighted else np.ones(len(data))
    x = (
        np.column_stack([data.x, data.z, dummies(data, FACTORS)])
        * np.sqrt(np.array(weights))[:, None]
    )
    expected = sm.OLS(data.y * np.sqrt(weights), x).fit()
    fit = lf.wls(FORMULA, data, weights=weights).fit()
    assert_allclose(fit.get_robustcov_results("HC2").bse, expected.HC2_se[:2], rtol=1e-5)
    found, wanted = fit.get_influence(), expected.get_influence()
    assert_allclose(found.hat_matrix_diag, wanted.hat_matrix_diag, rtol=1e-9)
    assert_allclose(found.cooks_distance[0][1:], wanted.cooks_distance[0][1:], rtol=1e-7)
    without = sm.OLS(expected.model.endog[1:], x[1:]).fit()
    assert_allclose(found.dfbeta[0], expected.params[:2] - without.params[:2], rtol=1e-7)


def test_the_only_link_between_two_sets_has_leverage_one_and_no_say():
    data = without_singletons(jobs(4, workers=80, islands=2, moves=0.8), FACTORS)
    link = data[data.worker % 2 == 0].head(1).assign(firm=data.firm.max()).set_axis([-1])
    linked = lf.ols(FORMULA, pd.concat([data, link])).fit(cov_type="HC3")
    assert linked.get_influence().hat_matrix_diag[-1] == 1
    assert_allclose(linked.bse, lf.ols(FORMULA, data).fit(cov_type="HC3").bse)


@pytest.mark.usefixtures("many_levels")
def test_past_the_limit_what_needs_leverages_is_refused(data):
    fit = lf.ols(FORMULA, data).fit(cov_type="HC1")
    assert fit.df_resid == with_dummies(data).fit().df_resid
    for call in (lambda: fit.get_robustcov_results("HC3"), lambda: fit.get_influence().dfbeta):
        with pytest.raises(lf.LinformError, match=r"at most 1,000.*HC1"):
            call()
    assert_allclose(fit.augment()["resid"], with_dummies(data).fit().resid, atol=1e-9)
    verdicts = fit.check()["verdict"]
    assert verdicts["influential rows"] == verdicts["autocorrelation"] == "not checked"


@pytest.mark.parametrize("weighted", [False, True])
def test_the_checks(weighted, data, monkeypatch):
    monkeypatch.setattr(features, "MOST_ROWS", 50)
    weights = data.w if weighted else np.ones(len(data))
    fit = lf.wls(FORMULA, data, weights=weights).fit()
    checks, index = fit.check(), fit.model.exog @ fit.params
    x = np.column_stack([index**2, index**3, data.x, data.z, dummies(data, FACTORS)])
    reset = sm.WLS(data.y, x, weights).fit().f_test(np.eye(2, x.shape[1]))
    assert checks.loc["non-linearity", "statistic"] == pytest.approx(reset.fvalue)
    spelt_out = lf.wls("y ~ x + z + C(worker) + C(firm) + C(year)", data, weights=weights).fit()
    rows = ["non-normal residuals", "autocorrelation", "influential rows"]
    columns = ["statistic", "p_value"]
    assert_allclose(checks.loc[rows, columns], spelt_out.check().loc[rows, columns], rtol=1e-8)


@pytest.mark.parametrize("typ", [1, 2, 3])
def test_anova_of_the_terms_before_the_bar(typ, data):
    table = lf.anova_lm(lf.ols("y ~ g * x | worker + year", data).fit(), typ=typ)
    terms = "C(worker) + C(year) + C(g, Sum) * x"
    expected = sm.stats.anova_lm(smf.ols(f"y ~ {terms}", data).fit(), typ=typ)
    assert_allclose(table[["df", "sum_sq", "F"]], expected[["df", "sum_sq", "F"]].tail(4))


@pytest.mark.parametrize(
    ("smaller", "spelt"),
    [("x", "x"), ("x + z | worker", "x + z + C(worker)"), ("1 | firm + year + worker", None)],
)
def test_nested_fits(smaller, spelt, data):
    restricted = smf.ols(f"y ~ {spelt}", data) if spelt else with_dummies(data, "1")
    found = lf.ols(FORMULA, data).fit().compare_f_test(lf.ols(f"y ~ {smaller}", data).fit())
    assert_allclose(found, with_dummies(data).fit().compare_f_test(restricted.fit()))


def test_vif_is_that_of_what_the_effects_leave(data):
    within = sm.OLS(data[["x", "z"]], dummies(data, FACTORS)).fit().resid
    assert_allclose(
        lf.ols(FORMULA, data).fit().vif()["vif"], 1 / (1 - within.corr().iloc[0, 1] ** 2)
    )


@pytest.mark.parametrize("kind", ["parquet", "dask"])
def test_streams_give_the_same_fit_in_a_fixed_number_of_passes(kind, tmp_path, monkeypatch):
    data = jobs(5, workers=70, keep=0.6).reset_index(drop=True)
    data = data.assign(firm="firm " + data.firm.astype(str), w=data.w.mask(data.index % 9 == 0, 0))
    for number, start in enumerate(range(0, len(data), 25)):
        data[start : start + 25].to_parquet(tmp_path / f"{number}.parquet", index=True)
    stream = tmp_path if kind == "parquet" else dd.from_pandas(data, npartitions=5)
    passes, reduce = [], parquet.ParquetSource.reduce
    monkeypatch.setattr(parquet.ParquetSource, "reduce", lambda *a: passes.append(1) or reduce(*a))
    fit = lf.wls(FORMULA, stream, weights="w").fit()
    assert len(passes) == (3 if kind == "parquet" else 0)
    expected = lf.wls(FORMULA, data, weights="w").fit()
    assert_allclose(fit.glance(), expected.glance())
    clustered = (each.get_robustcov_results("cluster", groups="sector") for each in (fit, expected))
    assert_allclose(*(each.tidy() for each in clustered))
    dropped = fit.dropped.compute() if kind == "dask" else fit.dropped
    assert dropped.to_dict() == expected.dropped.to_dict() != {}
    pd.testing.assert_series_equal(
        fit.fixed_effects["firm"], expected.fixed_effects["firm"], check_index_type=False
    )


@pytest.mark.parametrize(
    "factors", ["worker", "worker + firm + day.dt.year", "sector:day + worker"]
)
@pytest.mark.parametrize("way", ["save", "pickle"])
def test_a_kept_fit_gives_the_same_answers(factors, way, tmp_path):
    data = jobs(6, workers=70, keep=0.6, islands=2)
    data["day"] = pd.to_datetime(data.year.astype(str), format="%Y")
    fit = lf.ols(f"y ~ x + g | {factors}", data).fit()
    fit.save(tmp_path / "fit.json")
    kept = lf.load(tmp_path / "fit.json") if way == "save" else pickle.loads(pickle.dumps(fit))
    assert kept.summary().as_text() == fit.summary().as_text()
    new = data.loc[fit.resid.index]
    assert_allclose(*(each.get_prediction(new).summary_frame() for each in (kept, fit)))
    for name, effects in fit.fixed_effects.items():
        assert kept.fixed_effects[name].to_dict() == pytest.approx(effects.to_dict(), abs=1e-13)


def test_effects_alone(data, tmp_path):
    fit, expected = (
        lf.ols("y ~ 1 | worker + firm + year", data).fit(),
        with_dummies(data, "1").fit(),
    )
    fit.save(tmp_path / "fit.json")
    for each in (fit, lf.load(tmp_path / "fit.json"), fit.model.fit(cluster="firm")):
        assert each.tidy().empty
        assert_allclose(
            each.glance()[["rsquared_adj", "aic"]], [[expected.rsquared_adj, expected.aic]]
        )
        assert "worker" in each.summary().as_text()


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("level", ["_first", "last"])
def test_a_level_that_only_singletons_have_gets_no_column(level, streamed, data):
    alone = data.head(2).assign(worker=[998, 999], g=[level, "b"]).set_axis([-1, -2])
    given = pd.concat([data, alone])
    given = dd.from_pandas(given, npartitions=3) if streamed else given
    model = lf.ols("y ~ g * x | worker + firm + year", given)
    fit, expected = model.fit(), with_dummies(data, "g * x").fit()
    assert model.exog_names == list(fit.params.index)
    assert model.exog.shape == (len(model.endog), 5) == (len(data), len(fit.params))
    assert_allclose(fit.bse, expected.bse[fit.params.index])
    dropped = fit.dropped.compute() if streamed else fit.dropped
    assert dropped.to_dict() == {-1: "singleton", -2: "singleton"}


def test_instruments_groups_and_folds_lose_the_levels_of_singletons_too(data):
    given = pd.concat([data, data.head(1).assign(worker=999, g="_first").set_axis([-1])])
    for formula in ("y ~ g | worker | x ~ z", "y ~ z | worker | x ~ g"):
        with warnings.catch_warnings(action="ignore", category=lf.LinformWarning):
            found, expected = (lf.iv(formula, each).fit() for each in (given, data))
            assert_allclose(found.first_stage["x"].tidy(), expected.first_stage["x"].tidy())
        assert_allclose(found.tidy(), expected.tidy())
    found = lf.ols("y ~ g + x | worker", given.assign(part=1)).fit_by("part").tidy()
    assert_allclose(found.dropna().std_error, lf.ols("y ~ g + x | worker", data).fit().bse)


def test_a_model_absorbs_once_and_an_absorbed_cluster_takes_one_pass(data, tmp_path, monkeypatch):
    data.to_parquet(tmp_path / "jobs.parquet")
    passes, reduce = [], parquet.ParquetSource.reduce
    monkeypatch.setattr(parquet.ParquetSource, "reduce", lambda *a: passes.append(1) or reduce(*a))
    model, counts = lf.ols(FORMULA, tmp_path / "jobs.parquet"), []
    for options in ({}, {"method": "normal"}, {"cluster": "firm"}, {"cluster": "sector"}):
        passes.clear()
        model.fit(**options)
        counts.append(len(passes))
    assert counts == [3, 0, 1, 2]


def test_too_many_dummies_are_told_to_absorb():
    rows = np.arange(24_000)
    data = pd.DataFrame({"id": rows // 2, "x": np.sin(rows), "y": 2 * np.sin(rows) + rows // 2})
    with pytest.raises(lf.LinformError, match=r"y ~ x \| id"):
        lf.ols("y ~ x + C(id)", data).fit()
    assert lf.ols("y ~ x | id", data).fit().params["x"] == pytest.approx(2)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_unit_of_the_weights_changes_nothing(unit, data):
    expected = smf.wls("y ~ x + z + C(worker) + C(firm) + C(year)", data, weights=data.w).fit()
    assert_allclose(lf.wls(FORMULA, data, weights=unit * data.w).fit().bse, expected.bse[-2:])
