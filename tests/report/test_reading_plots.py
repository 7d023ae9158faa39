"""The plots that answer a question: partial effects, event studies, bands and groups."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.collections import PathCollection
from matplotlib.dates import date2num
from numpy.testing import assert_allclose

import linform as lf
from support.absorbed import jobs


def dots(ax):
    return np.asarray(next(c for c in ax.collections if type(c) is PathCollection).get_offsets())


@pytest.mark.parametrize(
    ("ours", "others"),
    [("x + z + g", "z + g"), ("x + z | worker + year", "z + C(worker) + C(year)")],
)
def test_the_partial_plot_shows_both_residuals(ours, others):
    data = jobs(0, keep=1)
    ax = lf.wls(f"y ~ {ours}", data, weights="w").fit().plot.partial("x")
    x, y = (smf.wls(f"{name} ~ {others}", data, weights=data.w).fit().resid for name in "xy")
    assert_allclose(dots(ax).T, [x, y], atol=1e-10)
    slope = smf.wls(f"y ~ x + {others}", data, weights=data.w).fit().params["x"]
    assert_allclose(np.polyfit(*ax.lines[0].get_data(), 1), [slope, 0], atol=1e-10)


def test_many_rows_get_binned_means():
    data = jobs(0, workers=500, keep=1)
    ax = lf.ols("y ~ x + z", data).fit().plot.partial("x")
    net = pd.DataFrame({name: smf.ols(f"{name} ~ z", data).fit().resid for name in "xy"})
    assert_allclose(ax.lines[1].get_xydata(), net.groupby(pd.qcut(net.x, 20, labels=False)).mean())


@pytest.mark.parametrize("weighted", [False, True])
def test_the_prediction_band_is_statsmodels(houses, weighted):
    weights = houses.bedrooms if weighted else np.ones(47)
    model = (
        lf.wls("price ~ size", houses, weights=weights)
        if weighted
        else lf.ols("price ~ size", houses)
    )
    ax = model.fit().plot.fit(interval="prediction")
    grid = pd.DataFrame({"size": ax.lines[0].get_xdata()})
    other = smf.wls("price ~ size", houses, weights=weights).fit()
    expected = other.get_prediction(grid, weights=weights.mean()).conf_int(obs=True)
    band = pd.DataFrame(ax.collections[1].get_paths()[0].vertices).groupby(0)[1]
    assert_allclose(band.agg(["min", "max"]), expected)
    assert ("average weight" in " ".join(ax.get_title().split())) == weighted


@pytest.mark.parametrize(
    "right",
    [
        "C(t, Treatment(-1)):treated | worker + year",
        "C(t, Treatment(-1)):treated + C(worker) + C(year)",
    ],
)
@pytest.mark.filterwarnings("ignore::linform.RankDeficiencyWarning")
def test_an_event_study_has_its_reference_at_zero(right):
    data = jobs(0, keep=1).eval("t = year - 2003").eval("treated = worker % 2")
    ax = lf.ols(f"y ~ {right}", data).fit().plot.coefficients(terms="t")
    dummies = [f"I(treated * (t == {t}))" for t in (-2, 0, 1)]
    other = smf.ols(f"y ~ {' + '.join(dummies)} + C(worker) + C(year)", data).fit()
    assert_allclose(dots(ax).T, [[-2, 0, 1], other.params[dummies]])
    assert_allclose(
        np.array(ax.collections[0].get_segments())[..., 1], other.conf_int().loc[dummies]
    )
    assert ax.lines[-1].get_xydata().tolist() == [[-1, 0]]
    assert ax.get_xlabel() == "t"
    assert ax.get_title().endswith("relative to t = -1")


def test_an_event_study_along_dates():
    data = jobs(0, keep=1)
    data["day"] = pd.to_datetime(data.year.astype(str))
    plot = lf.ols("y ~ C(day) + g", data).fit().plot
    ax = plot.coefficients(terms="day")
    assert_allclose([*ax.lines[-1].get_xdata(), *dots(ax)[:, 0]], date2num(np.unique(data.day)))
    assert plot.coefficients(terms="g").get_xlabel() == "Effect on y"


def test_unlike_units_are_drawn_per_a_power_of_ten(houses):
    fit = lf.ols("price ~ size + bedrooms", houses).fit()
    ax = fit.plot.coefficients()
    assert [text.get_text() for text in ax.get_yticklabels()] == ["size (per 1,000)", "bedrooms"]
    assert_allclose(dots(ax)[:, 0], [139210.674018, -8738.01911233])
    assert_allclose(dots(fit.plot.coefficients(terms=["size", "bedrooms"]))[:, 0], fit.params[1:])


def test_a_group_is_drawn_only_where_it_has_rows():
    data = jobs(0, keep=1)
    data["x"] += 10 * (data.g == "b")
    ax = lf.ols("y ~ x * g", data).fit().plot.fit("x", "g")
    ends = [line.get_xdata()[[0, -1]] for line in ax.lines]
    assert_allclose(ends, data.groupby("g").x.agg(["min", "max"]))
    holed = data.query("not (g == 'a' and year == 2002)")
    ax = lf.ols("y ~ C(year) + g", holed).fit().plot.fit("year", "g")
    assert [line.get_xdata().round().tolist() for line in ax.lines[:2]] == [[0, 2, 3], [0, 1, 2, 3]]


def test_means_stand_clear_of_their_dots():
    ax = lf.ols("y ~ g", jobs(0)).fit().plot.fit()
    places = dots(ax)[:, 0]
    assert (places - places.round()).max() < ax.lines[0].get_xdata()[0] - 0.1


def test_a_notebook_lists_no_array_of_axes(houses, capsys):
    panels = lf.ols("price ~ size", houses).fit().plot.diagnostics()
    panels._ipython_display_()
    assert isinstance(panels, np.ndarray)
    assert not capsys.readouterr().out


def test_the_diagnostics_of_absorbed_effects_are_those_of_the_dummies():
    data = jobs(0, keep=1)
    data.loc[0, "y"] += 30
    ours, dummies = (
        lf.ols(f"y ~ x {effects}", data).fit().plot.diagnostics()
        for effects in ("| worker", "+ C(worker)")
    )
    for panel, expected in zip(ours.flat, dummies.flat, strict=True):
        assert_allclose(dots(panel), dots(expected), atol=1e-9)
        assert [text.get_text() for text in panel.texts] == [t.get_text() for t in expected.texts]


def test_a_curve_takes_the_average_absorbed_effect_unless_a_level_is_named():
    data = jobs(0, keep=1)
    model = lf.wls("y ~ x | worker + year", data, weights="w")
    other = smf.wls("y ~ x + C(worker) + C(year)", data, weights=data.w).fit()
    ax = model.fit().plot.fit()
    x, mean = ax.lines[0].get_data()
    rows = np.tile(np.average(other.model.exog, axis=0, weights=data.w), (len(x), 1))
    rows[:, -1] = x
    expected = other.get_prediction(rows, transform=False, weights=1.0)
    assert_allclose(mean, expected.predicted_mean)
    band = pd.DataFrame(ax.collections[1].get_paths()[0].vertices).groupby(0)[1]
    assert_allclose(band.agg(["min", "max"]), expected.conf_int())
    assert ax.get_title().endswith("at the average absorbed effect")

    clustered = model.fit(cluster="worker").plot
    ax = clustered.fit(at={"worker": 3, "year": 2002})
    assert_allclose(
        ax.lines[0].get_ydata(),
        other.predict(pd.DataFrame({"x": x, "worker": 3, "year": 2002})),
    )
    # A worker is a cluster, so only their average has a band.
    assert ax.get_title() == "Fitted mean\nat worker = 3, year = 2002"
    assert "confidence interval" in clustered.fit().get_title()
    assert [text.get_text() for text in clustered.fit("year").get_xticklabels()] == [
        "2001",
        "2002",
        "2003",
        "2004",
    ]
    with pytest.raises(lf.LinformError, match="no prediction intervals"):
        model.fit(cov_type="CR2", cluster="worker").plot.fit(interval="prediction")


def test_the_average_effect_is_determined_across_unconnected_sets():
    data = jobs(0, keep=1, islands=2)
    fit = lf.ols("y ~ x | worker + firm", data).fit()
    line = np.polyfit(*fit.plot.fit().lines[0].get_data(), 1)
    used = data.drop(fit.dropped.index)
    assert np.polyval(line, used.x.mean()) == pytest.approx(used.y.mean())
