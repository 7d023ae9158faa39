"""One regression per group, through to a table of all coefficients, and cross-validation."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import polars_ds as pds
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.model_selection import PredefinedSplit, cross_val_score

import linform as lf
from harness import Workload
from regression import Regression, linear, numbers

GROUP_ROWS, FOLDS = 200, 10


def grouped(rng, rows, count=3, shuffled=True, apart=0):
    frame, names = numbers(rng, rows, count)
    frame["g"] = (rng.permutation(rows) if shuffled else np.arange(rows)) // GROUP_ROWS
    frame[names[0]] += apart * frame["g"]
    frame["y"] += np.sin(frame["g"]) * frame[names[-1]]
    return Regression(frame, linear(names))


def linform_groups(case, cov_type="nonrobust"):
    def run():
        table = lf.ols(case.formula, case.frame).fit_by("g", cov_type=cov_type).tidy()
        return table[["estimate", "std_error"]].to_numpy()[_last_terms(case)].ravel()

    return run


def statsmodels_groups(case, cov_type="nonrobust"):
    def run():
        groups = case.frame.groupby("g")
        fits = (smf.ols(case.formula, rows).fit(cov_type=cov_type) for _, rows in groups)
        return np.ravel([(fit.params.iloc[-1], fit.bse.iloc[-1]) for fit in fits])

    return run


def polars_ds_groups(case):
    frame = pl.from_pandas(case.frame)

    def run():
        report = pds.lin_reg_report(*case.terms, target="y", add_bias=True)
        table = frame.group_by("g").agg(report.alias("report")).explode("report").unnest("report")
        last = table.filter(pl.col("features") == case.terms[-1]).sort("g")
        return last[:, 2:4].to_numpy().ravel()

    return run


def _last_terms(case):
    return slice(len(case.slopes), None, len(case.slopes) + 1)


def folded(rng, rows):
    frame, names = numbers(rng, rows, 10)
    frame["fold"] = rng.permutation(rows) % FOLDS
    return Regression(frame, linear(names))


def degrees(rng, rows):
    frame, (name,) = numbers(rng, rows, 1)
    frame["fold"] = rng.permutation(rows) % FOLDS
    whole = Regression(frame, [{name: power} for power in range(1, 7)])
    return [replace(whole, slopes=whole.slopes[:degree]) for degree in range(1, 7)]


def linform_folds(case, folds="fold"):
    cases = case if isinstance(case, list) else [case]
    formulas = [each.formula for each in cases]
    return lambda: lf.cross_validate(formulas, cases[0].frame, folds)["e_out"].to_numpy()


def scikit_learn_folds(case):
    def e_out(case):
        frame, split = case.frame, PredefinedSplit(case.frame["fold"])
        x = np.array(case.columns(lambda name: frame[name].to_numpy())).T
        scoring = "neg_mean_squared_error"
        scores = cross_val_score(LinearRegression(), x, frame["y"], cv=split, scoring=scoring)
        return -np.average(scores, weights=np.bincount(frame["fold"]))

    return lambda: [e_out(each) for each in (case if isinstance(case, list) else [case])]


def scikit_learn_loo(case):
    """RidgeCV with a vanishing penalty is its closed form for leave-one-out."""
    return lambda: [-RidgeCV([1e-8]).fit(case.frame[case.terms], case.frame["y"]).best_score_]


def one_fit(case):
    return lambda: lf.ols(case.formula, case.frame).fit().bse


BESIDE_POLARS = {"linform": linform_groups, "polars-ds": polars_ds_groups}
BESIDE_BOTH = {**BESIDE_POLARS, "statsmodels": statsmodels_groups}
# Under polars 2, polars-ds 0.13 cannot give robust errors by group.
ROBUST = {
    "linform": partial(linform_groups, cov_type="HC3"),
    "statsmodels": partial(statsmodels_groups, cov_type="HC3"),
}
TEN_FOLDS = {"linform": linform_folds, "scikit-learn": scikit_learn_folds}
LEAVE_ONE_OUT = {"linform": partial(linform_folds, folds="loo"), "scikit-learn": scikit_learn_loo}
FIVEFOLD, TENFOLD = {"polars-ds": 5}, {"scikit-learn": 10}

WORKLOADS = [
    Workload("Groups of 200 rows, small", 4000, grouped, BESIDE_BOTH, goals={"statsmodels": 1}),
    Workload("Groups of 200 rows, large", 1_000_000, grouped, BESIDE_BOTH, goals=FIVEFOLD),
    *(
        Workload(f"Groups of 200 rows, {name}", 1_000_000, make, BESIDE_POLARS, goals=goals)
        for name, make, goals in [
            ("in order", partial(grouped, shuffled=False), FIVEFOLD),
            ("10 numbers", partial(grouped, count=10), {"polars-ds": 4}),
            ("far apart", partial(grouped, apart=1), {}),
        ]
    ),
    Workload("Groups of 200 rows, HC3", 100_000, grouped, ROBUST, goals={"statsmodels": 1}),
    *(
        workload
        for size, rows in (("small", 500), ("large", 1_000_000))
        for workload in (
            Workload(
                f"Cross-validation in ten folds, {size} (bare: one fit)",
                *(rows, folded, TEN_FOLDS),
                bare=one_fit,
                goals=TENFOLD,
            ),
            Workload(
                f"Cross-validation of six degrees, {size}", rows, degrees, TEN_FOLDS, goals=TENFOLD
            ),
            Workload(f"Cross-validation, leave-one-out, {size}", rows, folded, LEAVE_ONE_OUT),
        )
    ),
]
