"""Transforms and functions in formulas, and saved fits."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import linform as lf
from harness import Workload

FORMULAS = {
    "transforms": "y ~ center(a) + standardize(b) + np.log(c) + I(a > 5) + I((b / b.max())**2)",
    "splines": "y ~ bs(a, df=6) + cr(b, df=4, constraints='center')",
    "a function of the caller's": "y ~ a + saturated(b) + saturated(c)",
}
SAVED = "y ~ a + I(a**2) + np.log(b) + c + g"


def saturated(x):
    return x / (1 + x)


def make(rng, rows):
    frame = pd.DataFrame(rng.uniform(1, 9, (rows, 3)), columns=["a", "b", "c"])
    levels = [f"level {number}" for number in range(8)]
    return frame.assign(y=frame.sum(axis=1) + rng.normal(size=rows), g=np.resize(levels, rows))


def fitting(ols, formula, frame):
    def run():
        fit = ols(formula, frame).fit()
        return np.concatenate([fit.params, fit.bse])

    return run


def saving(ols, load, frame):
    """statsmodels keeps its rows, since it rebuilds the formula from them on loading."""
    fit = ols(SAVED, frame).fit()

    def run():
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder) / "fit")
            fit.save(path)
            return np.asarray(load(path).predict(frame.head(5)))

    return run


WORKLOADS = [
    Workload(
        name,
        rows,
        make,
        {
            "linform": partial(fitting, lf.ols, formula),
            "statsmodels": partial(fitting, smf.ols, formula),
        },
    )
    for name, formula in FORMULAS.items()
    for rows in (200, 200_000)
] + [
    Workload(
        "save, load and predict",
        rows,
        make,
        {
            "linform": partial(saving, lf.ols, lf.load),
            "statsmodels": partial(saving, smf.ols, sm.load),
        },
    )
    for rows in (200, 200_000)
]
