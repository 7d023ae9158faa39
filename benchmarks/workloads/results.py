"""From a frame to what is read off a fit: its tables, its residuals, and its error on new rows."""

import numpy as np
import statsmodels.formula.api as smf

import linform as lf
from harness import Workload
from regression import add_factor, numbers

STATISTICS = ["rsquared", "rsquared_adj", "fvalue", "llf", "aic", "bic"]


def make(rng, rows):
    frame, names = numbers(rng, rows, 6)
    factor = add_factor(rng, frame, 4)
    return f"y ~ {' + '.join([*names, factor])}", frame


def reading(tool, read):
    def prepare(case):
        formula, frame = case
        return lambda: np.asarray(read(tool.ols(formula, frame).fit(), frame), float)

    return prepare


def our_tables(fit, frame):
    return [*fit.tidy()["conf_high"], *fit.glance().loc[0, STATISTICS]]


def their_tables(fit, frame):
    _ = fit.pvalues
    return [*fit.conf_int()[1], *(getattr(fit, name) for name in STATISTICS)]


def residuals(fit, frame):
    return np.concatenate([fit.resid, fit.fittedvalues])


def our_score(fit, frame):
    return fit.score(frame)[["e_out", "mae"]]


def their_score(fit, frame):
    errors = frame["y"] - fit.predict(frame)
    return [(errors**2).mean(), errors.abs().mean()]


def our_augment(fit, frame):
    return fit.augment()["cooks_d"]


def their_augment(fit, frame):
    influence = fit.get_influence()
    columns = {"leverage": influence.hat_matrix_diag, "cooks_d": influence.cooks_distance[0]}
    return frame.assign(fitted=fit.fittedvalues, resid=fit.resid, **columns)["cooks_d"]


WORKLOADS = [
    Workload(
        f"{name}, {size}",
        rows,
        make,
        {"linform": reading(lf, ours), "statsmodels": reading(smf, theirs)},
        goals={"statsmodels": 1},
    )
    for name, ours, theirs in [
        ("tidy and glance", our_tables, their_tables),
        ("Residuals and fitted values", residuals, residuals),
        ("score", our_score, their_score),
        ("augment", our_augment, their_augment),
    ]
    for size, rows in [("small", 200), ("large", 500_000)]
]
