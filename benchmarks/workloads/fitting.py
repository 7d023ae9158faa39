"""From a frame to coefficients and standard errors, and from a fit to predictions."""

import compileall
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyfixest as pf
import statsmodels.formula.api as smf
from scipy.special import comb
from sklearn.linear_model import LinearRegression

import linform as lf
from harness import Workload, fresh_names
from regression import EVERY_TOOL, Regression, add_factor, bare_gram, linear, numbers

PORTLAND = Path(__file__).parents[2] / "data" / "portland.csv"
MIDDLE_YEAR, HALF_SPAN, DEGREE = 1990, 32, 5


def portland(rng, rows):
    houses = pd.read_csv(PORTLAND)
    houses = houses.take(rng.permutation(rows) % len(houses)).reset_index(drop=True)
    houses["y"] = houses.pop("price") + rng.integers(-1000, 1000, rows)
    return Regression(houses, [{"size": 1}, {"bedrooms": 1}, {"size": 2}])


def four_terms(rng, rows):
    """Unlike Portland's shuffles, each of these frames has centres of its own."""
    age, hours = rng.integers(18, 70, rows), rng.normal(38, 8, rows)
    frame = pd.DataFrame({"age": age, "hours": hours, "tenure": rng.exponential(6, rows)})
    frame["y"] = frame.sum(axis=1) + rng.normal(0, 10, rows)
    return Regression(frame, [*linear(["age", "hours", "tenure"]), {"age": 2}])


def plain(rng, rows, count, levels=()):
    frame, names = numbers(rng, rows, count)
    factors = [add_factor(rng, frame, size, f"f{size}_") for size in levels]
    return Regression(frame, linear(names), factors)


def polynomial(rng, rows):
    frame, (a, b) = numbers(rng, rows, 2)
    frame["y"] += 0.5 * frame[a] * frame[b] - 0.2 * frame[a] ** 3
    powers = [{a: degree - k, b: k} for degree in (1, 2, 3) for k in range(degree + 1)]
    return Regression(frame, [{name: k for name, k in term.items() if k} for term in powers])


def quintic_in_years(rng, rows):
    (name,) = fresh_names(rng, rows, 1)
    t = rng.uniform(-1, 1, rows)
    y = np.polyval(rng.uniform(1, 2, DEGREE + 1), t) + rng.standard_normal(rows)
    frame = pd.DataFrame({name: MIDDLE_YEAR + HALF_SPAN * t, "y": y})
    return Regression(frame, [{name: power} for power in range(1, DEGREE + 1)])


def quintic_answer(case):
    """Fit in powers of the centred year, and expand them by the binomial theorem."""
    t = (case.frame.iloc[:, 0].to_numpy() - MIDDLE_YEAR) / HALF_SPAN
    low, high = np.indices((DEGREE + 1,) * 2)
    expand = comb(high, low) * float(-MIDDLE_YEAR) ** (high - low) / float(HALF_SPAN) ** high
    return answer_through(np.vander(t, DEGREE + 1, increasing=True), case.frame["y"], expand)


def near_copy(rng, rows):
    frame, names = numbers(rng, rows, 10)
    frame[names[1]] = frame[names[0]] * (1 + 1e-8 * rng.standard_normal(rows))
    return Regression(frame, linear(names))


def near_copy_answer(case):
    """Fit on the difference of the two close columns, which float64 holds exactly."""
    x = np.column_stack([np.ones(len(case.frame)), case.frame[case.terms]])
    x[:, 2] -= x[:, 1]
    back = np.eye(x.shape[1])
    back[1, 2] = -1
    return answer_through(x, case.frame["y"], back)


def answer_through(x, y, change):
    """The slopes and standard errors of ``change @ coef``, for a well-conditioned ``x``."""
    r = np.linalg.qr(np.column_stack([x, y]), mode="r")
    root = change @ np.linalg.inv(r[:-1, :-1])
    errors = np.linalg.norm(root, axis=1) * abs(r[-1, -1]) / np.sqrt(len(x) - x.shape[1])
    return np.concatenate([(root @ r[:-1, -1])[1:], errors[1:]])


def fitted_and_new(rng, rows):
    frame, names = numbers(rng, 10_000 + rows, 10)
    new = frame.iloc[10_000:][names].reset_index(drop=True).copy()
    return Regression(frame.iloc[:10_000].copy(), linear(names)), new


def predicting(fit_with):
    def prepare(case):
        fit, new = fit_with(case[0]), case[1]
        return lambda: np.asarray(fit.predict(new))

    return prepare


def with_intervals(fit_with):
    def prepare(case):
        fit, new = fit_with(case[0]), case[1]
        return lambda: fit.get_prediction(new).summary_frame()["obs_ci_upper"].to_numpy()

    return prepare


def pyfixest_intervals(case):
    fit, new = FITTERS["pyfixest"](case[0]), case[1]
    return lambda: fit.predict(new, interval="prediction")["ci_high"].to_numpy()


def importing(modules):
    command = [sys.executable, "-c", f"import {modules}"]
    return lambda _: lambda: [subprocess.run(command, check=True).returncode]


def compiled(rng, rows):
    """pip compiles what it installs, but not an editable package."""
    compileall.compile_dir(Path(lf.__file__).parent, quiet=1)


def headline(name, rows, make, goals):
    return Workload(name, rows, make, EVERY_TOOL, bare=bare_gram, goals=goals, headline=True)


FITTERS = {
    "linform": lambda case: lf.ols(case.formula, case.frame).fit(),
    "statsmodels": lambda case: smf.ols(case.formula, case.frame).fit(),
    "pyfixest": lambda case: pf.feols(case.formula, case.frame, vcov="iid"),
    "scikit-learn": lambda case: LinearRegression().fit(case.frame[case.terms], case.frame["y"]),
}
PREDICTORS = {name: predicting(fit_with) for name, fit_with in FITTERS.items()}
PREDICTION = {"goals": {"fastest": 2, "statsmodels": 5}, "headline": True}

WORKLOADS = [
    Workload(
        "Portland, quadratic", 47, portland, EVERY_TOOL, goals={"statsmodels": 10}, headline=True
    ),
    Workload("Four terms", 80, four_terms, EVERY_TOOL, goals={"statsmodels": 10}, headline=True),
    headline(
        "8 numbers and a text factor",
        10_000,
        partial(plain, count=8, levels=[10]),
        {"fastest": 2, "pyfixest": 5, "statsmodels": 10},
    ),
    headline("20 numbers", 2_000_000, partial(plain, count=20), {"fastest": 2, "statsmodels": 20}),
    headline("400 numbers", 20_000, partial(plain, count=400), {"fastest": 2, "statsmodels": 10}),
    headline(
        "9 polynomial terms",
        1_000_000,
        polynomial,
        {"fastest": 2, "pyfixest": 5, "statsmodels": 10},
    ),
    headline(
        "Text factors of 50 and 200 levels",
        500_000,
        partial(plain, count=3, levels=[50, 200]),
        {"fastest": 2, "pyfixest": 4, "statsmodels": 100},
    ),
    Workload("Predicting", 1_000_000, fitted_and_new, PREDICTORS, **PREDICTION),
    Workload(
        "Predicting with intervals",
        1_000_000,
        fitted_and_new,
        {
            "linform": with_intervals(FITTERS["linform"]),
            "statsmodels": with_intervals(FITTERS["statsmodels"]),
            "pyfixest": pyfixest_intervals,
        },
        **PREDICTION,
    ),
    Workload("Predicting one row", 1, fitted_and_new, PREDICTORS, **PREDICTION),
    Workload(
        "Ill-conditioned: a quintic in calendar years",
        1_000_000,
        quintic_in_years,
        EVERY_TOOL,
        bare=bare_gram,
        expected=quintic_answer,
        headline=True,
    ),
    Workload(
        "Ill-conditioned: 10 numbers, two alike to 8 digits",
        1_000_000,
        near_copy,
        EVERY_TOOL,
        bare=bare_gram,
        expected=near_copy_answer,
        headline=True,
    ),
    Workload(
        "Importing (bare: pandas, patsy and scipy.linalg)",
        0,
        compiled,
        {"linform": importing("linform"), "statsmodels": importing("statsmodels.formula.api")},
        bare=importing("pandas, patsy, scipy.linalg"),
        headline=True,
    ),
]
