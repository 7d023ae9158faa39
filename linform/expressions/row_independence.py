"""Whether a call of Python code gives each row a value that does not depend on the other rows.

A fit keeps a few of its rows with the values that the call gave them. They must get those values
again in other company: each alone, and beside the new rows. The new rows must get the same values
beside them, and alone, as in their own batch. Only real rows are used, under fresh index labels,
so that a call which reads the index fails too.

A loaded fit holds no rows: its own were checked when it was saved, and new ones are checked against
each other. Parquet and Dask data are checked partition by partition.
"""

import operator
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial, reduce

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from linform.arrays import Floats, Indices
from linform.data.columns import Values, as_floats, kind_of, normalize
from linform.data.source import Source
from linform.data.table import Table
from linform.errors import FormulaError, LinformError
from linform.expressions.evaluation import Sample, Scope, States, depends_on_other_rows
from linform.expressions.nodes import Column, Node, PythonCall, varies, walk
from linform.expressions.values import series

#: How many evenly spaced rows a sample holds, besides the extreme ones.
_SPACED_ROWS = 16


def take_sample(node: PythonCall, table: Table, states: States) -> Sample:
    """A few rows of the table, with the values that the call gives them among all its rows."""
    return thinned(_all_rows(node, table, states))


def works_row_by_row(node: PythonCall, sample: Sample, states: States) -> bool:
    """Whether the sample's rows keep their values, both together and each alone."""
    if len(sample.values) > 1 and not _reproduces(node, [sample], states):
        return False
    for position in range(len(sample.values)):
        row = sample.take(np.array([position]))
        if not _reproduces(node, [row], states):
            return False
        # A new row need not declare the other rows' categories. A call may insist on them.
        if columns := _without_unused_categories(row.columns):
            with suppress(LinformError):
                if not _same(_evaluate(node, columns, 1, states), row.values):
                    return False
    return True


def reads_row_order(node: Node, table: Table, states: States) -> bool:
    """Whether shuffling the rows changes their values, as it does a lag but not a rank."""
    order = np.random.default_rng(0).permutation(len(table))
    # What one call hands to the next, such as groups or windows, must be made from the new order.
    calls = (part for part in walk(node) if isinstance(part, PythonCall))
    handed = {arg.text for call in calls for arg in call.children if isinstance(arg, PythonCall)}
    frozen = {text: state for text, state in states.values.items() if text not in handed}
    try:
        shuffled = Scope(table.take(order), States(frozen, types=states.types)).value(node)
    except LinformError:  # such as a window over times that are no longer sorted
        return True
    return not _same(shuffled, Scope(table, states).value(node).take(order, axis=0))


def check_new_rows(nodes: Iterable[Node], source: Source, states: States) -> None:
    """Refuse new rows that these nodes do not treat as they treated the fitted ones."""
    live = states.live(nodes)
    calls = {n.text: n for n in live if isinstance(n, PythonCall) and varies(n, states.values)}
    if calls:
        # The samples do not travel to a worker with the states.
        check = partial(_check_new_table, [*calls.values()], states, states.samples)
        source.reduce(check, operator.add)


def sample_stream(nodes: Sequence[PythonCall], source: Source, states: States) -> dict[str, Sample]:
    """Each call's sample from all partitions, in one pass. A call must work row by row."""
    samples = source.reduce(partial(_sample_partition, nodes, states), _merge_samples)
    for node in nodes:
        if node.text in samples and not works_row_by_row(node, samples[node.text], states):
            raise _needs_all_rows(node)
    return samples


def _check_new_table(
    nodes: Sequence[PythonCall], states: States, samples: dict[str, Sample], table: Table
) -> int:
    for node in nodes if len(table) else ():
        new, fitted = _all_rows(node, table, states), samples.get(node.text)
        # A loaded fit holds no rows, so there the new ones are only held against each other.
        agrees = fitted is None or _reproduces(node, [fitted, new], states)
        if not (agrees and works_row_by_row(node, thinned(new, n_spaced=0), states)):
            raise depends_on_other_rows(node)
    return len(table)


def _sample_partition(
    nodes: Sequence[PythonCall], states: States, table: Table
) -> dict[str, Sample]:
    samples = {}
    for node in nodes if len(table) else ():
        if Scope(table, states).call_result(node).rows is None:
            raise _needs_all_rows(node)
        samples[node.text] = take_sample(node, table, states)
        if not works_row_by_row(node, samples[node.text], states):
            raise _needs_all_rows(node)
    return samples


def _merge_samples(left: dict[str, Sample], right: dict[str, Sample]) -> dict[str, Sample]:
    if not (left and right):
        return left or right
    return {text: _merged(left[text], right[text]) for text in left}


def _merged(top: Sample, bottom: Sample) -> Sample:
    if top.values.shape[1:] != bottom.values.shape[1:]:  # one of them had no value to go by
        return max(top, bottom, key=lambda sample: sample.values.ndim)
    return thinned(Sample(_joined_columns([top, bottom]), _joined(top.values, bottom.values)))


def _needs_all_rows(node: Node) -> FormulaError:
    return FormulaError(
        f"{node.text} depends on the other rows, which data read in pieces cannot give. "
        "Add it to the data as a column, and fit on that."
    )


def _all_rows(node: Node, table: Table, states: States) -> Sample:
    parts = (part for part in states.live([node]) if isinstance(part, Column))
    scope = Scope(table, states)
    return Sample({part.name: scope.value(part) for part in parts}, scope.value(node))


def _evaluate(node: Node, columns: dict[str, Values], n_rows: int, states: States) -> Values:
    values: Values = Scope(Table(columns, pd.RangeIndex(n_rows)), states, strict=True).value(node)
    return values


def _reproduces(node: Node, samples: Sequence[Sample], states: States) -> bool:
    """Whether one call on all these rows gives each sample its values again."""
    ends = np.cumsum([len(sample.values) for sample in samples])
    try:
        found = _evaluate(node, _joined_columns(samples), ends[-1], states)
    except LinformError:  # such as too few rows for the quantiles
        # A call may fail on rows that hold no value at all, which are then missing.
        return any(np.asarray(pd.isna(column)).all() for column in samples[-1].columns.values())
    pieces = (found.take(rows, axis=0) for rows in np.split(np.arange(ends[-1]), ends[:-1]))
    return all(map(_same, pieces, (sample.values for sample in samples)))


def _same(found: Values, expected: Values) -> bool:
    gaps, found_gaps = np.asarray(pd.isna(expected)), np.asarray(pd.isna(found))
    if gaps.all():  # with no value to go by, a call may give any number of columns
        return bool(found_gaps.all())
    if not np.array_equal(found_gaps, gaps):
        return False
    if "label" in (kind_of(found), kind_of(expected)):
        return bool((np.asarray(found, object)[~gaps] == np.asarray(expected, object)[~gaps]).all())
    # Vectorised loops and matrix products round differently at different lengths.
    rtol = 1e-5 if np.float32 in (found.dtype, expected.dtype) else 1e-11
    found, expected = as_floats(found)[~gaps], as_floats(expected)[~gaps]
    typical = np.median(np.nan_to_num(np.abs(expected), posinf=0))
    return bool(np.allclose(found, expected, rtol, rtol * typical))


def thinned(sample: Sample, n_spaced: int = _SPACED_ROWS) -> Sample:
    """Evenly spaced rows, and each column's extremes and first gap, where dependence shows best."""
    n_rows = len(sample.values)
    positions = set(np.linspace(0, n_rows - 1, min(n_rows, n_spaced)).astype(np.intp))
    for column in (*sample.columns.values(), sample.values):
        gaps = np.asarray(pd.isna(column))
        positions.add(gaps.reshape(n_rows, -1).any(axis=1).argmax())
        if column.ndim == 1 and not gaps.all():
            sizes = _frequencies(column) if kind_of(column) == "label" else as_floats(column)
            positions |= {np.nanargmin(sizes), np.nanargmax(sizes)}
    chosen: Indices = np.array(sorted(positions), np.intp)
    return sample.take(chosen)


def _frequencies(labels: Values) -> Floats:
    try:
        codes = pd.factorize(labels, use_na_sentinel=False)[0]
    except TypeError:  # lists, as from str.split
        return np.ones(len(labels))
    return np.asarray(np.bincount(codes)[codes], np.float64)


def _is_categorical(column: Values) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def _without_unused_categories(columns: dict[str, Values]) -> dict[str, Values] | None:
    """None where no column is categorical."""
    trimmed = {
        name: series(column).cat.remove_unused_categories()
        for name, column in columns.items()
        if _is_categorical(column)
    }
    return columns | trimmed if trimmed else None


def _joined_columns(samples: Sequence[Sample]) -> dict[str, Values]:
    names = samples[0].columns
    return {name: reduce(_joined, [sample.columns[name] for sample in samples]) for name in names}


def _joined(top: Values, bottom: Values) -> Values:
    """One column of both, in a type that holds both."""
    if top.ndim > 1:
        return np.concatenate([top, bottom])
    pieces = [series(top), series(bottom)]
    if top.dtype != bottom.dtype:
        if _is_categorical(top) and _is_categorical(bottom):
            with suppress(TypeError):  # categories of different types
                return pd.Series(union_categoricals(pieces, ignore_order=True))
        if kind_of(top) != kind_of(bottom) or any(piece.isna().all() for piece in pieces):
            pieces = [piece.astype(object) for piece in pieces]
    return normalize(pd.concat(pieces, ignore_index=True))
