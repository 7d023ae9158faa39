"""Robust errors, tests, ANOVA and influence, each from the frame to its numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import polars_ds as pds
import pyfixest as pf
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

import linform as lf
from harness import Prepare, Workload
from regression import add_factor, numbers

SMALL, LARGE = 1_000, 1_000_000
CLUSTERS = 5_000
LAGS = 12


@dataclass(frozen=True)
class Case:
    frame: pd.DataFrame
    names: list[str]
    formula: str


#: Takes a tool's ``ols`` and ``anova_lm``, and a case.
Job = Callable[[Any, Any, Case], Any]


def panel(rng: np.random.Generator, rows: int, clusters: int = CLUSTERS, count: int = 10) -> Case:
    frame, names = numbers(rng, rows, count)
    frame["firm"] = rng.integers(min(clusters, rows // 10), size=rows)
    frame["day"] = rng.integers(min(1_000, rows // 10), size=rows)
    return Case(frame, names, "y ~ " + " + ".join(names))


def factorial(rng: np.random.Generator, rows: int) -> Case:
    frame, names = numbers(rng, rows, 2)
    a, b = add_factor(rng, frame, 4, "a"), add_factor(rng, frame, 5, "b")
    return Case(frame, names, f"y ~ C({a}, Sum) * C({b}, Sum) + " + " + ".join(names))


def robust(cov_type: str, options: Callable[[pd.DataFrame], Any] = lambda frame: None) -> Job:
    def job(ols: Any, _: Any, case: Case) -> Any:
        fit = ols(case.formula, case.frame).fit(cov_type=cov_type, cov_kwds=options(case.frame))
        return np.concatenate([fit.params.to_numpy()[1:], fit.bse.to_numpy()[1:]])

    return job


def constraints(ols: Any, _: Any, case: Case) -> Any:
    fit, (a, b, c) = ols(case.formula, case.frame).fit(), case.names[:3]
    text = f"{a} = {b}, {c} = 1"
    return np.append(fit.t_test(text).tvalue, fit.f_test(text).fvalue)


def nested(ols: Any, _: Any, case: Case) -> Any:
    smaller = ols("y ~ " + " + ".join(case.names[:5]), case.frame).fit()
    return np.array(ols(case.formula, case.frame).fit().compare_f_test(smaller)[::2])


def anova(typ: int) -> Job:
    def job(ols: Any, table: Any, case: Case) -> Any:
        return table(ols(case.formula, case.frame).fit(), typ=typ)["sum_sq"].to_numpy()

    return job


def cooks_distance(ols: Any, _: Any, case: Case) -> Any:
    return ols(case.formula, case.frame).fit().get_influence().cooks_distance[0]


def influence_table(ols: Any, _: Any, case: Case) -> Any:
    return ols(case.formula, case.frame).fit().get_influence().summary_frame().to_numpy().ravel()


def one_way(rng: np.random.Generator, rows: int) -> Case:
    frame, names = numbers(rng, rows, 2)
    factor = add_factor(rng, frame, 20)
    return Case(frame, [factor, *names], f"y ~ {factor} + " + " + ".join(names))


def means_and_pairs(case: Case) -> Any:
    fit, factor = lf.ols(case.formula, case.frame).fit(), case.names[0]
    return np.append(fit.means(factor)["estimate"], fit.pairwise(factor)["p_value"])


def fit_alone(case: Case) -> Any:
    return lf.ols(case.formula, case.frame).fit()


def with_pyfixest(vcov: Any, **options: Any) -> Prepare:
    def run(case: Case) -> Any:
        fit = pf.feols(
            case.formula, case.frame, vcov=vcov, copy_data=False, store_data=False, **options
        )
        return np.concatenate([fit.coef()[case.names], fit.se()[case.names]])

    return lambda case: partial(run, case)


def hc3_with_polars_ds(case: Case) -> Callable[[], Any]:
    frame = pl.from_pandas(case.frame)

    def run() -> Any:
        report = pds.lin_reg_report(*case.names, target="y", add_bias=True, std_err="hc3")
        table = frame.select(report.alias("report")).unnest("report")
        return np.concatenate([table["beta"][:-1], table["hc3_se"][:-1]])

    return run


def contenders(job: Job) -> dict[str, Prepare]:
    return {
        "linform": lambda case: partial(job, lf.ols, lf.anova_lm, case),
        "statsmodels": lambda case: partial(job, smf.ols, anova_lm, case),
    }


def against_plain_clusters(job: Callable[[Any, str], Any]) -> dict[str, Prepare]:
    """The job fits a model, and gives one slope's tidy row. Only the estimates are compared."""

    def run(job: Callable[[Any, str], Any], case: Case) -> Any:
        return job(lf.ols(case.formula, case.frame), case.names[0])["estimate"].to_numpy()

    return {
        "linform": lambda case: partial(run, job, case),
        "plain clusters": lambda case: partial(run, plain_clusters, case),
    }


def plain_clusters(model: Any, name: str) -> Any:
    return model.fit(cluster="firm").tidy().loc[[name]]


def cr2(model: Any, name: str) -> Any:
    return model.fit(cov_type="CR2", cluster="firm").tidy().loc[[name]]


def bootstrap(model: Any, name: str) -> Any:
    return model.fit(cluster="firm").wild_bootstrap(name, reps=9_999)


HC3 = {
    **contenders(robust("HC3")),
    "pyfixest": with_pyfixest("HC3", ssc=pf.ssc(k_adj=False)),
    "polars-ds": hc3_with_polars_ds,
}
CLUSTERED = {
    **contenders(robust("cluster", lambda frame: {"groups": frame["firm"]})),
    "pyfixest": with_pyfixest({"CRV1": "firm"}),
}
FEATURES: dict[str, tuple[Any, Job]] = {
    "HC1": (panel, robust("HC1")),
    "two-way clusters": (
        panel,
        robust("cluster", lambda frame: {"groups": frame[["firm", "day"]]}),
    ),
    f"Newey-West, {LAGS} lags": (panel, robust("HAC", lambda frame: {"maxlags": LAGS})),
    "t_test and f_test": (panel, constraints),
    "compare_f_test": (panel, nested),
    **{f"ANOVA type {typ}": (factorial, anova(typ)) for typ in (1, 2, 3)},
    "Cook's distance": (panel, cooks_distance),
}

WORKLOADS: list[Workload] = [
    *(
        Workload(
            f"12 numbers, {name}",
            900_000,
            partial(panel, clusters=3_000, count=12),
            tools,
            goals={"fastest": 2, "statsmodels": 15},
            headline=True,
        )
        for name, tools in (("HC3", HC3), ("3,000 clusters", CLUSTERED))
    ),
    # A goal of 1 / 5 allows five times as long as the plain clustered fit.
    *(
        Workload(
            f"1M × 10, {name}, {clusters:,} clusters",
            LARGE,
            partial(panel, clusters=clusters),
            against_plain_clusters(job),
            goals={"plain clusters": 1 / times},
        )
        for name, job, clusters, times in (
            ("CR2", cr2, 50, 5),
            ("CR2", cr2, 5_000, 5),
            ("wild bootstrap", bootstrap, 50, 3),
        )
    ),
    Workload("HC3, small", SMALL, panel, HC3),
    Workload("clusters, small", SMALL, panel, CLUSTERED),
    *(
        Workload(f"{name}, {size}", rows, make, contenders(job))
        for name, (make, job) in FEATURES.items()
        for size, rows in (("small", SMALL), ("large", LARGE))
    ),
    # It should take at most 3 times the bare fit.
    Workload(
        "means and Tukey's pairs, 1M rows, 20 levels",
        LARGE,
        one_way,
        {"linform": lambda case: partial(means_and_pairs, case)},
        bare=lambda case: partial(fit_alone, case),
    ),
    # statsmodels refits once for each row, so it cannot take the large input.
    Workload("influence table, small", SMALL, panel, contenders(influence_table)),
    Workload(
        "influence table, large", LARGE, panel, {"linform": contenders(influence_table)["linform"]}
    ),
]
