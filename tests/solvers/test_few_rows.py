"""Far more columns than rows: pinv, ridge and the lasso work in the rows' space."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

import linform as lf
from support.solving import exact_ridge, frame, matrices, numbers, quietly


@pytest.fixture
def few_columns_are_many(monkeypatch):
    monkeypatch.setattr("linform.design.rows._MANY_COLUMNS", 5)


@pytest.fixture(scope="module")
def wide():
    data, x, y = numbers(0, 20, 1500)
    return lf.ols("y ~ .", data), np.column_stack([np.ones(20), x]), y


@pytest.mark.parametrize("method", ["pinv", "ridge", "lasso"])
def test_no_square_matrix_is_formed(method, wide):
    model, x, y = wide
    tracemalloc.start()
    try:
        fit = quietly(model, method)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 1500**2
    assert model.cost(fit.params) == pytest.approx(np.mean((y - x @ fit.params) ** 2) / 2)


def test_pinv_is_the_pseudo_inverse_and_predicts_only_what_the_rows_determine():
    data, x, y = numbers(0, 20, 1100)
    with pytest.warns(lf.RankDeficiencyWarning, match="1,101 columns and only 20 rows"):
        fit = lf.ols("y ~ .", data).fit("pinv")
    expected = np.linalg.pinv(np.column_stack([np.ones(20), x])) @ y
    assert_allclose(fit.params, expected, rtol=1e-9, atol=1e-12 * np.abs(expected).max())
    assert fit.df_resid == 0
    data.loc[20], data.loc[21] = data.mean(), data.mean() + np.eye(1101)[7]
    with pytest.warns(lf.LinformWarning):
        assert_allclose(fit.predict(data), [*y, y.mean(), np.nan])


@pytest.mark.usefixtures("few_columns_are_many")
def test_pinv_keeps_its_digits_with_mixed_units_and_repeated_rows():
    data, x, y = numbers(1, 5, 11)
    x = x * 2.0 ** np.arange(-30, 36, 6)
    x[4] = x[0]
    data.iloc[:, :-1] = x
    expected = exact_ridge(x, y, [Fraction(1, 10**80)] * 11)
    assert_allclose(quietly(lf.ols("y ~ 0 + .", data), "pinv").params, expected, rtol=1e-9)


@pytest.mark.parametrize("method", ["ridge", lf.Ridge(3), "lasso", lf.Lasso(0.5, 0.3)], ids=str)
@pytest.mark.parametrize("intercept", [1, 0])
def test_the_rows_space_gives_what_the_factor_does(method, intercept, tmp_path, monkeypatch):
    data = frame(2, 24, levels=12).assign(year=2000 + np.arange(24) % 7, flat=0.1)
    data.loc[3, "w"] = 0
    data[:10].to_parquet(tmp_path / "0.parquet")
    data[10:].to_parquet(tmp_path / "1.parquet")
    formula = f"y ~ {intercept} + g * (x + z + year) + h + flat + I(year**2)"
    assert matrices(formula, data)[0].shape[1] > 48
    expected = lf.wls(formula, data, weights="w").fit(method)
    monkeypatch.setattr("linform.design.rows._MANY_COLUMNS", 5)
    lf.wls(formula, tmp_path, weights="w").fit(method).save(tmp_path / "fit.json")
    fit = lf.load(tmp_path / "fit.json")
    # Among copies of a column the lasso's slopes are not unique, but its fitted values are.
    assert_allclose(fit.predict(data).drop(3), expected.fittedvalues.drop(3), rtol=1e-6)
    assert fit.solution.alpha == pytest.approx(expected.solution.alpha)
    assert "Effective df" in fit.summary().as_text()
    assert_allclose(
        fit.glance()[["df_model", "rsquared"]], [[expected.df_model, expected.rsquared]]
    )
    assert np.isnan([fit.bse, fit.pvalues, fit.conf_int()[0]]).all()
    assert "Adj. R-squared" in lf.table([fit], stats=["rsquared_adj"]).as_text()
    with pytest.raises(lf.LinformError, match=r'only 23 rows\. Use method="qr"'):
        _ = fit.aliased


@pytest.mark.usefixtures("few_columns_are_many")
@pytest.mark.parametrize("formula", ["y ~ g * (x + z + I(x**2)) + h", "y ~ 0 + g:(x + z) + h:g"])
def test_means_need_no_factor(formula):
    data = frame(2, 24, levels=14)
    fit = lf.wls(formula, data, weights="w").fit(lf.Ridge(3))
    assert len(fit.params) > 48
    means = fit.means("h", at={"x": 0.5})
    rows = [data.assign(x=0.5, h=level) for _, level in means.index]
    assert_allclose(means.estimate, [np.average(fit.predict(each), 0, data.w) for each in rows])
    assert means.std_error.isna().all()


@pytest.mark.usefixtures("few_columns_are_many")
@pytest.mark.parametrize("method", ["pinv", "ridge"])
def test_the_rank_and_the_dependencies_are_found_on_request(method):
    data, x, _ = numbers(1, 5, 11)
    x[4] = x[0]
    data.iloc[:, :-1] = x
    fit = quietly(lf.ols("y ~ 0 + .", data), method)
    assert (fit.rank, len(fit.aliased), fit.condition_number) == (4, 7, np.inf)
    assert "Rank 4" in " ".join(lf.table([fit], stats="rank").as_text().split())
    for name, multiples in fit.aliased.items():
        assert_allclose(data[list(multiples)] @ list(multiples.values()), data[name])


def test_absorbed_effects_are_refused_past_their_limit_and_the_remedy_works():
    data, x, y = numbers(0, 20, 2001)
    terms = " + ".join(data.columns[:-1])
    data["firm"] = np.arange(20) % 2
    with pytest.raises(lf.LinformError, match=r"2,00\d columns for 20 rows.*as terms, with C"):
        lf.ols(f"y ~ {terms} | firm", data).fit("ridge")
    fit = lf.ols(f"y ~ {terms} + C(firm)", data).fit(lf.Ridge(3))
    z = np.column_stack([x, data["firm"]])
    z = (z - z.mean(axis=0)) / z.std(axis=0, ddof=1)
    dual = np.linalg.solve(z @ z.T + 3 * np.eye(20), y - y.mean())
    assert_allclose(fit.fittedvalues, y - 3 * dual)
