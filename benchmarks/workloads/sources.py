"""The same regression from each kind of source. A peer first loads what it cannot read."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.dataframe as dd
import pandas as pd
import polars as pl
import pyarrow as pa

from harness import Workload
from regression import Regression, add_factor, linear, numbers, with_linform, with_statsmodels

PARTITIONS = 4


@dataclass(frozen=True)
class Stored:
    """A regression, and a folder that lasts as long as it does."""

    regression: Regression
    folder: TemporaryDirectory


def make(rng, rows):
    frame, names = numbers(rng, rows, 8)
    factor = add_factor(rng, frame, 10)
    return Stored(Regression(frame, linear(names), [factor]), TemporaryDirectory())


def as_dict(case):
    return {name: column.to_numpy() for name, column in case.regression.frame.items()}


def as_parquet(case):
    path = Path(case.folder.name, "data.parquet")
    if not path.exists():
        case.regression.frame.to_parquet(path)
    return path


def in_memory(convert):
    return lambda case: convert(case.regression.frame)


def directly(store, case):
    return with_linform(replace(case.regression, frame=store(case)))


def through_pandas(store, load, case):
    data = store(case)
    return lambda: with_statsmodels(replace(case.regression, frame=load(data)))()


SOURCES = {
    "a dict of arrays": (as_dict, pd.DataFrame),
    "a polars frame": (in_memory(pl.from_pandas), pl.DataFrame.to_pandas),
    "an Arrow table": (in_memory(pa.Table.from_pandas), pa.Table.to_pandas),
    "a Parquet file": (as_parquet, pd.read_parquet),
    "a Dask frame": (
        in_memory(partial(dd.from_pandas, npartitions=PARTITIONS)),
        dd.DataFrame.compute,
    ),
}

WORKLOADS = [
    Workload(
        f"8 numbers and a factor from {name}",
        rows,
        make,
        {"linform": partial(directly, store), "statsmodels": partial(through_pandas, store, load)},
        goals={"statsmodels": 1},
    )
    for name, (store, load) in SOURCES.items()
    for rows in (2_000, 1_000_000)
]
