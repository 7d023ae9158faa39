import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import linform as lf

FORMULA = "price ~ size + bedrooms"


@pytest.mark.parametrize("rows", [10, 9000])
def test_the_result_from_parquet_can_be_edited(rows, tmp_path, monkeypatch):
    monkeypatch.setattr("linform.data.parquet.PARTITION_CELLS", 1)
    x = np.arange(rows, dtype=float)
    data = pd.DataFrame({"x": x, "y": np.sin(x), "note": "a"})
    data.to_parquet(tmp_path / "data.parquet")
    fit = lf.wls("y ~ x", tmp_path / "data.parquet", weights=1 + x).fit()
    table = fit.augment()
    assert list(table) == ["x", "y", "note", "fitted", "resid", "leverage", "cooks_d"]
    table.loc[0, "x"] = -1
    pd.testing.assert_frame_equal(fit.augment()[["x", "y"]], data[["x", "y"]])


def test_the_fitted_data_gains_four_columns(houses):
    houses.loc[5, "size"] = np.nan
    data = houses.assign(street="Elm").set_axis(np.arange(47) // 2)
    table = lf.ols(FORMULA, data, subset=data.bedrooms < 5, missing="drop").fit().augment()
    reference = smf.ols(FORMULA, houses, subset=houses.bedrooms < 5).fit()
    influence = reference.get_influence().summary_frame()
    expected = houses[houses.bedrooms < 5].assign(
        street="Elm",
        fitted=reference.fittedvalues,
        resid=reference.resid,
        leverage=influence.hat_diag,
        cooks_d=influence.cooks_d,
    )
    pd.testing.assert_frame_equal(table, expected.set_axis(expected.index // 2))


def test_a_column_of_the_datas_is_never_overwritten(houses):
    fit = lf.ols(FORMULA, houses.assign(resid="own")).fit()
    assert fit.augment().resid.eq("own").all()
    np.testing.assert_array_equal(fit.augment().resid_, fit.resid)


def test_new_rows_gain_predictions_and_intervals(houses):
    new = pd.DataFrame({"size": [1650, np.nan], "bedrooms": 3, "street": "Elm"}, index=["b", "a"])
    reference = smf.ols(FORMULA, houses).fit().get_prediction(new[:1]).summary_frame()
    expected = new.join(reference.set_axis(["b"]).rename(columns={"mean": "fitted"}))
    table = lf.ols(FORMULA, houses).fit().augment(new)
    pd.testing.assert_frame_equal(table, expected.assign(extrapolation=False))


def test_no_fitted_row_is_an_extrapolation(houses):
    fit = lf.ols("price ~ poly(size, 3) + C(bedrooms)", houses).fit()
    assert not fit.augment(houses).extrapolation.any()


def test_just_outside_either_end_is_an_extrapolation(houses):
    low, high = houses["size"].min(), houses["size"].max()
    table = lf.ols("price ~ size", houses).fit().augment({"size": [low - 1, low, high, high + 1]})
    assert table.extrapolation.tolist() == [True, False, False, True]


def test_a_row_beyond_a_spline_is_an_extrapolation_though_it_has_no_prediction(houses):
    fit = lf.ols("price ~ bs(size, df=4)", houses).fit()
    table = fit.augment({"size": [2000, 9000, np.nan]}, unseen="nan")
    assert table.fitted.isna().tolist() == [False, True, True]
    assert table.extrapolation.tolist() == [False, True, False]


def test_ordinary_values_that_never_met_are_an_extrapolation():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 10, 50)
    data = {"x": x, "z": x + rng.normal(0, 0.2, 50), "y": rng.normal(size=50)}
    table = lf.ols("y ~ x + z", data).fit().augment({"x": [2, 2], "z": [2, 8]})
    assert table.extrapolation.tolist() == [False, True]


def test_rows_of_zero_weight_do_not_widen_the_range():
    data = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=6), "w": [0, 1, 9, 1, 1, 1]})
    fit = lf.wls("y ~ day", data.assign(y=[1, 3, 2, 5, 4, 6]), weights="w").fit()
    assert fit.augment(data).extrapolation.tolist() == [True] + [False] * 5


@pytest.mark.parametrize("method", ["ridge", "sgd"])
def test_a_fit_without_inference_has_its_own_residuals(houses, method):
    fit = lf.ols(FORMULA, houses).fit(method)
    np.testing.assert_allclose(fit.augment().resid, houses.price - fit.model.exog @ fit.params)


@pytest.mark.parametrize("size", [2000, 999_999], ids=["ordinary", "a wild row"])
def test_on_dask_it_is_lazy_and_the_same(houses, size):
    houses = houses.astype(float)
    houses.loc[[30, 40], "size"] = size, np.nan
    houses.index = np.arange(47) // 3
    parts = dd.from_pandas(houses, npartitions=4).clear_divisions()
    lazy, plain = (lf.ols(FORMULA, data, missing="drop").fit() for data in (parts, houses))
    pd.testing.assert_frame_equal(lazy.augment().compute(), plain.augment())
    pd.testing.assert_frame_equal(lazy.augment(parts).compute(), plain.augment(houses))


def test_no_rows_gain_their_columns_too(houses):
    twins = houses.assign(twin=houses["size"] + 1e-6 * houses.bedrooms)
    assert lf.ols("price ~ size + twin", twins).fit().augment(twins[:0]).shape == (0, 11)


def test_a_loaded_fit_gives_new_rows_all_but_the_flag(houses, tmp_path):
    lf.ols(FORMULA, houses).fit().save(tmp_path / "fit.json")
    loaded, new = lf.load(tmp_path / "fit.json"), houses.head()
    reference = smf.ols(FORMULA, houses).fit().get_prediction(new).summary_frame()
    with pytest.warns(lf.LinformWarning, match="no extrapolation column"):
        table = loaded.augment(new)
    pd.testing.assert_frame_equal(table, new.join(reference.rename(columns={"mean": "fitted"})))
    with pytest.raises(lf.LinformError, match="loaded fit"):
        loaded.augment()


def test_results_stay_with_their_rows_on_a_shuffled_dask_frame(houses):
    shuffled = dd.from_pandas(houses, npartitions=4).shuffle("bedrooms")
    fit, reference = lf.ols(FORMULA, shuffled).fit(), smf.ols(FORMULA, houses).fit()
    for table in (fit.augment().compute(), fit.augment(shuffled).compute()):
        np.testing.assert_allclose(table.fitted, reference.predict(table))
