"""Some rows of another source, such as one group's."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from linform.arrays import Indices
from linform.data.alignment import align
from linform.data.source import PerRow, Source, added_name
from linform.data.table import Table
from linform.design.design import Design
from linform.expressions.nodes import Foreign, varies
from linform.expressions.scope import Outcome, Scope

T = TypeVar("T")

#: The wanted rows' positions in a table, in increasing order.
Chooser = Callable[[Table], Indices]


class Picked(Source):
    """The design's expressions keep the values that they have among all rows.

    So ``x.shift(1)`` is the row before in the data, not in the group.
    """

    def __init__(
        self, whole: Source, choose: Chooser, design: Design, added: dict[str, Any] | None = None
    ) -> None:
        self.in_memory = whole.in_memory
        self._whole, self._choose, self._design = whole, choose, design
        self._added = added or {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._whole, self._choose, self._design, self._added)

    @property
    def columns(self) -> Sequence[str]:
        return self._whole.columns

    def select(self, names: Sequence[str], subset: Any = None) -> Source:
        assert subset is None
        return _restored(self._whole.select(names), self._choose, self._design, self._added)

    def with_column(self, role: str, values: Any) -> tuple["Picked", str]:
        """Values may be given for these rows alone, or for all rows of the data."""
        if self.in_memory and isinstance(values, str) and values in self._table.columns:
            return self, values
        if self.in_memory and np.shape(values)[:1] == (len(self._table),):
            name = added_name(f"{role} of these rows", self._table.columns)
            added = {**self._added, name: align(role, values, self._table.index)}
            return Picked(self._whole, self._choose, self._design, added), name
        whole, name = self._whole.with_column(role, values)
        return _restored(whole, self._choose, self._design, self._added), name

    def tables(self) -> Iterable[Table]:
        if self.in_memory:
            return (self._table,)
        return (_taken(table, self._choose) for table in self._whole.tables())

    def reduce(self, summarise: Callable[[Table], T], merge: Callable[[T, T], T]) -> T:
        if self.in_memory:
            return summarise(self._table)
        return self._whole.reduce(partial(_on_taken, summarise, self._choose), merge)

    def per_row(self, compute: PerRow, numbered: bool = True) -> Any:
        if self.in_memory:
            return compute(self._table)
        return self._whole.per_row(partial(_on_taken, compute, self._choose), numbered)

    def first(self, find: Callable[[Table], T | None]) -> T | None:
        if self.in_memory:
            return find(self._table)
        return self._whole.first(partial(_on_taken, find, self._choose))

    def require_fixed_order(self) -> None:
        self._whole.require_fixed_order()

    def peek(self) -> pd.DataFrame:
        return self._whole.peek()

    def frame(self) -> pd.DataFrame:
        (whole,) = self._whole.tables()
        return self._whole.frame().take(self._choose(whole))

    def augmented(self, compute: PerRow, numbered: bool = True) -> Any:
        if self.in_memory:
            return super().augmented(compute)
        marked = self._whole.augmented(partial(_marked, compute, self._choose), numbered)
        mark = marked.columns[-1]
        return marked[marked[mark]].drop(columns=mark)

    @cached_property
    def _table(self) -> Table:
        (whole,) = self._whole.tables()
        positions = self._choose(whole)
        taken = whole.take(positions)
        table = Table({**taken.columns, **self._added}, taken.index)
        for node, outcome in whole.memo.items():
            if isinstance(outcome, Outcome):
                rows = None if outcome.rows is None else outcome.rows.take(positions, axis=0)
                table.memo[node] = replace(outcome, rows=rows)
        return table


def evaluate_on_all_rows(whole: Source, design: Design) -> None:
    """Leave the results of the caller's functions with the table, for ``Picked`` to take."""
    if whole.in_memory:
        scope = Scope(next(iter(whole.tables())), design.states)
        for node in design.states.live(design.nodes(response=True)):
            if isinstance(node, Foreign) and varies(node, design.states.values):
                scope.outcome(node)


def _restored(whole: Source, choose: Chooser, design: Design, added: dict[str, Any]) -> Picked:
    evaluate_on_all_rows(whole, design)
    return Picked(whole, choose, design, added)


def _taken(table: Table, choose: Chooser) -> Table:
    return table.take(choose(table))


def _on_taken(use: Callable[[Table], T], choose: Chooser, table: Table) -> T:
    return use(_taken(table, choose))


def _marked(compute: PerRow, choose: Chooser, table: Table) -> pd.DataFrame:
    """The results for the wanted rows, in place among the others. A last column marks them."""
    positions = choose(table)
    results = compute(table.take(positions)).set_axis(positions).reindex(range(len(table)))
    results["<picked>"] = results.index.isin(positions)
    return results.set_axis(table.index)
