"""The same fit on data of many kinds, each at a small and a large size."""

import numpy as np
import pandas as pd

from harness import Workload
from regression import EVERY_TOOL, WITH_FORMULAS, Regression, add_factor, linear, numbers


def gaps(rng, rows):
    frame, names = numbers(rng, rows, 10)
    # As read from a file, each column is contiguous. Masking the frame would make it row-major.
    columns = {name: frame[name].mask(rng.random(rows) < 0.01) for name in frame}
    return Regression(pd.DataFrame(columns), linear(names), has_gaps=True)


def row_major_gaps(rng, rows):
    frame, names = numbers(rng, rows, 10)
    return Regression(frame.mask(rng.random(frame.shape) < 0.01), linear(names), has_gaps=True)


def integers(rng, rows):
    frame, names = numbers(rng, rows, 10)
    for number, name in enumerate(names):
        frame[name] = (10 * frame[name]).astype(["int8", "int32", "int64"][number % 3])
    return Regression(frame, linear(names))


def nullable(rng, rows):
    frame, names = numbers(rng, rows, 10)
    frame[names[:5]] = (10 * frame[names[:5]]).round()
    return Regression(frame.convert_dtypes(), linear(names))


def categorical(rng, rows):
    frame, names = numbers(rng, rows, 5)
    factor = add_factor(rng, frame, 20)
    return Regression(frame.astype({factor: "category"}), linear(names), [factor])


def row_major(rng, rows):
    frame, names = numbers(rng, rows, 20)
    values = np.ascontiguousarray(frame.to_numpy())
    return Regression(pd.DataFrame(values, columns=frame.columns, copy=False), linear(names))


def weighted(rng, rows):
    frame, names = numbers(rng, rows, 10)
    return Regression(frame.assign(w=rng.uniform(0.2, 5, rows)), linear(names), weights="w")


def spline(rng, rows):
    frame, (curved, *names) = numbers(rng, rows, 4)
    frame["y"] += np.sin(2 * frame[curved])
    return Regression(frame, linear(names), others=[f"bs({curved}, df=8)"])


def factor_by_number(rng, rows):
    frame, (crossed, *names) = numbers(rng, rows, 4)
    return Regression(frame, linear(names), others=[f"{add_factor(rng, frame, 20)} * {crossed}"])


def factor_by_factor(rng, rows):
    frame, names = numbers(rng, rows, 3)
    crossing = f"{add_factor(rng, frame, 5, 'f')} * {add_factor(rng, frame, 10, 'g')}"
    return Regression(frame, linear(names), others=[crossing])


def many_levels(rng, rows):
    frame, names = numbers(rng, rows, 3)
    return Regression(frame, linear(names), [add_factor(rng, frame, 5000)])


def nearly_exact(rng, rows):
    frame, names = numbers(rng, rows, 10)
    frame["y"] = frame[names].sum(axis=1) + 1e-6 * rng.standard_normal(rows)
    return Regression(frame, linear(names))


def rank_deficient(rng, rows):
    frame, (a, b, *names) = numbers(rng, rows, 10)
    return Regression(
        frame.assign(total=frame[a] + frame[b]), linear(names), others=[a, b, "total"]
    )


def only(*peers):
    return {name: EVERY_TOOL[name] for name in ("linform", *peers)}


KINDS = [
    ("1% missing values", gaps, EVERY_TOOL, 1_000_000),
    ("Integer columns", integers, EVERY_TOOL, 1_000_000),
    ("Nullable columns", nullable, EVERY_TOOL, 1_000_000),
    ("A categorical column", categorical, EVERY_TOOL, 1_000_000),
    ("A row-major frame", row_major, EVERY_TOOL, 1_000_000),
    ("A row-major frame with 1% missing", row_major_gaps, EVERY_TOOL, 1_000_000),
    # polars-ds 0.13 cannot take weights under polars 2.
    ("Weights", weighted, only("statsmodels", "pyfixest", "scikit-learn"), 1_000_000),
    ("A spline", spline, WITH_FORMULAS, 1_000_000),
    ("Factor × number", factor_by_number, WITH_FORMULAS, 300_000),
    ("Factor × factor", factor_by_factor, WITH_FORMULAS, 300_000),
    ("A near-perfect fit", nearly_exact, EVERY_TOOL, 1_000_000),
    ("A rank-deficient design", rank_deficient, WITH_FORMULAS, 1_000_000),
]

WORKLOADS = [
    *(
        Workload(f"{name}, {size}", rows, make, contenders, goals={"statsmodels": 1})
        for name, make, contenders, most in KINDS
        for size, rows in (("small", 1000), ("large", most))
    ),
    # The tools that write out every indicator would need 8 GB for each copy of this design.
    Workload("A factor of 5,000 levels", 200_000, many_levels, only("pyfixest", "scikit-learn")),
    Workload("A factor of 1,000 levels", 4000, many_levels, EVERY_TOOL, goals={"statsmodels": 1}),
]
