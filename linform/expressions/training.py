"""Learns from the training rows what expressions need before they can work row by row."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linform.data.source import Source
from linform.data.table import Table
from linform.errors import FormulaError
from linform.expressions.deferred import failure
from linform.expressions.nodes import (
    Call,
    Constant,
    Foreign,
    Learned,
    Node,
    columns_of,
    varies,
    walk,
)
from linform.expressions.operands import plain_scalar
from linform.expressions.probing import sample_of, works_row_by_row
from linform.expressions.scope import Scope
from linform.expressions.states import States
from linform.expressions.transforms import TRANSFORMS

_NO_STATES = States({})
_NO_ROWS = Table({}, pd.RangeIndex(0))


def learn_states(nodes: Sequence[Node], source: Source) -> States:
    """One pass per level of nested transforms, and none if there is nothing to learn."""
    calls = [node for node in nodes if isinstance(node, Call)]
    pending = _stateful(calls)
    if not pending:
        return _NO_STATES
    states, sample = _learn_in_order(pending, source)
    for root in calls:
        if not varies(root, states.values):
            raise FormulaError(f"{root.text} does not give one value per row, as a term must.")
    live = {node.text: node for node in states.live(calls)}
    values = {text: states.values[text] for text in live if text in states.values}
    untested = [n for n in live.values() if isinstance(n, Foreign) and n.text not in values]
    return States(values, partial(_row_bound, untested, sample, states) if source.in_memory else ())


def value_on_whole(node: Node, source: Source) -> Any:
    """What Python would give for an expression on all the rows, which must be in memory."""
    source = source.select(columns_of(node))
    states, _ = _learn_in_order(_stateful([node]), source)
    return plain_scalar(Scope(next(iter(source.tables())), states).argument(node))


def _stateful(nodes: Sequence[Node]) -> list[Learned | Foreign]:
    parts = (part for node in nodes for part in walk(node))
    return list({p.text: p for p in parts if isinstance(p, Learned | Foreign)}.values())


def _learn_in_order(pending: list[Learned | Foreign], source: Source) -> tuple[States, Table]:
    """The states, inner calls first, and the rows on which foreign calls were made."""
    states = States({})
    others = [node for node in pending if isinstance(node, Foreign)]
    sample = sample_of(source, columns_of(*others)) if others else _NO_ROWS
    while pending:
        waiting = {node.text for node in pending}
        ready = [node for node in pending if waiting.isdisjoint(p.text for p in _below(node))]
        _learn([node for node in ready if isinstance(node, Learned)], source, states)
        for node in ready:
            if isinstance(node, Foreign):
                _examine(node, sample, states, source.in_memory)
        pending = [node for node in pending if node not in ready]
    return states, sample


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


def _examine(node: Foreign, table: Table, states: States, whole: bool) -> None:
    """Freeze a result that is not a value per row, and refuse what cannot be fitted."""
    outcome = Scope(table, states).outcome(node)
    if not whole:
        if not works_row_by_row(node, table, states):
            raise FormulaError(
                f"{node.text} depends on the other rows, which data read in pieces cannot give. "
                "Add it to the data as a column, and fit on that."
            )
    elif outcome.rows is None:
        states.values[node.text] = plain_scalar(outcome.result)
    else:
        for child in _below(node):
            as_long = isinstance(child, Constant) and _length(child.value) == len(table) > 1
            if as_long and not works_row_by_row(node, table, states):
                raise FormulaError(
                    f"In {node.text}, {child.text} has a value per row, and those come only from "
                    "the data. Add it to the data as a column."
                )


def _row_bound(nodes: list[Foreign], table: Table, states: States) -> tuple[str, ...]:
    return tuple(node.text for node in nodes if not works_row_by_row(node, table, states))


def _length(value: Any) -> int | None:
    arrays = np.ndarray | pd.Series | pd.DataFrame
    is_array = isinstance(value, arrays) and value.ndim > 0
    return len(value) if is_array or isinstance(value, list) else None
