"""Slopes, plots and the comparison, each from a finished fit."""

import io
from contextlib import redirect_stdout

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from statsmodels.graphics.gofplots import qqplot

import linform as lf
from harness import Workload

FORMULA = "y ~ x + I(x**2) + np.log(x):z + z + g"


def make(rng, rows):
    x, z = rng.uniform(1, 9, rows), rng.standard_normal(rows)
    g = np.array(list("abcde"), object)[np.arange(rows) % 5]
    return pd.DataFrame({"x": x, "z": z, "g": g, "y": x**2 / 9 + z + rng.standard_normal(rows)})


def on_linform(use):
    def prepare(frame):
        fit = lf.ols(FORMULA, frame).fit()
        return lambda: use(fit)

    return prepare


def on_statsmodels(use):
    def prepare(frame):
        fit = smf.ols(FORMULA, frame).fit()
        return lambda: use(fit, frame)

    return prepare


def slope(fit):
    return fit.slopes("x").to_numpy()[0, :2]


def slope_by_hand(fit, frame):
    """statsmodels has no slopes for OLS, so its users write out the derivative."""
    x, z = frame["x"], frame["z"]
    gradient = pd.Series({"x": 1, "I(x ** 2)": 2 * x.mean(), "np.log(x):z": (z / x).mean()})
    test = fit.t_test(gradient.reindex(fit.params.index, fill_value=0).to_numpy())
    return np.array([test.effect.item(), test.sd.item()])


def rendered(draw, *shape):
    """A plot counts until its pixels are there. The numbers compared are the coefficients."""

    def use(fit, *frame):
        figure = Figure()
        draw(fit, *frame, figure.subplots(*shape))
        FigureCanvasAgg(figure).draw()
        return fit.params.to_numpy()

    return use


def diagnostics_by_hand(fit, frame, panels):
    influence = fit.get_influence()
    standard = influence.resid_studentized_internal
    panels[0, 0].plot(fit.fittedvalues, fit.resid, ".")
    qqplot(standard, line="q", ax=panels[0, 1])
    panels[1, 0].plot(fit.fittedvalues, np.sqrt(np.abs(standard)), ".")
    panels[1, 1].plot(influence.hat_matrix_diag, standard, ".")


def curve_by_hand(fit, frame, ax):
    x = np.linspace(frame["x"].min(), frame["x"].max(), 200)
    grid = pd.DataFrame({"x": x, "z": frame["z"].median(), "g": frame["g"].mode()[0]})
    band = fit.get_prediction(grid).summary_frame()
    ax.plot(frame["x"], frame["y"], ".", x, band["mean"])
    ax.fill_between(x, band["mean_ci_lower"], band["mean_ci_upper"])


def coefficients_by_hand(fit, frame, ax):
    estimates = fit.params.iloc[1:]
    ax.errorbar(estimates, estimates.index, xerr=fit.conf_int()[1].iloc[1:] - estimates, fmt="o")


def comparison(fit):
    with redirect_stdout(io.StringIO()):
        return np.array([fit.compare_statsmodels().agrees], float)


JOBS = {
    "average slope": (slope, slope_by_hand),
    "plot.fit": (rendered(lambda fit, ax: fit.plot.fit(ax=ax)), rendered(curve_by_hand)),
    "plot.diagnostics": (
        rendered(lambda fit, ax: fit.plot.diagnostics(ax), 2, 2),
        rendered(diagnostics_by_hand, 2, 2),
    ),
    "plot.coefficients": (
        rendered(lambda fit, ax: fit.plot.coefficients(ax)),
        rendered(coefficients_by_hand),
    ),
}

WORKLOADS: list[Workload] = [
    *(
        Workload(
            f"{name}, {size}",
            rows,
            make,
            {"linform": on_linform(ours), "statsmodels": on_statsmodels(theirs)},
        )
        for name, (ours, theirs) in JOBS.items()
        for size, rows in (("small", 1_000), ("large", 1_000_000))
    ),
    # It runs statsmodels itself, so it has no peer.
    *(
        Workload(f"compare_statsmodels, {size}", rows, make, {"linform": on_linform(comparison)})
        for size, rows in (("small", 1_000), ("large", 200_000))
    ),
]
