"""Notices when a Dask DataFrame gives other rows, or another order, than in its first pass."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linform.arrays import Floats, Mask
from linform.data.table import Table
from linform.errors import DataError

# A shuffle moves whole runs of rows, so this many of them show whether the order changed.
_ORDER_ROWS = 4096

_REORDERED = (
    "This result depends on the rows' positions, but the Dask DataFrame gives its rows in another "
    "order each time, as after a merge or a shuffle. Make the model on data.persist()."
)


@dataclass
class FirstPass:
    """The first pass's marks, a row for each partition, to compare later passes with."""

    marks: Floats | None = None
    reordered: bool = False

    def compare(self, marks: Floats) -> None:
        if self.marks is None:
            self.marks = marks
        same = _are_same(marks, self.marks)
        self.reordered |= not same[:, 0].all()
        if not same[:, 1:].all():
            raise DataError(
                f"Partition {same[:, 1:].all(axis=1).argmin()} of the Dask DataFrame changed "
                "between two passes. Keep its files as they are, or fix its rows with "
                "data.persist(), and make the model again."
            )

    def order_of(self, number: int) -> float | None:
        return None if self.marks is None else self.marks[number, 0]

    def require_fixed_order(self) -> None:
        if self.reordered:
            raise DataError(_REORDERED)


def require_order(table: Table, used: list[str], order: float) -> None:
    if not _are_same(marks_of(table, used)[0], order):
        raise DataError(_REORDERED)


def marks_of(table: Table, used: list[str]) -> Floats:
    """A number that changes with the rows' order, then some that change only with their values."""
    squares, order = [], 0.0
    for name in used:
        values = table.values(name)
        if not isinstance(values, np.ndarray):
            squares.append(0.0)
            continue
        values = values.astype(np.float64, copy=False)
        if table.missing(name) is not None:
            values = values[~np.isnan(values)]
        squares.append(float(np.vdot(values, values)))
        if not order:
            some = np.abs(values[:: len(values) // _ORDER_ROWS + 1])
            order = float(np.vdot(some, np.arange(1.0, len(some) + 1)))
    return np.array([order, len(table), *squares])


def _are_same(marks: Any, others: Any) -> Mask:
    # The tolerance allows for a shuffle upstream that adds up in another order.
    same: Mask = np.isclose(marks, others, rtol=1e-9, atol=0)
    return same
