"""What a Dask worker runs on one partition, which reaches it as a pandas DataFrame."""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import pandas as pd

from linform.arrays import Floats
from linform.data.alignment import align, true_rows
from linform.data.columns import normalize
from linform.data.dask_marks import marks_of, require_order
from linform.data.source import PerRow, side_by_side
from linform.data.table import Table

T = TypeVar("T")


def assemble(names: list[str], frame: pd.DataFrame, subset: Any, *beside: pd.Series) -> Any:
    """The subset's rows, with the values that were given beside the data under these names."""
    chosen = None
    if isinstance(subset, str):
        chosen = true_rows(as_table(frame, 0).values(subset), subset)
    elif subset is not None:
        chosen = true_rows(normalize(align("subset", subset, frame.index)))
    added = {
        name: align(name.strip("<>"), values, frame.index, chosen)
        for name, values in zip(names, beside, strict=True)
    }
    return (frame if chosen is None else frame.take(chosen)).assign(**added)


def as_table(frame: pd.DataFrame, number: int) -> Table:
    return Table({str(label): values for label, values in frame.items()}, frame.index, number)


def on_table(function: Callable[[Table], T], frame: pd.DataFrame, number: int = 0) -> T:
    return function(as_table(frame, number))


def augment(
    compute: PerRow, used: list[str], names: list[str], frame: pd.DataFrame, number: int = 0
) -> pd.DataFrame:
    labels = frame.columns.map(str)
    results = compute(as_table(frame.loc[:, labels.isin(used)], number))
    return side_by_side(frame.loc[:, labels.isin(names)], results)


def summarise_marked(
    summarise: Callable[[Table], T], used: list[str], frame: pd.DataFrame, number: int
) -> tuple[T, list[Floats]]:
    table = as_table(frame, number)
    return summarise(table), [marks_of(table, used)]


def in_order(
    task: Callable[..., T], used: list[str], frame: pd.DataFrame, number: int, order: float | None
) -> T:
    if order is not None:
        require_order(as_table(frame, number), used, order)
    return task(frame, number)


def merge_marked(
    merge: Callable[[T, T], T], *results: tuple[T, list[Floats]]
) -> tuple[T, list[Floats]]:
    summary = reduce(merge, (summary for summary, _ in results))
    return summary, [mark for _, marks in results for mark in marks]
