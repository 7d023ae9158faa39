"""What a pickle or a deep copy of `Rows` holds: the used columns of the used rows.

Every result reaches its data through `Rows`, so this is the one place that decides. Of a dropped
row, only the label, the reasons and the group stay. Data that lies wholly in Parquet files is
referred to. Any other stream is brought into memory first.
"""

import copyreg
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from linform import limits
from linform.arrays import Indices, Mask
from linform.data import pickled
from linform.data.columns import Values
from linform.data.table import Table
from linform.design.absorption import fitted_rows
from linform.design.gathering import gathered
from linform.design.instruments import joint_rows
from linform.design.part import Part
from linform.design.rows import Rows
from linform.errors import DataError, LinformError
from linform.expressions.evaluation import Sample, stored_name
from linform.expressions.nodes import Call, Column, Node, PythonCall, columns_of, varies
from linform.expressions.row_independence import thinned


def _reduce(rows: Rows) -> tuple[Any, ...]:
    samples: dict[str, Sample] = {}
    if not rows.source.refers_to_files:
        try:
            rows, samples = _with_own_data(rows)
        except DataError as error:  # such as data that was edited since
            rows = rows.with_source(pickled.LostSource(str(error)))
    return _restore, (vars(rows) | {"_part": None, "frame": None, "_derived": {}}, samples)


def _restore(fields: dict[str, Any], samples: dict[str, Sample]) -> Rows:
    rows = object.__new__(Rows)
    vars(rows).update(fields)
    rows.design.states.samples |= samples  # `States` pickles none, since they are of any rows
    return rows


copyreg.pickle(Rows, _reduce)


def _with_own_data(rows: Rows) -> tuple[Rows, dict[str, Sample]]:
    """The same rows on a source that has nothing else, and samples of the Python calls in them."""
    local, lengths = _in_memory(rows)
    design, fitted = rows.design, local
    if design.absorbed and design.absorbed[0].levels is None:
        with suppress(LinformError):  # as a fit would be refused
            fitted = _without_singletons(local, rows.keys)
            contrasts = {code: each.contrast for code, each in fitted.design.variables.items()}
            rows = replace(rows, design=design.with_contrasts(contrasts), counts=None)
    part = _only_part(fitted)
    table, used = _own_table(part, rows)
    table = _without_other_categories(table, rows)
    source = rows.source.holding(table, part.frame.rows, lengths)
    return rows.with_source(source), _samples(part, table, used, rows)


def _in_memory(rows: Rows) -> tuple[Rows, list[int]]:
    """The rows as one table, and how many of them each partition had."""
    if rows.source.in_memory:
        return rows, []
    rows = replace(rows, missing=None)  # or a pass would count and sum them first
    lengths, widths = zip(*rows.reduce(_shape), strict=True)
    if not 0 < sum(lengths) * max(widths) <= limits.PICKLED_CELLS:
        raise DataError(
            f"A pickle or a copy holds at most {limits.PICKLED_CELLS:,} values of data that is "
            "read in pieces, so this one has no rows. Make the model again, on the data or on "
            "Parquet files that hold all its columns."
        )
    return gathered(rows, _own_positions), list(lengths)


def _shape(part: Part) -> list[tuple[int, int]]:
    return [(len(part.frame.index), len(part.table.columns))]


def _own_positions(part: Part) -> Indices:
    return np.arange(len(part.table)) if part.frame.rows is None else part.frame.rows


def _without_singletons(rows: Rows, keys: tuple[str, ...]) -> Rows:
    """Only the absorption finds them, and the levels that go with them. Each group has its own."""
    if keys:
        crossed = tuple(Column(key, key) for key in keys)
        factors = (replace(each, nodes=each.nodes + crossed) for each in rows.design.absorbed)
        rows = replace(rows, design=replace(rows.design, absorbed=tuple(factors)), frame=None)
    return fitted_rows(rows.once(joint_rows) if rows.design.instruments else rows)


def _only_part(rows: Rows) -> Part:
    (part,) = replace(rows, missing=None).reduce(lambda part: [part])
    return part


def _own_table(part: Part, rows: Rows) -> tuple[Table, Indices]:
    """The part's rows with the dropped ones blank, and the places of the others among them."""
    frame, positions = part.frame, _own_positions(part)
    reasons: dict[str, Mask] = {pickled.LACKING + name: gaps for name, gaps in frame.causes()}
    reasons[pickled.SINGLETONS] = frame.singletons(part.singletons)
    is_dropped = np.logical_or.reduce([*reasons.values()])

    columns = dict(part.table.columns)
    # A lag or a rank cannot be worked out again without the other rows, so its values are stored.
    for node in _python_calls(rows):
        if node.text in rows.design.states.row_bound:
            columns[stored_name(node)] = frame.scope.value(node)
    index, none = pickled.own_labels(frame.index), np.zeros_like(is_dropped)
    own = {}
    for name, values in columns.items():
        if not name.startswith((pickled.LACKING, pickled.SINGLETONS)):
            blank = none if name in rows.keys else is_dropped
            own[name] = pickled.own_values(values, positions, blank, index)
    return Table(own | reasons if is_dropped.any() else own, index), np.flatnonzero(~is_dropped)


def _without_other_categories(table: Table, rows: Rows) -> Table:
    """Categories that no row has stay only where the formula's code depends on them."""
    calls = [node for node in _nodes(rows) if isinstance(node, Call)]
    in_code = columns_of(*calls)
    columns = {
        name: values if name in in_code and _is_ordered(values) else pickled.own_categories(values)
        for name, values in table.columns.items()
    }
    as_given = {name: table.columns[name] for name in in_code if name in columns}
    if any(values.dtype != columns[name].dtype for name, values in as_given.items()):
        try:
            rows.design.part(Table(columns, table.index), rows.response, "nan", None, rows.required)
        except LinformError:
            columns |= as_given
    return Table(columns, table.index)


def _is_ordered(values: Values) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype) and bool(values.dtype.ordered)


def _samples(part: Part, table: Table, used: Indices, rows: Rows) -> dict[str, Sample]:
    """Each Python call's check rows, taken anew from the ``used`` rows of the pickle's table."""
    states, samples = rows.design.states, {}
    for node in _python_calls(rows) if len(used) else ():
        if node.text not in states.row_bound:
            names = (each.name for each in states.live([node]) if isinstance(each, Column))
            inputs = {name: table.values(name).take(used, axis=0) for name in names}
            values = part.frame.scope.value(node).take(_own_positions(part)[used], axis=0)
            sample = thinned(Sample(inputs, values))
            samples[node.text] = Sample(sample.columns, pickled.own_series(sample.values))
    return samples


def _nodes(rows: Rows) -> list[Node]:
    return [*rows.design.nodes(rows.response), *rows.required]


def _python_calls(rows: Rows) -> list[PythonCall]:
    states = rows.design.states
    live = states.live(_nodes(rows))
    return [node for node in live if isinstance(node, PythonCall) and varies(node, states.values)]
