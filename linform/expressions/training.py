"""Learns from the training rows what expressions need before they can work row by row."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linform.data.column_types import ColumnType, has_values
from linform.data.source import Source
from linform.data.table import Table
from linform.errors import FormulaError
from linform.expressions.evaluation import TEXT_CASTS, Scope, States
from linform.expressions.nodes import (
    Call,
    Constant,
    Learned,
    Node,
    Pure,
    PythonCall,
    columns_of,
    constant_value,
    varies,
    walk,
)
from linform.expressions.row_independence import (
    reads_row_order,
    sample_stream,
    take_sample,
    works_row_by_row,
)
from linform.expressions.transforms import TRANSFORMS
from linform.expressions.values import computed, failure, plain_scalar

_NO_ROWS = Table({}, pd.RangeIndex(0))


def learn_states(nodes: Sequence[Node], columns: list[str], source: Source) -> States:
    """The types of the ``columns`` that the nodes read, and the states of their transforms.

    It takes one pass per level of nested transforms, and none if there is nothing to learn.
    """
    calls = [node for node in nodes if isinstance(node, Call)]
    parts = [part for node in calls for part in walk(node) if isinstance(part, Call)]
    pending = _stateful(parts)
    states = _learn_in_order(pending, source, columns)
    if any(part.name == "astype" for part in parts) and (cast := _cast_to_text(calls, states)):
        states.types = {**states.types, **(source.first(partial(_types_of, cast, states)) or {})}
    if not pending:
        return states
    for root in calls:
        if not varies(root, states.values):
            raise FormulaError(f"{root.text} does not give one value per row, as a term must.")
    live = {node.text: node for node in states.live(calls)}
    values = {text: states.values[text] for text in live if text in states.values}
    samples = {text: states.samples[text] for text in live if text in states.samples}
    untested = [n for n in pending if isinstance(n, PythonCall) and n.text in samples]
    # A stream's calls were tested as it was sampled.
    row_bound = partial(_row_bound, untested, states) if source.in_memory else ()
    reached = [node for node in live.values() if isinstance(node, Call)]
    return States(values, row_bound, samples, states.types, reached)


def _cast_to_text(calls: Sequence[Node], states: States) -> list[Node]:
    """The calls whose results are cast to text, as in ``day.dt.month.astype(str)``."""
    casts = (n.args for n in states.live(calls) if isinstance(n, Pure) and n.name == "astype")
    texts = (inner for inner, dtype in casts if constant_value(dtype) in TEXT_CASTS)
    return [inner for inner in texts if isinstance(inner, Call) and varies(inner, states.values)]


def _types_of(nodes: list[Node], states: States, table: Table) -> dict[str, ColumnType] | None:
    scope = Scope(table, states)
    with np.errstate(all="ignore"):
        found = {node.text: computed(scope.value(node, exact=True)) for node in nodes}
    return {text: ColumnType.of(each) for text, each in found.items() if has_values(each)} or None


def refuse_lags(nodes: Sequence[Node], source: Source, states: States) -> None:
    """Refuse a call that reads the rows in order, since it would skip those outside a subset."""
    if not source.in_memory:
        return  # a stream takes no such call
    (table,) = source.tables()
    for node in states.live(nodes):
        if node.text in states.samples and reads_row_order(node, table, states):
            raise FormulaError(
                f"{node.text} depends on the order of the rows, and would skip those that subset "
                "leaves out. Add it to the data as a column first or, if it should skip them, "
                "pass the filtered data in place of subset."
            )


def value_on_whole(node: Node, source: Source) -> Any:
    """What Python would give for an expression on all the rows, which must be in memory."""
    source = source.select(columns_of(node))
    states = _learn_in_order(_stateful(walk(node)), source, columns_of(node))
    return plain_scalar(Scope(next(iter(source.tables())), states).argument(node))


def _stateful(parts: Iterable[Node]) -> list[Learned | PythonCall]:
    return list({p.text: p for p in parts if isinstance(p, Learned | PythonCall)}.values())


def _learn_in_order(
    pending: list[Learned | PythonCall], source: Source, columns: list[str]
) -> States:
    """Inner calls come first, as they do in ``pending``."""
    states = States({}, types=source.column_types(columns))
    while pending:
        transforms = [node for node in pending if isinstance(node, Learned)]
        waiting = {node.text for node in transforms}
        ready = [node for node in pending if waiting.isdisjoint(p.text for p in _below(node))]
        _call_python([node for node in ready if isinstance(node, PythonCall)], source, states)
        _learn([node for node in ready if isinstance(node, Learned)], source, states)
        pending = [node for node in pending if node not in ready]
    return states


def _below(node: Call) -> Iterator[Node]:
    return (part for child in node.children for part in walk(child))


def _learn(nodes: list[Learned], source: Source, states: States) -> None:
    if not nodes:
        return
    jobs = [(node, _settings(node, states, source.in_memory)) for node in nodes]
    summaries = source.reduce(partial(_summarise, jobs, states), _merge)
    for (node, options), summary in zip(jobs, summaries, strict=True):
        states.values[node.text] = _guarded(node, TRANSFORMS[node.name].finish, options, summary)


def _settings(node: Learned, states: States, whole: bool) -> dict[str, Any]:
    """The values of a transform's settings. A call that cannot be learnt is refused."""
    for key, child in node.options.items():
        if varies(child, states.values):
            raise FormulaError(f"In {node.text}, {key} is a setting: it cannot vary by row.")
    for child in node.args:
        if not varies(child, states.values):
            raise FormulaError(f"In {node.text}, {child.text} must give one value per row.")
    transform, constants = TRANSFORMS[node.name], Scope(_NO_ROWS, states)
    given = {key: constants.setting(child) for key, child in node.options.items()}
    options = {**transform.parameters, **given}
    if not whole and _guarded(node, transform.needs_whole_column, options):
        raise FormulaError(
            f"{node.text} needs exact quantiles, which data read in pieces cannot give. "
            + ("Give the knots: knots=[...]." if "knots" in options else "Give the number.")
        )
    return options


def _summarise(jobs: list[tuple[Learned, Any]], states: States, table: Table) -> list[Any]:
    scope = Scope(table, states)
    return [
        _guarded(node, TRANSFORMS[node.name].summarise, options, *map(scope.value, node.args))
        for node, options in jobs
    ]


def _merge(left: list[Any], right: list[Any]) -> list[Any]:
    with np.errstate(all="ignore"):
        return [a + b for a, b in zip(left, right, strict=True)]


def _guarded(node: Node, function: Any, *args: Any) -> Any:
    try:
        with np.errstate(all="ignore"):
            return function(*args)
    except Exception as error:
        raise failure(node.text, error) from None


def _call_python(nodes: list[PythonCall], source: Source, states: States) -> None:
    """Keep a sample of each call's values, or its whole result if that is not a value per row."""
    if not nodes:
        return
    if not source.in_memory:
        states.samples |= sample_stream(nodes, source, states)
        return
    (table,) = source.tables()
    for node in nodes:
        returned = Scope(table, states).call_result(node)
        if returned.rows is None:
            states.values[node.text] = plain_scalar(returned.result)
        elif len(table):
            states.samples[node.text] = take_sample(node, table, states)
            _refuse_outside_column(node, len(table), states)


def _refuse_outside_column(node: PythonCall, n_rows: int, states: States) -> None:
    """Refuse an array of the caller's that the call pairs with the rows."""
    for child in _below(node):
        as_long = isinstance(child, Constant) and _length(child.value) == n_rows > 1
        if as_long and _row_bound([node], states):
            raise FormulaError(
                f"In {node.text}, {child.text} has a value per row, and those come only from "
                "the data. Add it to the data as a column."
            )


def _row_bound(nodes: list[PythonCall], states: States) -> tuple[str, ...]:
    samples = states.samples
    return tuple(n.text for n in nodes if not works_row_by_row(n, samples[n.text], states))


def _length(value: Any) -> int | None:
    arrays = np.ndarray | pd.Series | pd.DataFrame
    is_array = isinstance(value, arrays) and value.ndim > 0
    return len(value) if is_array or isinstance(value, list) else None
