"""Tries a foreign call on small samples, to learn whether it works row by row."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from linform.arrays import Floats, Indices, Mask
from linform.data.columns import Values, kind_of, normalize
from linform.data.numeric import as_floats
from linform.data.source import Source
from linform.data.table import Table
from linform.errors import LinformError
from linform.expressions.nodes import Column, Foreign
from linform.expressions.operands import series
from linform.expressions.scope import Scope
from linform.expressions.states import States

_SPREAD = 32
_MOST_KEPT = 500
#: How far an outlier lies, in multiples of the column's largest magnitude.
_FAR = 16


def works_row_by_row(node: Foreign, table: Table, states: States) -> bool:
    """Whether rows get the same values alone as among others, however unusual those are."""
    if not len(table):
        return True
    whole = Scope(table, states).outcome(node).rows
    if whole is None:
        return False
    names = [part.name for part in states.live([node]) if isinstance(part, Column)]
    table = _narrowed(table, names)
    spread, singles = _telling_rows([*table.columns.values(), whole], len(table))

    def values(rows: Table) -> Values:
        found: Values = Scope(rows, states, strict=True).value(node)
        return found

    with warnings.catch_warnings(action="ignore"):
        for rows in (spread[::-1], spread[::2], *np.array(singles)[:, None]):
            apart = table.take(rows)
            try:
                if not _same(values(apart), whole.take(rows, axis=0)):
                    return False
            except LinformError:  # such as too few rows for the quantiles
                if not Scope(apart, states).lacks_values(node):
                    return False
        # Capping and imputing leave tidy rows alone, and only show on a gap or an outlier.
        for among, rows, apart in _unusual_rows(table.take(spread)):
            with suppress(LinformError):  # a function may turn down a value that is made up
                if not _same(values(apart), values(among).take(rows, axis=0)):
                    return False
    return True


def _telling_rows(columns: Sequence[Values], n_rows: int) -> tuple[Indices, list[int]]:
    """A spread of rows, and the single rows where a dependence on the others shows best."""
    singles = {0, n_rows // 2, n_rows - 1}
    for column in columns:
        gaps = np.asarray(pd.isna(column))
        if column.ndim > 1 or gaps.all():
            continue
        ranks = _frequencies(column) if kind_of(column) == "label" else as_floats(column)
        singles |= {int(gaps.argmax()), int(np.nanargmin(ranks)), int(np.nanargmax(ranks))}
    spread = np.linspace(0, n_rows - 1, min(n_rows, _SPREAD)).astype(np.intp)
    return spread, sorted(singles)


def _frequencies(labels: Values) -> Floats:
    try:
        codes = pd.factorize(labels, use_na_sentinel=False)[0]
    except TypeError:  # lists, as from str.split
        return np.ones(len(labels))
    return np.asarray(np.bincount(codes)[codes], np.float64)


def _unusual_rows(table: Table) -> Iterator[tuple[Table, Indices, Table]]:
    """A table with something unusual in it, some of its rows, and those rows on their own."""
    everyone = np.arange(len(table))
    odd = everyone == len(table) // 2
    for name, column in table.columns.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            for rows in np.unique(series(column).cat.codes, return_index=True)[1][:, None]:
                fewer = series(column).take(rows).cat.remove_unused_categories()
                yield table, rows, _replaced(table.take(rows), name, fewer)
        for changed in _with_oddities(column, odd):
            among = _replaced(table, name, changed)
            for rows in (everyone[odd], everyone[~odd]):
                yield among, rows, among.take(rows)


def _with_oddities(column: Values, odd: Mask) -> Iterator[pd.Series]:
    if column.ndim > 1 or odd.all():
        return
    cells = series(column)
    yield cells.mask(odd)
    if kind_of(column) == "number" and cells.notna().any():
        far = _FAR * (np.abs(as_floats(column)[cells.notna()]).max() + 1)
        if cells.dtype.kind == "f" or far >= 2**63:
            cells = cells.astype(np.float64)
        else:
            cells, far = cells.astype("Int64"), int(far)
        yield from (cells.mask(odd, far), cells.mask(odd, -far))


def _replaced(table: Table, name: str, column: pd.Series) -> Table:
    return Table({**table.columns, name: normalize(column.set_axis(table.index))}, table.index)


def _narrowed(table: Table, names: Sequence[str]) -> Table:
    return Table({name: table.values(name) for name in names}, table.index)


def _same(found: Values, expected: Values) -> bool:
    if found.shape != expected.shape:
        return False
    gaps = np.asarray(pd.isna(expected))
    if not np.array_equal(np.asarray(pd.isna(found)), gaps):
        return False
    if "label" in (kind_of(found), kind_of(expected)):
        return bool((np.asarray(found, object)[~gaps] == np.asarray(expected, object)[~gaps]).all())
    # Vectorised loops and matrix products round differently at different lengths.
    rtol = 1e-5 if expected.dtype == np.float32 else 1e-11
    return np.allclose(as_floats(found), as_floats(expected), rtol, 0, equal_nan=True)


def sample_of(source: Source, names: list[str]) -> Table:
    """All the rows if they are in memory, else some from every partition."""
    if source.in_memory:
        return next(iter(source.tables()))
    sample: Table = source.reduce(partial(_sample, names), partial(_joined, names))
    return sample


def _sample(names: list[str], table: Table) -> Table:
    table = _narrowed(table, names)
    if len(table) <= _MOST_KEPT:
        return table
    spread, singles = _telling_rows([*table.columns.values()], len(table))
    return table.take(np.union1d(spread, singles))


def _joined(names: list[str], left: Table, right: Table) -> Table:
    if not (len(left) and len(right)):
        return left if len(left) else right

    def joined(first: Values, second: Values) -> Values:
        if first.ndim > 1:
            return np.concatenate([first, second])
        pieces = [series(first), series(second)]
        if first.dtype != second.dtype:
            pieces = [piece.astype(object) for piece in pieces]
        return normalize(pd.concat(pieces, ignore_index=True))

    columns = {name: joined(left.values(name), right.values(name)) for name in names}
    return _sample(names, Table(columns, left.index.append(right.index)))
