import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot as plt
from matplotlib.collections import PathCollection, QuadMesh
from matplotlib.contour import ContourSet
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.nonparametric.smoothers_lowess import lowess

import linform as lf
from linform.inference import sampling
from linform.report.plots.scatter import local_linear
from support.partitions import as_dask, cut

QUADRATIC = "price ~ size + bedrooms + I(size**2)"


@pytest.fixture
def data():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(
        {"x": rng.uniform(1, 5, 90), "g": rng.choice(list("abc"), 90), "w": rng.uniform(1, 4, 90)},
        [f"row {number}" for number in range(90)],
    )
    return frame.assign(y=frame.x**2 + 3 * (frame.g == "b") + rng.normal(size=90))


def only(ax, kind):
    (found,) = (item for item in ax.collections if type(item) is kind)
    return found


def dots(ax):
    return np.asarray(only(ax, PathCollection).get_offsets())


def labels(ax):
    return {text.get_text() for text in ax.texts if not text.get_text().startswith("Cook")}


def test_the_curve_and_band_are_statsmodels_predictions(houses):
    ax = lf.ols(QUADRATIC, houses).fit().plot.fit(alpha=0.1)
    x, mean = ax.lines[0].get_data()
    grid = pd.DataFrame({"size": x, "bedrooms": 3})
    expected = smf.ols(QUADRATIC, houses).fit().get_prediction(grid).summary_frame(0.1)
    assert (x[0], x[-1]) == (houses["size"].min(), houses["size"].max())
    assert_allclose(mean, expected["mean"])
    band = pd.DataFrame(ax.collections[1].get_paths()[0].vertices).groupby(0)[1]
    assert_allclose(band.agg(["min", "max"]), expected[["mean_ci_lower", "mean_ci_upper"]])
    assert_allclose(dots(ax), houses[["size", "price"]])
    assert ax.get_title() == "Fitted mean with its 90% confidence interval\nat bedrooms = 3"


def test_a_curve_for_each_level_on_the_scale_of_the_response(data):
    formula = "np.log(y + 5) ~ x * g + w"
    ax = lf.ols(formula, data).fit().plot.fit("g", "x", at={"w": 2})
    reference = smf.ols(formula, data).fit()
    for level, line, rows in zip("abc", ax.lines, ax.collections, strict=False):
        x, mean = line.get_data()
        assert_allclose(mean, reference.predict(pd.DataFrame({"x": x, "g": level, "w": 2})))
        assert_allclose(rows.get_offsets()[:, 1], np.log(data.y[data.g == level] + 5))
    assert [text.get_text().strip() for text in ax.get_legend().texts] == list("abc")


def test_a_factor_gets_the_mean_of_each_level(data):
    ax = lf.ols("y ~ g", data).fit().plot.fit()
    assert_allclose(ax.lines[0].get_ydata().astype(float), data.groupby("g").y.mean())
    assert (dots(ax)[:, 0].round() == data.g.map("abc".index)).all()


def test_the_surface(houses):
    fit, reference = lf.ols(QUADRATIC, houses).fit(), smf.ols(QUADRATIC, houses).fit()
    assert fit.plot.fit(["size", "bedrooms"]).name == "3d"
    bands = fit.plot.fit("size", "bedrooms", ax=plt.subplots()[1]).collections[0]
    for number, path in enumerate(bands.get_paths()):
        heights = reference.predict(pd.DataFrame(path.vertices, columns=["size", "bedrooms"]))
        assert heights.between(bands.levels[number] - 50, bands.levels[number + 1] + 50).all()


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: pd.Timestamp("2020-01-01") + pd.to_timedelta(x * 99, "D"),
        lambda x: pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(x, "h"),
        lambda x: pd.to_timedelta(x, "D"),
        lambda x: (x * 20).astype("int8"),
        lambda x: x.round().astype("Int64").mask(x > 4.8),
        lambda x: x.astype("float32"),
        lambda x: x + 1e12,
        lambda x: x.round().astype(int).astype("category"),
        lambda x: pd.cut(x, 3),
        lambda x: (x > 3).astype("boolean").mask(x > 4.8),
        lambda x: x.round().astype(str).radd("n").astype("string"),
    ],
)
def test_any_dtype_can_be_drawn_or_held(data, convert):
    frame = data.assign(x=convert(data.x))
    fit = lf.ols("y ~ x + w", frame, missing="drop").fit()
    along = fit.plot.fit("x")
    held = fit.plot.fit("w")
    assert len(dots(along)) == len(dots(held)) == fit.nobs
    assert np.isfinite(along.lines[0].get_ydata().astype(float)).all()
    x, mean = held.lines[0].get_data()
    assert_allclose(np.polyfit(x, mean, 1)[0], fit.params["w"])
    along.figure.canvas.draw()


def test_diagnostics_show_the_influence_of_each_row(data):
    data.loc["row 3", "w"] = 0
    first, quantiles, spread, leverage = (
        lf.wls("y ~ x", data, weights="w").fit().plot.diagnostics().flat
    )
    data = data.query("w > 0")
    root = np.sqrt(data.w)
    whitened = smf.ols("y ~ 0 + root + x", data.assign(y=data.y * root, x=data.x * root)).fit()
    influence = whitened.get_influence().summary_frame()
    standard, fitted = influence.standard_resid, whitened.fittedvalues / root
    normal = stats.norm.ppf((np.arange(len(data)) + 0.5) / len(data))
    assert_allclose(dots(first).T, [fitted, whitened.resid])
    assert_allclose(dots(quantiles).T, [normal, np.sort(standard)], atol=1e-12)
    assert_allclose(dots(spread).T, [fitted, np.sqrt(standard.abs())])
    assert_allclose(dots(leverage).T, [influence.hat_diag, standard])
    assert labels(first) == set(whitened.resid.abs().nlargest(3).index)
    assert labels(quantiles) == labels(spread) == set(standard.abs().nlargest(3).index)
    assert labels(leverage) == set(influence.cooks_d.nlargest(3).index)


def test_cooks_contours(houses):
    ax = lf.ols(QUADRATIC, houses).fit().plot.diagnostics()[1, 1]
    contours = [line.get_data() for line in ax.lines if line.get_linestyle() == "--"]
    distances = [np.unique((r**2 * h / (1 - h) / 4).round(9)).item() for h, r in contours]
    assert distances == [0.5, 0.5, 1, 1]


def test_the_trend_is_lowess():
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, 6, 60))
    y = np.sin(x) + rng.normal(size=60)
    assert_allclose(local_linear(x, y, np.ones(60), 0.5), lowess(y, x, 0.5, it=0)[:, 1], atol=1e-8)


def test_a_row_of_leverage_one_is_left_out_and_counted(data):
    data.loc["row 0", "g"] = "alone"
    panels = lf.ols("y ~ x + g", data).fit().plot.diagnostics(labelled=0)
    assert "without 1 row of leverage 1" in panels[1, 1].get_title()
    assert [(len(dots(ax)), labels(ax)) for ax in panels.flat] == [(89, set())] * 4


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x", "y ~ 0 + x"])
def test_diagnostics_of_very_few_rows(formula):
    panels = lf.ols(formula, {"x": [0, 2, 4], "y": [1, 3, 2]}).fit().plot.diagnostics()
    panels[0, 0].figure.canvas.draw()
    assert [len(dots(ax)) for ax in panels.flat] == [3] * 4


@pytest.fixture
def crowd():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.normal(size=(40_000, 2)), columns=["x", "y"])
    frame.loc[[5, 20_000, 39_999], "y"] = [12, -11, 10]
    return frame


def test_crowds_become_shades_and_no_row_is_lost(crowd):
    ax = lf.ols("y ~ x", crowd).fit().plot.diagnostics()[0, 0]
    assert len(dots(ax)) < 2_000
    assert len(dots(ax)) + only(ax, QuadMesh).get_array().sum() == len(crowd)
    assert labels(ax) == {"5", "20000", "39999"}


def test_a_sample_of_partitions_keeps_the_worst_rows_in_their_place(crowd, monkeypatch):
    whole = lf.ols("y ~ x", crowd).fit().plot.diagnostics()
    monkeypatch.setattr(sampling, "MOST_ROWS", 3_000)
    fit = lf.ols("y ~ x", as_dask(cut(crowd, [9_000, 9_000, 30_000]))).fit()
    sampled = fit.plot.diagnostics()
    assert [labels(ax) for ax in sampled.flat] == [labels(ax) for ax in whole.flat]
    found, expected = dots(sampled[0, 1]), dots(whole[0, 1])
    assert_allclose(found[-3:], expected[-3:], rtol=0.01)
    assert_allclose(np.interp(found[:, 0], *expected.T)[3:-3], found[3:-3, 1], atol=0.15)
    assert np.ptp(dots(fit.plot.fit())[:, 1]) == 23


def test_coefficients_and_their_intervals(data):
    ax = lf.ols("y ~ x + g", data).fit(cov_type="HC3").plot.coefficients(alpha=0.2)
    reference = smf.ols("y ~ x + g", data).fit(cov_type="HC3", use_t=True)
    names = ["x", "g[T.b]", "g[T.c]"]
    assert [text.get_text() for text in ax.get_yticklabels()] == ["x", "g = b", "g = c"]
    assert_allclose(dots(ax)[:, 0], reference.params[names])
    bounds = np.array(ax.collections[0].get_segments())[..., 0]
    assert_allclose(bounds, reference.conf_int(0.2).loc[names])


def test_choosing_coefficients(data):
    fit = lf.ols("y ~ g + I(x**2) + C(n)", data.assign(n=np.arange(90) % 45)).fit()
    chosen = fit.plot.coefficients(terms=["I(x**2)", "g", "Intercept"]).get_yticklabels()
    assert [text.get_text() for text in chosen] == ["I(x ** 2)", "g = b", "g = c", "Intercept"]
    ax = fit.plot.coefficients()
    largest = fit.tvalues.drop(["Intercept", "I(x ** 2)"]).abs().nlargest(39).index
    assert ax.get_yticklabels()[0].get_text().startswith("I(x ** 2)")
    assert_allclose(sorted(dots(ax)[1:, 0]), sorted(fit.params[largest]))
    assert "40 of 47" in ax.get_title()


def textbook_descent(houses, steps):
    x = houses[["size", "bedrooms"]]
    z = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std()])
    path = [np.zeros(3)]
    for _ in range(steps):
        path.append(path[-1] - 0.1 / len(z) * z.T @ (z @ path[-1] - houses.price))
    costs = [np.mean((z @ theta - houses.price) ** 2) for theta in path]
    return np.array(path)[:, 1:] / x.std().to_numpy(), costs


def test_cost_and_contour_follow_the_descent(houses):
    with pytest.warns(lf.ConvergenceWarning):
        fit = lf.ols("price ~ size + bedrooms", houses).fit(lf.GradientDescent(0.1, max_iter=20))
    path, costs = textbook_descent(houses, 20)
    curve, floor = fit.plot.cost().lines
    assert_allclose(2 * curve.get_ydata(), costs)
    assert_allclose(floor.get_ydata(), 4086560101.2057 / 2)

    ax = fit.plot.contour()
    best, drawn, _ = (line.get_xydata() for line in ax.lines)
    assert_allclose(best, [[139.210674018, -8738.01911233]])
    assert_allclose(drawn, path, atol=1e-9)
    rings = only(ax, ContourSet)
    for level, ring in zip(rings.levels, rings.get_paths(), strict=True):
        rest = houses.price.to_numpy() - ring.vertices @ houses[["size", "bedrooms"]].to_numpy().T
        assert_allclose(rest.var(axis=1) / 2, level)


def test_contours_of_an_exact_fit():
    ax = lf.ols("y ~ x", {"x": [1, 2, 3], "y": [3, 5, 7]}).fit().plot.contour("x")
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("x", "Intercept")
    assert_allclose(ax.lines[0].get_xydata(), [[2, 1]])


def test_dollars_stay_text(data):
    odd = r"$\notmath{$"
    frame = data.rename(columns={"x": "a" + odd, "y": "$y^$"}).assign(g=data.g + odd)
    fit = lf.ols(f"`$y^$` ~ `a{odd}` + g", frame.set_axis(frame.index + odd)).fit("gd")
    plot = fit.plot
    drawn = [plot.fit(), plot.fit("g"), plot.fit("a" + odd, "g"), plot.coefficients()]
    for ax in [*drawn, plot.contour(), plot.diagnostics()[0, 0]]:
        ax.figure.canvas.draw()
        assert any(r"notmath{\$" in text.get_text() for text in ax.figure.findobj(Text))


@pytest.mark.parametrize("name", ["fit", "coefficients", "cost", "contour", "diagnostics"])
def test_each_plot_draws_on_the_callers_axes(houses, name):
    draw = getattr(lf.ols("price ~ size", houses).fit("gd").plot, name)
    figure, ax = plt.subplots(1, 4 if name == "diagnostics" else 1)
    assert draw(ax=ax) is ax
    assert all(panel.has_data() for panel in np.ravel(ax))
    assert plt.get_fignums() == [figure.number]
    with pytest.raises(lf.LinformError, match="ax must"):
        draw(ax=figure)


def test_a_loaded_fit_draws_what_needs_no_rows(houses, tmp_path):
    fit = lf.ols(QUADRATIC, houses).fit()
    fit.save(tmp_path / "fit.json")
    plot = lf.load(tmp_path / "fit.json").plot
    assert_allclose(dots(plot.coefficients(terms=fit.params.index))[:, 0], fit.params)
    assert_allclose(plot.contour().lines[0].get_xydata()[0], fit.params[1:3])
    for draw in (plot.fit, plot.diagnostics):
        with pytest.raises(lf.LinformError, match="loaded fit"):
            draw()


@pytest.mark.parametrize(
    ("terms", "draw", "message"),
    [
        ("x", lambda plot: plot.cost(), "no iterations"),
        ("x", lambda plot: plot.fit("y"), "right side"),
        ("1", lambda plot: plot.fit(), "no variable"),
        ("x", lambda plot: plot.fit("x", "x"), "two different"),
        ("x", lambda plot: plot.fit(alpha=5), "alpha"),
        ("x + w", lambda plot: plot.fit(at={"w": [1, 2]}), "one value"),
        ("x + w", lambda plot: plot.fit(at={"x": 1}), "none for x"),
        ("x + g", lambda plot: plot.fit(at={"g": "q"}), "not seen"),
        ("x + C(w // 1)", lambda plot: plot.fit(at={"w": 9}), "not seen"),
        ("x + C(n)", lambda plot: plot.fit("x", "n"), "20 levels"),
        ("x.rank()", lambda plot: plot.fit(), "other rows"),
        ("1", lambda plot: plot.contour("Intercept", "Intercept"), "two different"),
        ("x", lambda plot: plot.contour("x", "x"), "two different"),
        ("x", lambda plot: plot.contour("q"), "no coefficient 'q'"),
        ("x", lambda plot: plot.coefficients(terms=[]), "empty"),
        ("x", lambda plot: plot.coefficients(terms="q"), "no coefficient, term or variable 'q'"),
        ("x | g", lambda plot: plot.coefficients(terms="g"), "g is absorbed"),
        ("x", lambda plot: plot.fit(interval="obs"), "interval"),
        ("x + g", lambda plot: plot.partial("g"), r"Name one of: g\[T.b\]"),
        ("x", lambda plot: plot.partial("q"), "no coefficient 'q'"),
        ("x", lambda plot: plot.diagnostics(labelled=-1), "labelled"),
        ("I(2 * y)", lambda plot: plot.diagnostics(), "exact"),
    ],
)
def test_refusals_leave_no_figure(data, terms, draw, message):
    plot = lf.ols(f"y ~ {terms}", data.assign(n=np.arange(90) % 20)).fit().plot
    with pytest.raises(lf.LinformError, match=message):
        draw(plot)
    assert not plt.get_fignums()


def test_aliased_columns(data):
    with pytest.warns(lf.RankDeficiencyWarning):
        plot = lf.ols("y ~ x + twice + w", data.assign(twice=2 * data.x)).fit().plot
    assert plot.coefficients().get_yticklabels()[1].get_text() == "twice (aliased)"
    assert plot.contour().get_ylabel() == "w"
    assert np.isfinite(plot.fit("w").lines[0].get_ydata()).all()
    for draw in (lambda: plot.contour("x", "twice"), lambda: plot.fit("x")):
        with pytest.raises(lf.LinformError, match="aliased"):
            draw()


def test_ridge_has_a_curve_but_no_band(data):
    fit = lf.ols("y ~ x", data).fit("ridge")
    ax = fit.plot.fit()
    assert_allclose(np.polyfit(*ax.lines[0].get_data(), 1), fit.params[::-1])
    assert ax.get_title() == "Fitted mean"
    with pytest.raises(lf.LinformError, match="least-squares"):
        fit.plot.diagnostics()


def test_without_matplotlib_the_message_names_the_extra():
    script = (
        "import sys; sys.modules['matplotlib'] = None; import linform as lf;"
        "lf.ols('y ~ x', {'x': [1, 2, 3], 'y': [1, 3, 2]}).fit().plot.fit()"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install ".[plot]"' in run.stderr.splitlines()[-1]


@pytest.mark.parametrize("dtype", [int, float, "Int64"])
def test_a_dummy_is_drawn_as_a_factor(data, dtype):
    data["treated"] = (data.g == "b").astype(dtype)
    plot = lf.ols("y ~ treated * x", data).fit().plot
    assert plot.fit().get_xlabel() == "x"
    ax = plot.fit("x", "treated")
    for value, line in enumerate(ax.lines):
        own = smf.ols("y ~ x", data[data.treated == value]).fit()
        assert_allclose(line.get_ydata(), own.params @ np.vander(line.get_xdata(), 2, True).T)
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == ["0", "1"]


def test_a_held_time_is_captioned_to_the_second(data):
    data["when"] = pd.date_range("2024-03-01 08:00:00.25", periods=90, freq="D", tz="UTC")
    title = lf.ols("y ~ x + when", data).fit().plot.fit("x").get_title()
    assert title.endswith("at when = 2024-04-14 08:00:00")


def test_axes_and_names_are_taken_as_an_analyst_passes_them(houses):
    fit = lf.ols("price ~ size + bedrooms", houses).fit("gd")
    for draw in (fit.plot.fit, fit.plot.contour, fit.plot.cost, fit.plot.coefficients):
        ax = plt.figure().add_subplot()
        assert draw(ax) is ax
    assert fit.plot.contour(["bedrooms", "size"]).get_xlabel() == "bedrooms"
    ax = fit.plot.coefficients(terms=fit.params.index[:2])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["Intercept", "size"]


def test_a_curve_along_periods(data):
    quarters = pd.period_range("2000Q1", periods=len(data), freq="Q-MAR")
    days = (quarters.start_time - pd.Timestamp(0)).days.to_numpy()
    line = lf.ols("x ~ t", data.assign(t=quarters)).fit().plot.fit().lines[-1]
    assert_allclose(line.get_xdata(), days)
    assert_allclose(line.get_ydata(), np.polyval(np.polyfit(days, data.x, 1), days))
