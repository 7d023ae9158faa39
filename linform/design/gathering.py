"""Brings some rows of a stream into memory, for work that would take a pass for each piece."""

from functools import partial

import pandas as pd

from linform.data.memory import MemorySource
from linform.design.part import Part
from linform.design.rows import Filter, Rows

#: The most rows that are brought into memory at once.
GATHERED_ROWS = 1_000_000


def gathered(rows: Rows, choose: Filter) -> Rows:
    """One pass for the rows that ``choose`` picks, in order. It must pick at least one."""
    pieces = rows.reduce(partial(_chosen, choose))
    columns = {name: pd.concat([piece[name] for piece in pieces]) for name in pieces[0]}
    source = MemorySource(pd.DataFrame(columns))
    source.use_at_once()
    return rows.on(source.select(list(columns)))


def _chosen(choose: Filter, part: Part) -> list[pd.DataFrame]:
    table, positions = part.table, part.frame.subset(choose(part)).rows
    if positions is None or not len(positions):
        return []
    columns = {
        name: pd.Series(values).array.take(positions) for name, values in table.columns.items()
    }
    return [pd.DataFrame(columns, table.index.take(positions))]
