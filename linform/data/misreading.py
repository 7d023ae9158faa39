"""Faults of a spreadsheet that survive ``read_csv`` as plausible numbers."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import pandas as pd

from linform.arrays import Floats
from linform.data.diagnosis import fold
from linform.data.table import Table
from linform.errors import DataError, LinformWarning, listing

_TOTAL = re.compile(
    r"\b(?:totals?|totale?|totaal|sum|summe?|suma|gesamt|all|overall|итого|合计|合計)\b"
)
_COLUMNS_TRIED = 6
_FEWEST_ROWS = 6


def total_rows(table: Table, whole: Callable[[], pd.DataFrame]) -> Iterator[LinformWarning]:
    """Refuse a first or last row that is labelled as the others' sum, and doubt one that is not."""
    if len(table) < _FEWEST_ROWS:
        return
    summed: dict[int, list[str]] = {}
    for name in islice(table.columns, _COLUMNS_TRIED):
        values = table.values(name)
        if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind != "b":
            place = _place_of_total(values)
            if place is not None:
                summed.setdefault(place, []).append(name)
    for place, names in summed.items():
        if any(mask[place] for name in table.columns if (mask := table.missing(name)) is not None):
            continue
        label = table.index[place:][:1].tolist()[0]
        finding = (
            f"Row {label!r} holds the sum of the other rows in {listing(names)}, so it looks "
            f"like a row of totals. Leave it out: data.iloc[{':-1' if place else '1:'}]."
        )
        cells = (label, *whole().iloc[place])
        if any(isinstance(cell, str) and _TOTAL.search(fold(cell)) for cell in cells):
            raise DataError(finding)
        if len(names) > 1:
            yield LinformWarning(finding)


def _place_of_total(values: Floats) -> int | None:
    # A total outweighs any few of its parts. That spares nearly every column the sum.
    few = sum(map(abs, values[1:-1][:16].tolist()))
    for place in (-1, 0):
        total = float(values[place])
        if 0 < few <= abs(total) < np.inf:
            others = values[:-1] if place else values[1:]
            with np.errstate(all="ignore"):
                # The tolerance allows for parts that were rounded when the sheet was saved.
                close = abs(np.nansum(others, dtype=np.float64) - total) <= 1e-4 * abs(total)
            # A series that doubles at each step sums itself too.
            if close and 2.01 * float(np.nanmax(np.abs(others))) < abs(total):
                return place
    return None


def repeated_headers(used: Sequence[str], columns: Sequence[str]) -> Iterator[LinformWarning]:
    """``read_csv`` renames the second column called x to x.1."""
    for column in columns:
        if column.endswith(".1") and column[:-2] in used and column not in used:
            yield LinformWarning(
                f"The data has {column!r} beside {column[:-2]!r}, as pd.read_csv leaves a name "
                "that occurs twice in the header. The first is used. Rename one of them."
            )


def shifted_columns(frame: pd.DataFrame) -> Iterator[LinformWarning]:
    """Given rows longer than the header, ``read_csv`` makes the first field the index."""
    index = frame.index
    numbered = isinstance(index, pd.RangeIndex) and index.start != 1
    if numbered or any(index.names) or not frame.size or pd.notna(frame.iat[0, -1]) is not False:
        return
    last = frame.columns[-1]
    if str(last).startswith("Unnamed: ") or index.dtype.kind == "M" or frame.iloc[:, -1].count():
        return
    if index.dtype.kind == "i":
        filtered = index.is_monotonic_increasing and index[-1] != len(index)
        if index.min() == 0 or (filtered and index.is_unique):
            return
    yield LinformWarning(
        f"The last column, {last!r}, is empty and the index has no name. That is how pd.read_csv "
        "leaves a file whose rows end in a separator, with every column under its left "
        "neighbour's name. If so, use pd.read_csv(..., index_col=False). If not, drop the column."
    )
