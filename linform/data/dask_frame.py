"""The source for a Dask DataFrame: each pass is a tree reduction on the caller's scheduler."""

import os
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numpy as np
import pandas as pd

from linform.data import dask_tasks as tasks
from linform.data.dask_marks import FirstPass
from linform.data.parquet_dataset import ParquetDataset
from linform.data.source import PEEK_ROWS, PerRow, Source, added_name
from linform.data.table import Table
from linform.errors import DataError, LinformError
from linform.extras import require

dask = require("dask", "dask")
dd = require("dask.dataframe", "dask")

T = TypeVar("T")

_FAN_IN = 8


class DaskSource(Source):
    """Partitions stay where they are. Only functions and summaries travel."""

    def __init__(self, frame: Any) -> None:
        if any(type(step).__name__ == "Categorize" for step in frame.expr.walk()):
            # Dask fails to push a choice of columns past that step. This keeps it from trying.
            frame = frame.map_partitions(pd.DataFrame.copy, deep=False, meta=frame)
        self._frame = frame
        self._names = list(map(str, frame.columns))
        self._used: list[str] = []
        # Each added column, and the subset, is the name of a column or else a Dask Series.
        self._added: dict[str, Any] = {}
        self._subset: Any = None
        self._first_pass = FirstPass()
        self._delayed: Any = None

    def __getstate__(self) -> dict[str, Any]:
        # Also what ``copy`` uses, so that a new selection builds its own graph.
        return self.__dict__ | {"_delayed": None}

    @property
    def columns(self) -> Sequence[str]:
        return self._names

    def select(self, names: Sequence[str], subset: Any = None) -> Self:
        self._require(names)
        selection = copy(self)
        # The caller's object changes when they assign a column to it. Its copy does not.
        selection._frame = self._frame.copy()
        selection._used, selection._first_pass = list(names), FirstPass()
        if subset is not None:
            selection._subset = self._per_partition("subset", subset)
        return selection

    def with_column(self, role: str, values: Any) -> tuple[Self, str]:
        taken = [*self._used, *self._added]
        if isinstance(values, str) and values in taken:
            return self, values
        name = values if isinstance(values, str) else added_name(role, taken)
        extended = copy(self)
        extended._added = {**self._added, name: self._per_partition(role, values)}
        return extended, name

    def tables(self) -> Iterator[Table]:
        for number, partition in enumerate(self._partitions()):
            yield tasks.as_table(self._compute(partition)[0], number)

    def first(self, find: Callable[[Table], T | None]) -> T | None:
        task = dask.delayed(partial(tasks.on_table, find))
        partitions = self._partitions()
        # A filter can empty any number of leading partitions, so each round tries more of them.
        start, stop = 0, 1
        while start < len(partitions):
            for found in self._compute(*map(task, partitions[start:stop], range(start, stop))):
                if found is not None:
                    return cast(T, found)
            start, stop = stop, stop * _FAN_IN
        return None

    def reduce(self, summarise: Callable[[Table], T], merge: Callable[[T, T], T]) -> T:
        leaf = dask.delayed(partial(tasks.summarise_marked, summarise, self._used))
        branch = dask.delayed(partial(tasks.merge_marked, merge))
        level = [leaf(partition, number) for number, partition in enumerate(self._partitions())]
        while len(level) > 1:
            level = [branch(*level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
        summary: T
        summary, marks = self._compute(*level)[0]
        self._first_pass.compare(np.array(marks))
        return summary

    def per_row(self, compute: PerRow, numbered: bool = True) -> Any:
        return self._mapped(self._rows(self._used), partial(tasks.on_table, compute), numbered)

    def augmented(self, compute: PerRow, numbered: bool = True) -> Any:
        # One task makes both, since a shuffle that ran twice could give the rows in two orders.
        task = partial(tasks.augment, compute, [*self._used, *self._added], self._names)
        return self._mapped(self._rows(self._names), task, numbered)

    def require_fixed_order(self) -> None:
        self._first_pass.require_fixed_order()

    def peek(self) -> pd.DataFrame:
        head = self._frame.partitions[0].map_partitions(pd.DataFrame.head, PEEK_ROWS)
        return self._compute(head)[0]

    def _compute(self, *lazy: Any) -> Any:
        try:
            return dask.compute(*lazy)
        except LinformError:
            raise
        except (OSError, ValueError, KeyError) as error:
            self._blame_a_file()
            raise DataError(f"Dask could not compute a partition of the data: {error}") from error

    def _blame_a_file(self) -> None:
        """Dask's errors do not say which Parquet file is at fault. If it is local, find out."""
        for step in self._frame.expr.walk():
            path = step.path if type(step).__name__.startswith("ReadParquet") else None
            if isinstance(path, str) and os.path.exists(path):
                files = ParquetDataset(Path(path))
                for name in self._used:
                    if name in files.names:
                        files.type_of(name)

    def _mapped(self, rows: Any, task: Callable[..., Any], numbered: bool) -> Any:
        meta = task(dd.utils.make_meta(rows))
        if not numbered:
            # Dask knows that this result lines up with the caller's frame, but it may join or
            # skip partitions as it sees fit.
            return rows.map_partitions(task, meta=meta, enforce_metadata=False)
        self.require_fixed_order()
        lazy = dask.delayed(partial(tasks.in_order, task, self._used))
        results = [
            lazy(partition, number, self._first_pass.order_of(number))
            for number, partition in enumerate(_split(rows))
        ]
        divisions = self._frame.divisions if self._frame.known_divisions else None
        return dd.from_delayed(results, meta, divisions, verify_meta=False)

    def _per_partition(self, role: str, values: Any) -> Any:
        """Values in a form that each partition can be matched with on its worker."""
        if isinstance(values, str):
            self._require([values], role)
            return values
        if isinstance(values, dd.Series):
            if values.npartitions != self._frame.npartitions:
                raise DataError(
                    f"{role} has {values.npartitions} partitions, but the data has "
                    f"{self._frame.npartitions}. Put it in the data as a column, and name that."
                )
            return values
        labelled = isinstance(values, pd.Series) and values.index.nlevels == 1
        if labelled and self._frame.known_divisions:
            return dd.from_pandas(values[values.index.notna()], npartitions=1, sort=False)
        raise DataError(
            f"{role} cannot be matched with the rows of a Dask DataFrame, which have no fixed "
            "positions, and whose labels may repeat from one partition to the next. Give the "
            "name of a column, or a Dask Series made from the data."
        )

    def _rows(self, names: Sequence[str]) -> Any:
        """These columns of the selected rows and the added ones, partitioned as the caller's."""
        given = {name: each for name, each in self._added.items() if not isinstance(each, str)}
        wanted, subset = {*names, *self._added}, self._subset
        if isinstance(subset, str):
            wanted.add(subset)
        # In the frame's own order, the choice of columns needs no task of its own.
        frame = self._frame[[label for label in self._frame.columns if str(label) in wanted]]
        if subset is None and not given:
            return frame
        meta = dd.utils.make_meta(frame)
        meta = meta.assign(**{name: pd.Series(dtype=each.dtype) for name, each in given.items()})
        return frame.map_partitions(
            partial(tasks.assemble, list(given)),
            subset,
            *given.values(),
            meta=meta,
            enforce_metadata=False,
            align_dataframes=False,
        )

    def _partitions(self) -> Any:
        if self._delayed is None:
            self._delayed = _split(self._rows(self._used))
        return self._delayed


def _split(frame: Any) -> Any:
    """A delayed value for each partition."""
    # Simplifying reads only the used columns. Full optimisation would also join Parquet files,
    # by a rule that depends on those columns, and so renumber the partitions.
    return frame.simplify().to_delayed(optimize_graph=False)
