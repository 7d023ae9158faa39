"""Learns a design from a formula and data: the transforms' states, the levels and the centres."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from linform.data.columns import as_floats, kind_of
from linform.data.misreading import why_absent
from linform.data.opening import open_source
from linform.data.source import Source
from linform.data.table import Table
from linform.design.absorbed_factor import AbsorbedFactor
from linform.design.centring import Centre, choose_centres
from linform.design.design import Design, monomials_of
from linform.design.model_frame import ModelFrame, RowCounts
from linform.design.rows import Rows
from linform.design.terms import Instruments, Variable
from linform.design.unseen import Unseen
from linform.design.variables import ValueSummary, make_variable, response_variable, summarise
from linform.errors import DataError, FormulaError, check_choice
from linform.expressions.evaluation import States
from linform.expressions.names import Namespace
from linform.expressions.nodes import Column
from linform.expressions.row_independence import check_new_rows
from linform.expressions.training import learn_states, refuse_lags
from linform.formula.compiler import Compiled, compile_formula


def bind_formula(
    formula: str,
    data: Any,
    namespace: Namespace,
    *,
    subset: Any = None,
    weights: Any = None,
    missing: str = "warn",
    reserved: Sequence[str] = (),
    instrumented: bool = False,
) -> Rows:
    """Parse the formula, learn its design from the data, and give the rows to fit under it.

    ``reserved`` names further columns that ``.`` does not stand for. The formula must have
    instruments if ``instrumented``, and else must not.
    """
    check_choice("missing", missing, ("warn", "drop", "raise"))
    source = open_source(data)
    reserved = (*reserved, weights) if isinstance(weights, str) else tuple(reserved)
    compiled = compile_formula(formula, source, namespace, reserved)
    _check_instrumented(compiled, instrumented)
    selected = source.select(compiled.columns, subset)
    source_warnings = selected.misreadings()
    selected, weights = _with_weights(selected, weights)
    if weights and weights not in reserved and compiled.formula.dot:
        # Weights that were given as values may be a column all the same.
        others = set(compiled.formula.dot).intersection(compiled.columns)
        if same := _columns_equal_to(weights, others, selected):
            compiled = compile_formula(formula, source, namespace, (*reserved, *same))
    source = selected

    nodes = [each.node for each in (compiled.response, *compiled.expressions.values())]
    nodes += [node for term in compiled.absorbed.values() for node in term]
    states = learn_states(nodes, compiled.columns, source)
    if subset is not None:
        refuse_lags(nodes, source, states)
    read: Callable[[Table], ModelFrame] = partial(
        ModelFrame, states=states, nodes=nodes, weights=weights
    )
    frame = read(next(iter(source.tables()))) if source.in_memory else None
    first = source.first(
        partial(_first_partition, compiled, read if frame is None else lambda _: frame)
    )
    # A stream needs a pass of its own only for its levels. Otherwise it is counted as it is fitted.
    if first and (source.in_memory or not first.summary.has_factor):
        summary, counted = first.summary, source.in_memory
    else:
        summary, counted = source.reduce(partial(_summary, compiled, read), operator.add), True
    if counted:
        summary.row_counts.check(missing)
    assert first  # or else there is no row to fit, which was just refused

    design = _design(formula, compiled, states, first, summary)
    row_counts = summary.row_counts if counted else None
    return Rows(
        design,
        source,
        weights,
        missing,
        required=tuple(nodes) if instrumented else (),
        source_notes=source_warnings,
        counts=row_counts,
        frame=frame,
    )


def new_rows(
    design: Design,
    data: Any,
    *,
    response: bool = False,
    unseen: Unseen = "raise",
    weights: Any = None,
) -> Rows:
    """Rows to predict or score. One that lacks a value, or has an unseen level, is not usable."""
    nodes = design.nodes(response)
    design.states.require_portable(nodes)
    source = open_new_rows(data)
    live = design.states.live(nodes)
    names = [*dict.fromkeys(node.name for node in live if isinstance(node, Column))]
    present = set(source.columns)
    for name in names:
        if name not in present:
            raise DataError(
                f"The new rows have no column {name!r}. {why_absent(name, source.peek())}"
            )
    source, weights = _with_weights(source.select(names), weights)
    check_new_rows(nodes, source, design.states)
    return Rows(design, source, weights, response=response, unseen=unseen)


def open_new_rows(data: Any) -> Source:
    """Data that is read at once, so that nothing need guard it from later edits."""
    source = open_source(data)
    if source is not data:
        source.use_at_once()
    return source


def _check_instrumented(compiled: Compiled, instrumented: bool) -> None:
    if compiled.formula.instruments and not instrumented:
        raise FormulaError(
            "This formula has instruments, after its second '~', and only lf.iv takes those. "
            "Use lf.iv(formula, data).fit()."
        )
    if instrumented and not compiled.formula.instruments:
        raise FormulaError(
            "lf.iv needs instruments: write y ~ x | d ~ z, where z is the instrument for d, or "
            "y ~ x | firm | d ~ z with absorbed effects. Without any, use lf.ols."
        )


def _with_weights(source: Source, weights: Any) -> tuple[Source, str | None]:
    return (source, None) if weights is None else source.with_column("weights", weights)


def _columns_equal_to(column: str, names: set[str], source: Source) -> set[str]:
    """The first partition rules out nearly all, so a pass over the others is seldom needed."""
    names = source.first(partial(_equal_in_table, column, names)) or set()
    return names and source.reduce(partial(_equal_in_table, column, names), operator.and_)


def _equal_in_table(column: str, names: set[str], table: Table) -> set[str]:
    if kind_of(table.values(column)) == "label":
        return set()
    wanted = as_floats(table.values(column))
    numeric = (name for name in names if kind_of(table.values(name)) != "label")
    return {n for n in numeric if np.array_equal(as_floats(table.values(n)), wanted, True)}


@dataclass(frozen=True)
class _DataSummary:
    """Some rows, counted, and each expression's ``values`` in them, unless none is complete."""

    row_counts: RowCounts
    values: dict[str, ValueSummary]

    @classmethod
    def of(cls, compiled: Compiled, frame: ModelFrame) -> "_DataSummary":
        row_counts = RowCounts.of(frame, frame.complete)
        expressions = compiled.expressions if len(row_counts) else {}
        return cls(row_counts, {code: summarise(each, frame) for code, each in expressions.items()})

    @property
    def has_factor(self) -> bool:
        return any(seen.levels for seen in self.values.values())

    def __add__(self, other: "_DataSummary") -> "_DataSummary":
        both = self.values.keys() & other.values.keys()
        merged = {code: self.values[code].merged(other.values[code], code) for code in both}
        return _DataSummary(self.row_counts + other.row_counts, self.values | other.values | merged)


def _summary(compiled: Compiled, read: Callable[[Table], ModelFrame], table: Table) -> _DataSummary:
    return _DataSummary.of(compiled, read(table))


class _FirstPartition(NamedTuple):
    """What the first partition with a row to fit tells of all of them."""

    summary: _DataSummary
    response: Variable
    centres: tuple[Centre, ...]


def _first_partition(
    compiled: Compiled, read: Callable[[Table], ModelFrame], table: Table
) -> _FirstPartition | None:
    frame = read(table)
    summary = _DataSummary.of(compiled, frame)
    if not summary.row_counts.nobs:
        return None
    response = response_variable(compiled.response, frame)
    regressors = compiled.formula.regressors
    numeric = (
        make_variable(compiled.expressions[code], seen)
        for code, seen in summary.values.items()
        if code in regressors and not seen.levels
    )
    centres = choose_centres(monomials_of(numeric, (response,)), frame, frame.complete)
    return _FirstPartition(summary, response, centres)


def _design(
    formula: str, compiled: Compiled, states: States, first: _FirstPartition, summary: _DataSummary
) -> Design:
    expressions, terms = compiled.expressions.items(), compiled.formula.terms
    variables = {code: make_variable(each, summary.values[code]) for code, each in expressions}
    design = Design(formula, (first.response,), variables, terms, states, first.centres)
    if compiled.absorbed:
        design = replace(design, absorbed=tuple(starmap(AbsorbedFactor, compiled.absorbed.items())))
    # The width under treatment coding tells whether there is room for other contrast matrices.
    if asked := {code: each.contrast for code, each in expressions if each.contrast is not None}:
        design = design.recoded(asked)
    if compiled.formula.instruments:
        design = _with_instruments(design, compiled)
    design.check_width()
    return design


def _with_instruments(design: Design, compiled: Compiled) -> Design:
    """Set apart the variables that only the instruments use."""
    formula, regressors = compiled.formula, compiled.formula.regressors
    own = {code: each for code, each in design.variables.items() if code in regressors}
    others = {code: each for code, each in design.variables.items() if code not in regressors}
    instruments = Instruments(formula.endogenous, formula.instruments, others)
    return replace(design, variables=own, instruments=instruments)
