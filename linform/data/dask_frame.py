"""The source for a Dask DataFrame: each pass is a tree reduction on the caller's scheduler."""

import os
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial, reduce
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numpy as np
import pandas as pd

from linform.arrays import Floats, Indices, Mask
from linform.data.alignment import align, is_common_weight, true_rows
from linform.data.column_types import ColumnType
from linform.data.columns import normalize
from linform.data.parquet_files import ParquetDataset
from linform.data.source import PEEK_ROWS, PerRow, Source, added_name, side_by_side
from linform.data.table import Table
from linform.errors import DataError, LinformError
from linform.extras import require

dask = require("dask", "dask")
dd = require("dask.dataframe", "dask")

T = TypeVar("T")

_FAN_IN = 8

_REORDERED = (
    "This result depends on the rows' positions, but the Dask DataFrame gives its rows in another "
    "order each time, as after a merge or a shuffle. Make the model on data.persist()."
)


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
        self._first_pass = _FirstPass()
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
        selection._used, selection._first_pass = list(names), _FirstPass()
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
            yield _as_table(self._compute(partition)[0], number)

    def first(self, find: Callable[[Table], T | None]) -> T | None:
        task = dask.delayed(partial(_on_table, find))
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
        leaf = dask.delayed(partial(_summarise, summarise, self._used))
        branch = dask.delayed(partial(_merge, merge))
        level = [leaf(partition, number) for number, partition in enumerate(self._partitions())]
        while len(level) > 1:
            level = [branch(*level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
        summary: T
        summary, checksums = self._compute(*level)[0]
        self._first_pass.compare(np.array(checksums))
        return summary

    def per_row(self, compute: PerRow, numbered: bool = True) -> Any:
        return self._mapped(self._rows(self._used), partial(_on_table, compute), numbered)

    def augmented(self, compute: PerRow, numbered: bool = True) -> Any:
        # One task makes both, since a shuffle that ran twice could give the rows in two orders.
        task = partial(_augment, compute, [*self._used, *self._added], self._names)
        return self._mapped(self._rows(self._names), task, numbered)

    @property
    def refers_to_files(self) -> bool:
        given = (each for each in (self._subset, *self._added.values()) if hasattr(each, "expr"))
        steps = (step for lazy in (self._frame, *given) for step in lazy.expr.walk())
        return all(_reads_parquet(step) for step in steps if not step.dependencies())

    def holding(self, table: Table, rows: Indices | None, lengths: Sequence[int]) -> Source:
        whole = pd.DataFrame(dict(table.columns), table.index)
        bounds = pairwise(accumulate(lengths, initial=0))
        pieces = [dask.delayed(whole.iloc[start:stop], traverse=False) for start, stop in bounds]
        with dask.config.set({"dataframe.convert-string": False}):
            frame = dd.from_delayed(pieces, whole.iloc[:0], self._divisions, verify_meta=False)
        source = DaskSource(frame)
        source._names = [name for name in self._names if name in table.columns]
        source._used = self._used
        source._added = {name: name for name in table.columns if name not in self._used}
        source._first_pass.reordered = self._first_pass.reordered
        return source

    def require_fixed_order(self) -> None:
        if self._first_pass.reordered:
            raise DataError(_REORDERED)

    def peek(self) -> pd.DataFrame:
        head = self._frame.partitions[0].map_partitions(pd.DataFrame.head, PEEK_ROWS)
        return self._compute(head)[0]

    def _declared_types(self) -> dict[str, ColumnType]:
        # Integers are such also where a gap has made floats of them in the first partition.
        return {
            str(label): ColumnType.of(column)
            for label, column in dd.utils.make_meta(self._frame).items()
            if str(label) in self._used
            and (column.dtype.kind in "iuf" or isinstance(column.dtype, pd.StringDtype))
        }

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
            path = step.path if _reads_parquet(step) else None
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
        lazy = dask.delayed(partial(_in_order, task, self._used))
        results = [
            lazy(partition, number, self._first_pass.of_partition(number))
            for number, partition in enumerate(_split(rows))
        ]
        return dd.from_delayed(results, meta, self._divisions, verify_meta=False)

    @property
    def _divisions(self) -> Any:
        return self._frame.divisions if self._frame.known_divisions else None

    def _per_partition(self, role: str, values: Any) -> Any:
        """Values in a form that each partition can be matched with on its worker."""
        if isinstance(values, str):
            self._require([values], role)
            return values
        if is_common_weight(role, values):
            return self._frame[[]].assign(weight=float(values))["weight"]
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
            partial(_assemble, list(given)),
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


def _reads_parquet(step: Any) -> bool:
    return type(step).__name__.startswith("ReadParquet")


def _split(frame: Any) -> Any:
    """A delayed value for each partition."""
    # Simplifying reads only the used columns. Full optimisation would also join Parquet files,
    # by a rule that depends on those columns, and so renumber the partitions.
    return frame.simplify().to_delayed(optimize_graph=False)


@dataclass
class _FirstPass:
    """Each partition's `_checksums` in the first pass, to compare later passes with."""

    checksums: Floats | None = None
    reordered: bool = False

    def compare(self, checksums: Floats) -> None:
        """``checksums`` is (partitions, 2, columns + 1)."""
        if self.checksums is None:
            self.checksums = checksums
        in_order, in_any_order = _are_same(checksums, self.checksums).T
        self.reordered |= not in_order.all()
        if not in_any_order.all():
            raise DataError(
                f"Partition {in_any_order.argmin()} of the Dask DataFrame changed between two "
                "passes. Keep its files as they are, or fix its rows with data.persist(), and "
                "make the model again."
            )

    def of_partition(self, number: int) -> Floats | None:
        return None if self.checksums is None else self.checksums[number]


# The rest runs on a worker, which gets its partition as a pandas DataFrame.


def _checksums(table: Table, used: list[str]) -> Floats:
    """(2, columns + 1): each numeric column's checksum, over its sum of squares; and the length.

    A shuffle, which most passes can bear, changes the first row and leaves the second.
    """
    found = np.zeros((2, len(used) + 1))
    found[:, -1] = len(table)
    for place, name in enumerate(used):
        if isinstance(values := table.values(name), np.ndarray):
            (checksum,) = table.checksums([name])
            finite = values[np.isfinite(values)] if checksum.gaps else values
            finite = finite.astype(np.float64, copy=False)
            found[:, place] = checksum.total(), np.vdot(finite, finite)
    return found


def _are_same(checksums: Floats, others: Floats) -> Mask:
    # The tolerance allows for a shuffle upstream that adds up in another order.
    same: Mask = np.asarray(np.isclose(checksums, others, rtol=1e-9, atol=0).all(axis=-1))
    return same


def _summarise(
    summarise: Callable[[Table], T], used: list[str], frame: pd.DataFrame, number: int
) -> tuple[T, list[Floats]]:
    table = _as_table(frame, number)
    checksums = _checksums(table, used)
    return summarise(table), [checksums]


def _merge(merge: Callable[[T, T], T], *results: tuple[T, list[Floats]]) -> tuple[T, list[Floats]]:
    summary = reduce(merge, (summary for summary, _ in results))
    return summary, [each for _, checksums in results for each in checksums]


def _in_order(
    task: Callable[..., T], used: list[str], frame: pd.DataFrame, number: int, first: Floats | None
) -> T:
    """Run a task that tells rows apart by position, if they stand as in the first pass."""
    if first is not None and not _are_same(_checksums(_as_table(frame, number), used), first).all():
        raise DataError(_REORDERED)
    return task(frame, number)


def _assemble(names: list[str], frame: pd.DataFrame, subset: Any, *beside: pd.Series) -> Any:
    """The subset's rows, with the values that were given beside the data under these names."""
    chosen = None
    if isinstance(subset, str):
        chosen = true_rows(_as_table(frame, 0).values(subset), subset)
    elif subset is not None:
        chosen = true_rows(normalize(align("subset", subset, frame.index)))
    added = {
        name: align(name.strip("<>"), values, frame.index, chosen)
        for name, values in zip(names, beside, strict=True)
    }
    return (frame if chosen is None else frame.take(chosen)).assign(**added)


def _as_table(frame: pd.DataFrame, number: int) -> Table:
    return Table({str(label): values for label, values in frame.items()}, frame.index, number)


def _on_table(function: Callable[[Table], T], frame: pd.DataFrame, number: int = 0) -> T:
    return function(_as_table(frame, number))


def _augment(
    compute: PerRow, used: list[str], names: list[str], frame: pd.DataFrame, number: int = 0
) -> pd.DataFrame:
    labels = frame.columns.map(str)
    results = compute(_as_table(frame.loc[:, labels.isin(used)], number))
    return side_by_side(frame.loc[:, labels.isin(names)], results)
