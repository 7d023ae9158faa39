"""What every place that holds data must offer: columns by name, and a way to run a pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

import pandas as pd

from linform.arrays import Indices
from linform.data.column_types import ColumnType, has_values
from linform.data.misreading import why_absent
from linform.data.table import Table
from linform.errors import DataError, LinformWarning

T = TypeVar("T")

PerRow: TypeAlias = Callable[[Table], pd.DataFrame | pd.Series]

PEEK_ROWS = 20


class Source(ABC):
    """Decides only where and in what pieces a pass runs. It computes no statistics."""

    #: Whether the rows come as one table, so that an expression can see whole columns.
    in_memory: bool = False

    @property
    @abstractmethod
    def columns(self) -> Sequence[str]:
        """Every column's name, repeats included."""

    @abstractmethod
    def select(self, names: Sequence[str], subset: Any = None) -> "Source":
        """These columns of the ``subset`` rows. Later edits do not reach them, or are refused.

        Without a new ``subset``, a selection hands on its rows and the columns added to it.
        """

    @abstractmethod
    def with_column(self, role: str, values: Any) -> tuple["Source", str]:
        """Add a value per row (weights, clusters, groups) to a selection, and name it.

        ``values`` is the name of any column of the original data, a Series or an array. The
        ``role`` is what messages call it.
        """

    @abstractmethod
    def tables(self) -> Iterable[Table]:
        """The partitions one by one, on this machine. Callers may stop early."""

    @abstractmethod
    def reduce(self, summarise: Callable[[Table], T], merge: Callable[[T, T], T]) -> T:
        """Summarise every partition (there is at least one), and merge neighbours in order."""

    @abstractmethod
    def per_row(self, compute: PerRow, numbered: bool = True) -> Any:
        """Join each partition's result end to end: pandas, or a lazy collection on a cluster.

        If ``compute`` makes no use of ``Table.number``, say so with ``numbered=False``. A lazy
        result can then be assigned to the caller's frame even where labels repeat.
        """

    def first(self, find: Callable[[Table], T | None]) -> T | None:
        """The first result that is not None, trying the partitions in order where they live."""
        return first_found(map(find, self.tables()))

    def column_types(self, names: Sequence[str]) -> dict[str, ColumnType]:
        """Each column's type in the first partition where it has a value, if there is one."""
        types = self._declared_types()
        while unknown := [name for name in names if name not in types]:
            if not (found := self.first(partial(_types_in, unknown))):
                break
            types |= found
        return types

    def _declared_types(self) -> dict[str, ColumnType]:
        """The selected columns that a schema gives as numbers or text. Those need no reading."""
        return {}

    def use_at_once(self) -> None:  # noqa: B027 - a stream keeps nothing in any case
        """Say that no column will be read later, so that none needs guarding from edits."""

    @property
    def refers_to_files(self) -> bool:
        """Whether a pickle of this source holds none of the data's values."""
        return False

    @abstractmethod
    def holding(self, table: Table, rows: Indices | None, lengths: Sequence[int]) -> "Source":
        """For a pickle: a source like this one that has only the ``table``.

        In memory, it was taken from these ``rows`` (None for all). From a stream, it joins
        partitions of these ``lengths``.
        """

    def require_unchanged(self, rows: Indices | None = None) -> None:  # noqa: B027
        """Refuse if the caller has edited the selected columns, in these rows or (None) in any.

        A stream checks as it is read.
        """

    def require_fixed_order(self) -> None:  # noqa: B027 - most sources cannot reorder their rows
        """Refuse if the passes so far met the rows in different orders.

        Call it after passes that tell rows apart by their positions.
        """

    def misreadings(self) -> tuple[LinformWarning, ...]:
        """Signs that a selection to be fitted was misread from a file. A sure sign is refused."""
        return ()

    def peek(self) -> pd.DataFrame:
        """The first few rows of every column, to explain why a name was not found."""
        return pd.DataFrame(columns=list(self.columns))

    def frame(self) -> pd.DataFrame:
        """Every column of the selected rows. A source that cannot hold them has no such frame."""
        raise NotImplementedError

    def augmented(self, compute: PerRow, numbered: bool = True) -> Any:
        """Every column of the selected rows, followed by those that ``compute`` gives each row."""
        return side_by_side(self.frame(), self.per_row(compute, numbered))

    def _require(self, names: Sequence[str], role: str = "The formula") -> None:
        """Refuse a name that stands for no column, or for several."""
        columns = self.columns
        distinct = set(columns)
        for name in names:
            if name not in distinct:
                raise DataError(
                    f"{role} names the column {name!r}, which the data lacks. "
                    + why_absent(name, self.peek())
                )
            if len(distinct) < len(columns) and columns.count(name) > 1:
                raise DataError(f"The data has several columns named {name!r}. Rename them.")


class SingleTableSource(Source):
    """Rows in memory. They are one partition, so a pass has nothing to merge."""

    in_memory = True
    table: Table

    def tables(self) -> Iterable[Table]:
        return (self.table,)

    def reduce(self, summarise: Callable[[Table], T], merge: Callable[[T, T], T]) -> T:
        return summarise(self.table)

    def per_row(self, compute: PerRow, numbered: bool = True) -> Any:
        return compute(self.table)

    def first(self, find: Callable[[Table], T | None]) -> T | None:
        return find(self.table)


def first_found(results: Iterable[T | None]) -> T | None:
    return next((found for found in results if found is not None), None)


def _types_in(names: Sequence[str], table: Table) -> dict[str, ColumnType] | None:
    if not len(table):
        return None
    filled = (n for n in names if table.missing(n) is None or has_values(table.values(n)))
    return {name: ColumnType.of(table.values(name)) for name in filled} or None


def side_by_side(data: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """Join by position. A result whose name is taken gets an underscore."""
    taken, names = set(data.columns.get_level_values(0)), []
    for name in results.columns:
        while name in taken:
            name += "_"
        names.append(name)
    header: Any = pd.Index(names, name=data.columns.name)
    if data.columns.nlevels > 1:
        padding = [[""] * len(names)] * (data.columns.nlevels - 1)
        header = pd.MultiIndex.from_arrays([names, *padding], names=data.columns.names)
    joined = pd.concat([data, results.set_axis(header, axis=1).set_axis(data.index)], axis=1)
    joined.attrs = data.attrs
    return joined


def added_name(role: str, taken: Container[str]) -> str:
    """A name for values that were given beside the data."""
    name, number = f"<{role}>", 1
    while name in taken:
        number += 1
        name = f"<{role} {number}>"
    return name
