"""What every place that holds data must offer: columns by name, and a way to run a pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import pandas as pd

from linform.data.table import Table

T = TypeVar("T")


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
        """These columns of the ``subset`` rows, safe from the caller's later edits."""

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
    def per_row(self, compute: Callable[[Table], pd.DataFrame | pd.Series]) -> Any:
        """Join each partition's result end to end: pandas, or a lazy collection on a cluster."""

    def peek(self) -> pd.DataFrame:
        """The first few rows of every column, to explain why a name was not found."""
        return pd.DataFrame(columns=list(self.columns))

    def frame(self) -> Any:
        """Every column of the selected rows, in the form that ``per_row`` returns."""
        return self.per_row(lambda table: pd.DataFrame(dict(table.columns), table.index))
