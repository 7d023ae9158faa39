"""Newey-West along a time column, and on an index of dates."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import linform as lf
from linform.inference.covariance import totals
from support.partitions import as_parquet, cut
from support.survey import both, survey

PANEL = survey()
SERIES = PANEL.set_axis(pd.date_range("2020-01-01", periods=150, name="day"))
SHUFFLED = SERIES.sample(frac=1, random_state=0)


def newey_west(data, formula="y ~ x + z", **options):
    return lf.ols(formula, data).fit(cov_type="HAC", cov_kwds={"maxlags": 3, **options})


def driscoll_kraay(frame, time, formula="y ~ x + z"):
    options = {"time": np.unique(time, return_inverse=True)[1], "maxlags": 3}
    model = smf.wls(formula, frame, weights=frame.w)
    return model.fit(
        cov_type="hac-groupsum", cov_kwds=options | {"use_correction": False}, use_t=True
    )


def test_time_puts_the_rows_in_order(monkeypatch):
    monkeypatch.setattr(totals, "_BATCH_CELLS", 10)
    expected = both("y ~ x + z", SERIES, cov_type="HAC", cov_kwds={"maxlags": 3})[1].conf_int()
    days = SHUFFLED.index
    names = pd.Categorical(days.strftime("%d %b"), SERIES.index.strftime("%d %b"), ordered=True)
    for time in days, days.to_period("D"), days.date, days.day_of_year**2, names:
        assert_allclose(newey_west(SHUFFLED, time=time).conf_int(), expected, rtol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + C(firm)"])
def test_a_panel_gives_driscoll_and_kraay_from_any_source(formula, tmp_path):
    frame = PANEL.assign(w=PANEL.w.mask(PANEL.year == 2004, 0), x=PANEL.x.mask(PANEL.z > 5))
    used = frame.dropna().query("w > 0")
    expected = driscoll_kraay(used, used.year, formula)
    for data in frame, as_parquet(cut(frame, [2, 2, 70]), tmp_path), dd.from_pandas(frame, 3):
        model = lf.wls(formula, data, weights="w", missing="drop")
        fit = model.fit(cov_type="HAC", cov_kwds={"maxlags": 3, "time": "year"})
        assert_allclose(fit.bse, expected.bse, rtol=1e-9)
        assert fit.t_test("x").df_denom == 10
    assert "11 times" in " ".join(fit.summary().as_text().split())


@pytest.mark.parametrize("corrected", [False, True])
def test_absorbed_effects_equal_their_dummies(corrected):
    options = {"maxlags": 3, "time": "year", "use_correction": corrected}
    fit = lf.wls("y ~ x + z | firm + b", PANEL, weights="w").fit(cov_type="HAC", cov_kwds=options)
    expected = driscoll_kraay(PANEL, PANEL.year, "y ~ x + z + C(firm) + b")
    factor = (150 / expected.df_resid) ** 0.5 if corrected else 1
    assert_allclose(fit.bse, factor * expected.bse[["x", "z"]], rtol=1e-9)


def test_the_periods_own_dummies_get_no_stars():
    formula = "y ~ x + C(year)"
    with pytest.warns(lf.LinformWarning, match=r"within one period.*`\| year`"):
        errors = newey_west(PANEL, formula, time="year").bse.dropna()
    assert list(errors.index) == ["x"]
    assert_allclose(errors, driscoll_kraay(PANEL.assign(w=1), PANEL.year, formula).bse["x"])
    assert_allclose(errors, newey_west(PANEL, "y ~ x | year", time="year").bse)


def test_each_group_has_its_own_times():
    options = {"maxlags": 3, "time": PANEL.year}
    fits = lf.wls("y ~ x + z", PANEL, weights="w").fit_by("a", cov_type="HAC", cov_kwds=options)
    south = PANEL[PANEL.a == "south"]
    assert_allclose(fits["south"].bse, driscoll_kraay(south, south.year).bse, rtol=1e-9)


@pytest.mark.parametrize(
    "data",
    [
        SHUFFLED,
        SHUFFLED.to_period("D").rename_axis(None),
        SHUFFLED.set_axis(SHUFFLED.index.date),
        SERIES.set_axis(SERIES.index[np.arange(150) // 3]),
        SHUFFLED.set_index("firm", append=True),
    ],
    ids=["shuffled", "periods", "date objects", "repeated", "two levels"],
)
def test_an_index_out_of_order_is_refused_and_the_remedy_works(data):
    with pytest.raises(lf.DataError, match="out of order") as caught:
        newey_west(data)
    (options,) = re.findall(r"cov_kwds=(\{.*\})", str(caught.value))
    fit = lf.ols("y ~ x + z", data.reset_index()).fit(cov_type="HAC", cov_kwds=eval(options))
    expected = driscoll_kraay(data.assign(w=1), data.index.get_level_values(0))
    assert_allclose(fit.bse, expected.bse, rtol=1e-9)


def test_the_order_is_followed_across_partitions():
    pieces = [SERIES[:50], SERIES[100:], SERIES[50:100]]
    with pytest.raises(lf.DataError, match="out of order"):
        newey_west(dd.from_map(lambda number: pieces[number], range(3)))
    assert_allclose(newey_west(dd.from_pandas(SERIES, 3)).bse, newey_west(SERIES).bse)


def test_an_order_that_does_no_harm_is_accepted():
    expected = both("y ~ x + z", SERIES, cov_type="HAC", cov_kwds={"maxlags": 3})[1].bse
    assert_allclose(newey_west(SERIES[::-1]).bse, expected)
    white = both("y ~ x + z", SERIES, cov_type="HC0")[1].bse
    assert_allclose(newey_west(SHUFFLED, maxlags=0).bse, white)
    twice = lf.ols("y ~ x + z", pd.concat([SERIES.assign(copy=1), SERIES.assign(copy=2)]))
    assert_allclose(twice.fit_by("copy", cov_type="HAC", cov_kwds={"maxlags": 3})[2].bse, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "a"}, "no order of their own"),
        ({"time": PANEL.a.astype("category")}, "no order of their own"),
        ({"time": PANEL.year.mask(PANEL.z > 5)}, "time is missing in year"),
        ({"time": np.ones(150)}, "same time"),
        ({"time": "year", "maxlags": 13}, "only 12 distinct times"),
        ({"time": "yaer"}, "yaer"),
        ({"time": ["year", "firm"]}, "2 values"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(lf.LinformError, match=message):
        newey_west(PANEL, **options)


@pytest.mark.parametrize("corrected", [False, True])
@pytest.mark.parametrize("per_time", [1, 10])
def test_to_statsmodels_keeps_the_time(per_time, corrected):
    data = SHUFFLED.assign(t=np.random.default_rng(0).permutation(150) // per_time * 7 + 1990)
    options = {"maxlags": 2, "time": "t", "use_correction": corrected}
    fit = lf.ols("y ~ x + z", data).fit(cov_type="HAC", cov_kwds=options)
    results = fit.to_statsmodels()
    assert_allclose(results.cov_params(), fit.cov_params())
    assert_allclose(results.pvalues, fit.pvalues)
