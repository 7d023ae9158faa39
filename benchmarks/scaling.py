"""Checks that cost follows the job: time and peak memory at one size, and at ten times that.

    python benchmarks/scaling.py [part of a case's name ...]

A case whose cost is in proportion to its size grows by a factor of about 10 in both.
"""

import sys
import tracemalloc
import warnings
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import linform as lf

# A call is repeated this often, or until it has used this many seconds.
ROUNDS, PATIENCE = 3, 1


class Case(NamedTuple):
    """``prepare(rng, size)`` makes the data, and returns the call to measure.

    ``unit`` says what ``size`` counts. A ``reference`` is prepared in the same way, and is the job
    that this one should cost about as much as.
    """

    name: str
    size: int
    unit: str
    prepare: Callable[[np.random.Generator, int], Callable[[], Any]]
    reference: tuple[str, Callable[[np.random.Generator, int], Callable[[], Any]]] | None = None


def grouped(rng, groups, rows_each):
    x, noise = rng.normal(size=(2, groups * rows_each))
    return pd.DataFrame({"y": x + noise, "x": x, "g": rng.permutation(len(x)) // rows_each})


def ids_in_regions(rng, regions):
    """Each region has ten ids of ten rows."""
    frame = grouped(rng, 10 * regions, 10).rename(columns={"g": "id"})
    return frame.assign(g=frame["id"] // 10)


def in_clusters(rng, groups):
    frame = grouped(rng, groups, 20)
    return frame.assign(cluster=frame.groupby("g").cumcount() % 5)


def of_3_rows(rng, groups):
    """A few of the groups lie in a single cluster."""
    return grouped(rng, groups, 3).assign(cluster=rng.integers(0, 5, 3 * groups))


def small_integers(rng, groups):
    """Two rows each. Many groups have a constant x or a constant response."""
    frame = grouped(rng, groups, 2)
    frame[["x", "y"]] = rng.integers(0, 4, (len(frame), 2))
    return frame


def seldom_treated(rng, groups):
    """Of ten groups, eight are never treated and one always is."""
    frame = grouped(rng, groups, 20)
    share = np.array([0] * 8 + [0.5, 1])[frame["g"] % 10]
    return frame.assign(treated=(rng.random(len(frame)) < share) * 1)


def text_keyed(rng, groups):
    frame = grouped(rng, groups, 10)
    return frame.assign(g="store " + frame["g"].astype(str))


def by_group(formula, make, rng, size, **options):
    frame = make(rng, size)
    return lambda: lf.ols(formula, frame).fit_by("g", **options).tidy()


def groupby_loop(formula, make, rng, size):
    frame = make(rng, size)
    return lambda: pd.concat(
        {key: lf.ols(formula, rows).fit().tidy() for key, rows in frame.groupby("g")}
    )


def folds_by_id(rng, ids):
    frame = grouped(rng, ids, 10)
    return lambda: lf.cross_validate("y ~ x + C(g)", frame, folds="g")


def one_fit_with_ids(rng, ids):
    frame = grouped(rng, ids, 10)
    return lambda: lf.ols("y ~ x + C(g)", frame).fit()


def forgotten_id(rng, rows):
    frame = grouped(rng, rows, 1)
    frame["g"] = "order " + frame["g"].astype(str)

    def refused():
        try:
            lf.ols("y ~ .", frame).fit()
        except lf.FormulaError:
            return
        raise AssertionError("The ID was fitted.")

    return refused


def hundred_rows(method, rng, columns):
    frame = pd.DataFrame(rng.normal(size=(100, columns + 1))).add_prefix("x")
    return lambda: lf.ols("x0 ~ .", frame).fit(method)


of_20_rows, of_2_rows = partial(grouped, rows_each=20), partial(grouped, rows_each=2)
PLAIN_GROUPS = "plain groups", partial(by_group, "y ~ x", of_20_rows)

CASES = [
    Case("y ~ ., with a forgotten text ID", 9000, "rows", forgotten_id),
    *(
        Case(f"{method} on 100 rows", 1200, "columns", partial(hundred_rows, method))
        for method in ("ridge", "pinv", "lasso")
    ),
    Case(
        "y ~ x + C(id), by region",
        *(100, "regions", partial(by_group, "y ~ x + C(id)", ids_in_regions)),
        ("a groupby loop", partial(groupby_loop, "y ~ x + C(id)", ids_in_regions)),
    ),
    Case(
        "y ~ ., by a text key",
        *(100, "groups", partial(by_group, "y ~ .", text_keyed)),
        ("a groupby loop", partial(groupby_loop, "y ~ x", text_keyed)),
    ),
    Case("y ~ x + C(id), a fold per id", 60, "ids", folds_by_id, ("one fit", one_fit_with_ids)),
    *(
        Case(
            f"Groups under {kind}",
            *(5000, "groups", partial(by_group, "y ~ x", of_20_rows, cov_type=kind)),
            PLAIN_GROUPS,
        )
        for kind in ("HC1", "HC3")
    ),
    Case(
        "Groups under clusters",
        *(5000, "groups", partial(by_group, "y ~ x", in_clusters, cluster="cluster")),
        PLAIN_GROUPS,
    ),
    *(
        Case(name, 10_000, "groups", partial(by_group, formula, make, **options), PLAIN_GROUPS)
        for name, formula, make, options in [
            ("Groups of two rows", "y ~ x", of_2_rows, {}),
            ("Groups of two rows of small integers", "y ~ x", small_integers, {}),
            ("Groups that are seldom treated", "y ~ x + treated", seldom_treated, {}),
            ("Groups of three rows under HC3", "y ~ x", of_3_rows, {"cov_type": "HC3"}),
            ("Groups of three rows under clusters", "y ~ x", of_3_rows, {"cluster": "cluster"}),
        ]
    ),
]


def measure(prepare, size):
    """The least time in seconds, and the peak of Python's and NumPy's allocations in MB."""
    rng, times = np.random.default_rng(0), []
    while len(times) < ROUNDS and sum(times) < PATIENCE:
        run = prepare(rng, size)
        start = perf_counter()
        run()
        times.append(perf_counter() - start)
    run = prepare(rng, size)
    tracemalloc.start()
    try:
        run()
        return min(times), tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def report(label, prepare, size):
    small, large = measure(prepare, size), measure(prepare, 10 * size)
    cells = [f"{seconds:9.3f} s {megabytes:8.1f} MB" for seconds, megabytes in (small, large)]
    growth = f"time x{large[0] / small[0]:.1f}, memory x{large[1] / small[1]:.1f}"
    print(f"  {label:<16}", *cells, f"  {growth}", flush=True)


def main(wanted):
    warnings.simplefilter("ignore", lf.LinformWarning)
    for case in CASES:
        if not wanted or any(text.lower() in case.name.lower() for text in wanted):
            print(f"{case.name}: {case.size:,} and {10 * case.size:,} {case.unit}")
            report("linform", case.prepare, case.size)
            if case.reference:
                report(*case.reference, case.size)


if __name__ == "__main__":
    main(sys.argv[1:])
