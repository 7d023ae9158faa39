"""Keys, failures, and the fits that the mapping holds."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import linform as lf
from support.panels import assert_matches_statsmodels, panel


def test_it_is_a_mapping_in_sorted_order():
    fits = lf.ols("y ~ x", panel()).fit_by("g")
    assert list(fits) == list(range(12))
    assert fits[3] is fits[np.int64(3)] is fits[(3,)]
    assert 12 not in fits
    assert fits.get("other") is None
    assert repr(fits) == "<linform GroupFits: y ~ x, in 12 groups by g>"


def test_several_keys():
    data = panel(4, 60)
    fits = lf.ols("y ~ x", data).fit_by(["f", "g"])
    assert_matches_statsmodels(fits, "y ~ x", data, by=["f", "g"])
    assert list(fits.tidy())[:3] == ["f", "g", "estimate"]
    assert fits["level 01", 2].nobs == 20
    assert_frame_equal(lf.ols("y ~ x", data).fit_by(data[["f", "g"]]).tidy(), fits.tidy())


@pytest.mark.parametrize(
    "labels",
    [
        pd.Series(["b", "a", "c"]),
        pd.Series([2.5, -1.0, 0.0]),
        pd.Series([2**62 + 1, 2**62, 3], dtype="Int64"),
        pd.Series(pd.Categorical(["low", "high", "mid"], ["low", "unused", "mid", "high"])),
        pd.Series(pd.date_range("2024-01-01", periods=3, tz="UTC")[::-1]),
        pd.Series(pd.period_range("2024-01", periods=3, freq="M")),
        pd.Series(pd.date_range("2024-01-01", periods=3).date),
        pd.Series(pd.cut([9, 1, 5], 3)),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_keys_are_as_groupby_gives_them(labels):
    data = panel(3)
    data["key"] = labels.array.take(data["g"].to_numpy())
    fits = lf.ols("y ~ x", data).fit_by("key")
    expected = data.groupby("key", observed=True)["g"].first()
    assert list(fits) == fits.glance()["key"].tolist() == expected.index.tolist()
    for key, group in expected.items():
        assert fits[key].resid.index.equals(data.index[data["g"] == group])


def test_keys_of_mixed_types():
    data = panel(3)
    data["key"] = np.array([1, "a", pd.Timestamp("2024")], object)[data["g"]]
    assert set(lf.ols("y ~ x", data).fit_by("key")) == {1, "a", pd.Timestamp("2024")}


def test_keys_given_as_values_are_aligned():
    data = panel()
    model = lf.ols("y ~ x", data, subset=data["firm"] > 0)
    expected = model.fit_by("g").tidy()
    assert_frame_equal(model.fit_by(data["g"].sort_index()).tidy(), expected)
    assert_frame_equal(
        model.fit_by(data["g"].to_numpy()).tidy(), expected.rename(columns={"g": "group"})
    )
    assert_matches_statsmodels(model.fit_by(data["firm"]), "y ~ x", data.query("firm > 0"), "firm")


def test_a_key_named_like_a_statistic_is_kept_apart():
    fits = lf.ols("y ~ x", panel().rename(columns={"g": "scale"})).fit_by("scale")
    assert fits.glance()["scale_"].tolist() == list(range(12))


@pytest.mark.parametrize("by", ["g", ["g", "f"]])
def test_missing_keys_follow_the_models_rule(by):
    data = panel(9).astype({"g": float})
    data.loc[[5, 17], "g"] = np.nan
    with pytest.warns(lf.MissingDataWarning, match=r"missing in 2 rows \(index (5, 17|17, 5)\)"):
        lf.ols("y ~ x", data).fit_by(by)
    fits = lf.ols("y ~ x", data, missing="drop").fit_by(by)
    assert_matches_statsmodels(fits, "y ~ x", data.dropna(), by=by)
    with pytest.raises(lf.DataError, match="missing in 2 rows"):
        lf.ols("y ~ x", data, missing="raise").fit_by(by)
    with pytest.raises(lf.DataError, match="No group is left"):
        lf.ols("y ~ x", data.assign(g=np.nan)).fit_by(by)


def test_empty_and_tiny_groups_do_not_stop_the_rest():
    data = panel()
    data.loc[data["g"] == 1, "x"] = np.nan
    data.loc[data["g"] == 2, "w"] = 0
    data = data.drop(data.index[data["g"] == 3][2:])
    with pytest.warns(lf.LinformWarning) as caught:
        fits = lf.wls("y ~ x + z", data, weights="w", missing="drop").fit_by("g")
    tiny, failed = (str(warning.message) for warning in caught)
    assert "only 2 rows" in tiny
    assert "2 of 12 groups (1, 2)" in failed
    assert "(x: 40)" in fits.failures[1]
    assert "weight is zero" in fits.failures[2]
    assert list(fits) == fits.glance()["g"].tolist() == [0, *range(3, 12)]
    table = fits.tidy()
    assert table[table["std_error"].isna()]["g"].tolist() == [3, 3, 3]
    with pytest.raises(KeyError, match="No rows are left"):
        fits[1]


def test_a_solvers_refusal_is_a_failure_of_that_group():
    data = panel(3)
    data["z"] = data["z"].where(data["g"] != 1, 2 * data["x"])
    with pytest.warns(lf.LinformWarning, match="could not be fitted"):
        fits = lf.ols("y ~ x + z", data).fit_by("g", "normal")
    assert list(fits) == [0, 2]
    assert "pinv" in fits.failures[1]


def test_a_column_whose_squares_underflow_is_not_taken_for_zeros():
    data = panel()
    data.loc[data["g"] == 0, "x"] *= 1e-170
    with pytest.warns(lf.LinformWarning, match="Change its units"):
        assert list(lf.ols("y ~ x", data).fit_by("g").failures) == [0]


def test_tables_are_empty_when_every_group_fails():
    with pytest.warns(lf.LinformWarning, match="single cluster"):
        fits = lf.ols("y ~ x", panel(2)).fit_by("g", cov_type="cluster", cov_kwds={"groups": "g"})
    assert len(fits) == len(fits.tidy()) == len(fits.glance()) == 0


def test_a_groups_fit_does_all_that_a_separate_one_does(tmp_path):
    data = panel()
    data.loc[data["firm"] == 6, "x"] = np.nan
    rows = data[data["g"] == 4]
    with pytest.warns(lf.MissingDataWarning) as caught:
        fit = lf.ols("y ~ x + f", data).fit_by("g")[4]
    assert len(caught) == 1
    with pytest.warns(lf.MissingDataWarning):
        separate = lf.ols("y ~ x + f", rows).fit()
    assert fit.summary().as_text() == separate.summary().as_text()
    assert_series_equal(fit.dropped, separate.dropped)
    assert_series_equal(fit.predict(data), separate.predict(data))
    assert_frame_equal(fit.augment(), separate.augment())
    assert_frame_equal(lf.anova_lm(fit, typ=3), lf.anova_lm(separate, typ=3))
    assert_frame_equal(fit.slopes("x"), separate.slopes("x"))
    assert_allclose(fit.model.exog, separate.model.exog)
    assert fit.compare_statsmodels().agrees
    expected = separate.get_robustcov_results("cluster", groups="firm").bse
    for groups in ("firm", data["firm"], rows["firm"].to_numpy()):
        assert_series_equal(fit.get_robustcov_results("cluster", groups=groups).bse, expected)
    fit.save(tmp_path / "fit.json")
    assert_frame_equal(lf.load(tmp_path / "fit.json").tidy(), separate.tidy())


def test_pickling_keeps_values_that_depend_on_other_rows():
    fits = lf.ols("y ~ x.shift(1)", panel(), missing="drop").fit_by("g")
    restored = pickle.loads(pickle.dumps(fits))
    assert_frame_equal(restored.tidy(), fits.tidy())
    assert_series_equal(restored[2].resid, fits[2].resid)
    assert_series_equal(pickle.loads(pickle.dumps(fits[2])).resid, fits[2].resid)


def test_later_edits_reach_nothing():
    data = panel()
    fits = lf.ols("y ~ x", data).fit_by("g")
    original, table, statistics = data.copy(), fits.tidy(), fits.glance()
    data.loc[:, ["g", "x"]] = 0
    table.iloc[:, :] = 0
    statistics.iloc[:, :] = 0
    assert_matches_statsmodels(fits, "y ~ x", original)
    assert_allclose(fits[7].params, fits.tidy().query("g == 7")["estimate"])


@pytest.mark.parametrize("n_groups", [2, 12])
def test_an_infinite_value_is_refused(n_groups):
    data = panel(n_groups)
    data.loc[3, "x"] = np.inf
    with pytest.raises(lf.DataError, match=r"x is infinite or undefined in 1 row \(index 3\)"):
        lf.ols("y ~ x", data).fit_by("g")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "gg"}, "lacks"),
        ({"by": []}, "by must name"),
        ({"by": ["g", "g"]}, "different"),
        ({"by": None}, "by must"),
        ({"by": [1, 2]}, "2 values"),
        ({"by": "g", "method": "svd"}, "method must be"),
        ({"by": "g", "cov_type": "HC9"}, "cov_type must be"),
        ({"by": "g", "cov_type": "cluster", "cov_kwds": {"groups": "no"}}, "lacks"),
        ({"by": "g", "use_t": "no"}, "use_t must be"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(lf.LinformError, match=message):
        lf.ols("y ~ x", panel()).fit_by(**arguments)


def test_a_matrix_is_no_key():
    with pytest.raises(lf.DataError, match="matrix"):
        lf.ols("y ~ 1", {"y": np.arange(3), "m": np.eye(3)}).fit_by("m")


def test_bad_alpha():
    with pytest.raises(lf.LinformError, match="alpha"):
        lf.ols("y ~ x", panel()).fit_by("g").tidy(alpha=5)


def test_a_list_holds_labels_or_names_and_so_does_an_index():
    data = panel(4, 60)
    model = lf.ols("y ~ x", data)
    assert_matches_statsmodels(model.fit_by(pd.Index(["f", "g"])), "y ~ x", data, by=["f", "g"])
    by_list = model.fit_by(data["f"].tolist()).tidy().rename(columns={"group": "f"})
    assert_frame_equal(by_list, model.fit_by("f").tidy())
