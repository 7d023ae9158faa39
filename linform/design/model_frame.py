"""One table as a formula sees it: its values, its weights, and the rows used and dropped."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Floats, Indices, Mask
from linform.data.columns import as_floats, factorize, kind_of
from linform.data.pickled import SINGLETONS, blank_rows, recorded_gaps, with_blanks_filled
from linform.data.table import Table
from linform.design.grouping import Labels
from linform.errors import DataError, MissingDataWarning, counted, listing
from linform.expressions.evaluation import Scope, States
from linform.expressions.nodes import Node
from linform.expressions.values import computed, numbers

#: One more than ``listing`` shows, so that it can tell when there are further rows.
ROWS_LISTED = 6


class ModelFrame:
    """The expressions ``nodes`` evaluated on a table, as in R's ``model.frame``.

    No row is removed. ``missing`` marks those that lack a value or a weight, or is None.
    """

    def __init__(
        self,
        table: Table,
        states: States,
        nodes: Sequence[Node],
        weights: str | None,
        outside_is_missing: bool = False,
    ) -> None:
        self.table = table
        #: In a `subset`, the positions in the table of its rows. None for all.
        self.rows: Indices | None = None
        #: In a pickle's table, the rows that were dropped and are now blank.
        self._blank = blank_rows(table)
        evaluated = table if self._blank is None else with_blanks_filled(table, self._blank)
        self.scope = Scope(evaluated, states, outside_is_missing=outside_is_missing)
        self._nodes = nodes
        self._weights = weights
        self._encoded: dict[str, tuple[Indices, Any]] = {}
        #: The complete rows' codes in absorbed factors, with their labels.
        self.groupings: dict[Hashable, tuple[Indices, Labels]] = {}
        masks = [self.scope.missing(node) for node in nodes]
        masks.append(None if weights is None else table.missing(weights))
        gaps = [mask for mask in (*masks, self._blank) if mask is not None]
        self.missing: Mask | None = reduce(np.logical_or, gaps) if gaps else None
        #: The rows in which nothing is missing, or None for all.
        self.complete = None if self.missing is None else np.flatnonzero(~self.missing)

    def subset(self, rows: Indices) -> "ModelFrame":
        """Those of its rows that are among these of the table.

        Values and masks still cover the table, and are shared.
        """
        if self.rows is not None:
            rows = rows[np.isin(rows, self.rows)]
        frame = copy(self)
        frame.rows = frame.complete = rows
        frame.groupings = {}
        if self.missing is not None and (is_missing := self.missing[rows]).any():
            frame.complete = rows[~is_missing]
        return frame

    @property
    def index(self) -> pd.Index:
        return self.table.index if self.rows is None else self.table.index.take(self.rows)

    @cached_property
    def weights(self) -> Floats | None:
        """For every row of the table."""
        if self._weights is None:
            return None
        values = self.table.values(self._weights)
        if kind_of(values) == "date":
            raise DataError(f"The weights must be numbers, but {self._weights} holds dates.")
        weights = as_floats(values, "weights")
        if weights.ndim > 1:
            raise DataError("weights must hold one value for each row.")
        if not (weights.min(initial=0) >= 0 and weights.max(initial=0) < np.inf):
            self.refuse_rows(
                (weights < 0) | np.isinf(weights),
                "The weight is negative or infinite in {}. Weights are precisions, such as "
                "1 / variance: correct them, or give these rows a weight of 0.",
            )
        return weights

    def numbers(self, node: Node) -> Any:
        """Values that rows can index, also where the node is one number for all rows."""
        values = numbers(self.scope.value(node))
        return np.broadcast_to(values, len(self.table)) if isinstance(values, float) else values

    def encoded(self, node: Node) -> tuple[Indices, Any]:
        """The node as a factor: a code for each row, and an array of the codes' values."""
        if node.text not in self._encoded:
            with np.errstate(all="ignore"):
                codes, distinct = factorize(computed(self.scope.value(node, exact=True)))
            if codes.min(initial=0) < 0:
                self.refuse_undefined(node.text, codes < 0)
            self._encoded[node.text] = codes, distinct
        return self._encoded[node.text]

    def causes(self) -> Iterator[tuple[str, Mask]]:
        """Each column that some rows lack, in the formula's order, with a mask over `index`."""
        if self.missing is None:
            return
        found = [cause for node in self._nodes for cause in self.scope.causes(node)]
        if self._weights and (gaps := self.table.missing(self._weights)) is not None:
            found.append((self._weights.replace("<weights>", "weights"), gaps))
        if self._blank is not None:
            found = [(column, gaps & ~self._blank) for column, gaps in found]
            found = [*recorded_gaps(self.table).items(), *found]
        rows = slice(None) if self.rows is None else self.rows
        by_column: dict[str, Mask] = {}
        for column, gaps in found:
            earlier = by_column.get(column)
            by_column[column] = gaps[rows] if earlier is None else gaps[rows] | earlier
        yield from ((column, gaps) for column, gaps in by_column.items() if gaps.any())

    def singletons(self, found: Indices | None = None) -> Mask:
        """Over `index`: those that a pickle recorded, and the rows of the table ``found`` since."""
        if self._blank is None:
            marked = np.zeros(len(self.table if self.rows is None else self.rows), bool)
        else:
            recorded = np.asarray(self.table.values(SINGLETONS))
            marked = recorded.copy() if self.rows is None else recorded[self.rows]
        if found is not None:
            marked[found if self.rows is None else self.rows.searchsorted(found)] = True
        return marked

    def count_singletons(self) -> int:
        """Those that a pickle recorded, which are among the ``missing`` rows."""
        return 0 if self._blank is None else int(np.count_nonzero(self.singletons()))

    def dropped(self, singletons: Indices | None = None) -> pd.Series:
        """For each missing row, the first column it lacks. ``singletons`` are rows of the table."""
        index = self.index[:0] if self.missing is None and singletons is None else self.index
        causes, is_dropped = np.empty(len(index), object), np.zeros(len(index), bool)
        for column, rows in self.causes():
            causes[rows & ~is_dropped] = column
            is_dropped |= rows
        is_singleton = self.singletons(singletons)[: len(index)]
        causes[is_singleton] = "singleton"
        dropped = np.flatnonzero(is_dropped | is_singleton)
        return pd.Series(causes[dropped], index.take(dropped), object, "column")

    def refuse_undefined(self, code: str, rows: Mask) -> None:
        self.refuse_rows(
            rows,
            code.replace("{", "{{").replace("}", "}}") + " is infinite or undefined in {}. Such a "
            "value is not a missing one: correct it, leave its row out with subset=, or change "
            "the term.",
        )

    def refuse_rows(self, rows: Mask, message: str) -> None:
        """Raise if any of these rows is complete. The message gets their count and labels."""
        rows = rows if self.missing is None else rows & ~self.missing
        if rows.any():
            places = np.flatnonzero(rows)
            labels = listing(self.table.index.take(places[:ROWS_LISTED]).tolist())
            raise DataError(message.format(f"{counted(len(places), 'row')} (index {labels})"))


@dataclass(frozen=True)
class Gaps:
    """How many rows lack a value, and how many lack each column. A row may lack several."""

    n_rows: int = 0
    by_column: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, frame: ModelFrame) -> "Gaps":
        if frame.missing is None:
            return NO_GAPS
        missing = frame.missing if frame.rows is None else frame.missing[frame.rows]
        counts = {column: int(np.count_nonzero(rows)) for column, rows in frame.causes()}
        return cls(int(np.count_nonzero(missing)) - frame.count_singletons(), Counter(counts))

    def __bool__(self) -> bool:
        return self.n_rows > 0

    def __add__(self, other: "Gaps") -> "Gaps":
        return Gaps(self.n_rows + other.n_rows, self.by_column + other.by_column)

    def __str__(self) -> str:
        """The columns as a message lists them, the worst first."""
        return listing((f"{name}: {count:,}" for name, count in self.by_column.most_common()), 10)


NO_GAPS = Gaps()


@dataclass(frozen=True)
class RowCounts:
    """``usable`` counts by partition; ``nobs`` leaves out the rows of zero weight."""

    usable: dict[int, int]
    nobs: int
    total_weight: float
    dropped: Gaps
    singletons: int = 0

    @classmethod
    def of(cls, frame: ModelFrame, complete: Indices | None) -> "RowCounts":
        """Of the ``complete`` rows, and of those that the frame drops."""
        weights = frame.weights
        count = len(frame.table if complete is None else complete)
        dropped = Gaps.of(frame), frame.count_singletons()
        usable = {frame.table.number: count}
        if weights is None:
            return cls(usable, count, float(count), *dropped)
        weights = weights if complete is None else weights[complete]
        return cls(usable, int(np.count_nonzero(weights)), float(weights.sum()), *dropped)

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(
            self.usable | other.usable,
            self.nobs + other.nobs,
            self.total_weight + other.total_weight,
            self.dropped + other.dropped,
            self.singletons + other.singletons,
        )

    def __len__(self) -> int:
        return sum(self.usable.values())

    def starts(self) -> dict[int, int]:
        """For each partition, how many usable rows those before it hold."""
        return partition_starts(self.usable)

    def check(self, missing: str) -> None:
        """Refuse if no row is left, or if a row was dropped that must not be."""
        if self.dropped and missing == "raise":
            raise DataError(
                f"Values are missing in {counted(self.dropped.n_rows, 'row')} "
                f'({self.dropped}). Fill them in, or pass missing="drop" to leave '
                "those rows out."
            )
        if self.dropped and not len(self):
            raise DataError(
                f"No rows are left, since each lacks a value ({self.dropped}). "
                "Fill in the values, or leave that column out of the formula."
            )
        if not len(self):
            raise DataError("There are no rows to fit. Check the data and the subset.")
        if not self.nobs:
            raise DataError("Every weight is zero, so there are no rows to fit.")

    def warning(self) -> MissingDataWarning:
        dropped = self.dropped.n_rows
        total = dropped + self.singletons + len(self)
        return MissingDataWarning(
            f"Dropped {dropped:,} of {counted(total, 'row')} for missing values "
            f'({self.dropped}). fit.dropped lists them; missing="drop" silences this.'
        )


def partition_starts(lengths: dict[int, int]) -> dict[int, int]:
    """From each partition's count of rows, by its number, how many rows precede it."""
    counts = dict(sorted(lengths.items()))
    return dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
