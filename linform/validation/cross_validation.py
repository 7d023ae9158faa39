"""Validates several formulas on the same rows and folds, and says what the caller should know."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Indices
from linform.data.opening import open_source
from linform.data.table import Table
from linform.design.design import Design
from linform.design.learning import bind_formula
from linform.design.model_frame import NO_GAPS, ModelFrame, RowCounts
from linform.design.part import Part
from linform.design.rows import Rows
from linform.errors import (
    DataError,
    LinformError,
    LinformWarning,
    MissingDataWarning,
    RankDeficiencyWarning,
    check_choice,
    counted,
    listing,
    warn,
)
from linform.expressions.evaluation import States
from linform.expressions.names import Namespace
from linform.expressions.nodes import Column, columns_of
from linform.inference.retransformation import retransformation_of
from linform.inference.scoring import UndeterminedRows
from linform.progress import track
from linform.solvers import Solver, describe, resolve
from linform.validation.folds import (
    Folds,
    ListedFolds,
    check_folds,
    is_labels,
    is_loo,
    is_splitter,
    labelled_folds,
    random_folds,
    splitter_folds,
)
from linform.validation.held_out import HeldOut, each_row_as_a_fold, k_fold, leave_one_out

# Without a closed form, leave-one-out takes time in the square of the rows.
_MOST_REFITS = 10_000


def compare(
    formulas: Any,
    data: Any,
    folds: Any,
    seed: int,
    method: Any,
    *,
    weights: Any,
    missing: str,
    scale: str,
) -> pd.DataFrame:
    """The table of ``lf.cross_validate``."""
    texts, solvers = _texts(formulas), _solvers(method)
    check_folds(folds, seed)
    check_choice("missing", missing, ("warn", "drop", "raise"))
    source, namespace = open_source(data), Namespace.of_caller()
    source.use_at_once()
    reserved = [folds] if isinstance(folds, str) and not is_loo(folds) else []
    models = [
        bind_formula(text, source, namespace, weights=weights, missing="drop", reserved=reserved)
        for text in texts
    ]
    notes = _response_notes(models, scale)
    fold_column = None
    if is_labels(folds):
        labelled = [rows.with_column("folds", folds) for rows in models]
        models, fold_column = [rows for rows, _ in labelled], labelled[0][1]
    models, row_counts = _on_common_rows(models, missing)
    if row_counts.dropped and missing == "warn":
        notes.append(_dropped_note(row_counts))

    dealt: Folds | ListedFolds | None = None
    if fold_column is not None:
        dealt = labelled_folds(models[0], fold_column)
    elif is_splitter(folds):
        dealt = splitter_folds(models[0], folds)
    elif not is_loo(folds):
        dealt = random_folds(int(folds), seed, row_counts)
    pairs = list(product(models, solvers))
    results = [
        _leave_one_out(rows, solver, scale) if dealt is None else k_fold(rows, solver, dealt, scale)
        for rows, solver in track(pairs, "Formulas", len(pairs))
    ]
    if dealt is not None and fold_column is None:  # these folds go by the rows' positions
        for rows in models:
            rows.source.require_fixed_order()
    for note in (*notes, *_undetermined_notes(results), *_formula_notes(results)):
        warn(note)
    index = pd.Index(texts, name="formula")
    if isinstance(method, list | tuple):
        names = [describe(solver) for solver in solvers]
        index = pd.MultiIndex.from_product([texts, names], names=["formula", "method"])
    values = np.array([[each.e_in, each.e_out, each.e_out_se] for each in results])
    return pd.DataFrame(values, index, ["e_in", "e_out", "e_out_se"])


def _texts(formulas: Any) -> list[str]:
    is_one = isinstance(formulas, str | Mapping | pd.DataFrame)
    texts = list(formulas) if isinstance(formulas, Iterable) and not is_one else [formulas]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise LinformError(
            'formulas must be a formula or a list of them, such as ["y ~ x", "y ~ poly(x, 2)"].'
        )
    return [str(text) for text in texts]


def _solvers(method: Any) -> list[Solver]:
    methods = method if isinstance(method, list | tuple) else [method]
    if not methods:
        raise LinformError('method must be a method or a list of them, such as ["qr", "ridge"].')
    return [resolve(each) for each in methods]


def _leave_one_out(rows: Rows, solver: Solver, scale: str) -> HeldOut:
    if len(rows) < 2:
        raise DataError("There is only 1 row, so leaving it out leaves none to train on.")
    is_least_squares = getattr(solver, "is_least_squares", False)
    if is_least_squares and retransformation_of(rows.design, scale) is None:
        return leave_one_out(rows, solver)
    if len(rows) > _MOST_REFITS:
        cause = 'scale="response"' if is_least_squares else describe(solver)
        raise LinformError(
            f'folds="loo" has no closed form for {cause}, and would take {len(rows):,} fits. '
            "Use folds=10."
        )
    return each_row_as_a_fold(rows, solver, scale)


def _on_common_rows(models: list[Rows], missing: str) -> tuple[list[Rows], RowCounts]:
    """Each formula on the rows in which no formula lacks a value, and the count of those."""
    designs = [rows.design for rows in models]
    for name in columns_of(*(node for design in designs for node in design.nodes(True))):
        models = [rows.with_column("The formula", name)[0] for rows in models]
    joint = partial(_joint_frame, designs, models[0].weights)
    row_counts = models[0].source.reduce(partial(_common_counts, joint), operator.add)
    row_counts.check(missing)
    counts, common = replace(row_counts, dropped=NO_GAPS), []
    for rows in models:
        loses_none = not row_counts.dropped or (rows.counts and len(rows.counts) == len(counts))
        kept = rows if loses_none else rows.subset(partial(_common_rows, joint))
        common.append(kept.with_counts(counts))
    return common, row_counts


def _joint_frame(designs: Sequence[Design], weights: str | None, table: Table) -> ModelFrame:
    # States are keyed by the expression's text, so those of several formulas do not clash.
    states = States(
        {text: state for each in designs for text, state in each.states.values.items()},
        types={name: kind for each in designs for name, kind in each.column_types.items()},
    )
    nodes = [node for each in designs for node in each.nodes(True)]
    return ModelFrame(table, states, nodes, weights)


def _common_counts(joint: Callable[[Table], ModelFrame], table: Table) -> RowCounts:
    frame = joint(table)
    return RowCounts.of(frame, frame.complete)


def _common_rows(joint: Callable[[Table], ModelFrame], part: Part) -> Indices:
    complete = joint(part.table).complete
    return np.arange(len(part.table)) if complete is None else complete


def _dropped_note(row_counts: RowCounts) -> LinformWarning:
    dropped = row_counts.dropped.n_rows
    return MissingDataWarning(
        f"Dropped {dropped:,} of {counted(dropped + len(row_counts), 'row')} for missing values "
        f'({row_counts.dropped}), for every formula alike. missing="drop" silences this.'
    )


def _response_notes(formulas: Sequence[Rows], scale: str) -> list[LinformWarning]:
    responses: dict[str, str] = {}
    for rows in formulas:
        response, back = rows.design.response, retransformation_of(rows.design, scale)
        column = response.node.name if isinstance(response.node, Column) else response.node.text
        responses |= {column: response.code} if back is None else {back.column: back.column}
    if len(responses) == 1:
        return []
    return [
        LinformWarning(
            f"The formulas have different responses ({listing(responses.values())}). Each error "
            "is in its own response's units, so compare only those that share one. A column and "
            'its logarithm compare under scale="response".'
        )
    ]


def _undetermined_notes(results: Sequence[HeldOut]) -> list[LinformWarning]:
    most: dict[str, UndeterminedRows] = {}
    for result in sorted(results, key=lambda each: each.undetermined.count):
        if result.undetermined.count:
            most[result.estimate.design.formula] = result.undetermined
    if not most:
        return []
    counts = listing(
        f"{counted(rows.count, 'row')} for {formula!r} (index {listing(rows.labels)})"
        for formula, rows in most.items()
    )
    return [
        RankDeficiencyWarning(
            f"The training rows do not determine the prediction of some held-out rows: {counts}. "
            "They are scored all the same. A level that the training rows lack gets the average "
            'over their levels, as under unseen="mean", and anything else goes by the shortest '
            "solution on standardised columns. Merge the rare levels, or use fewer terms."
        )
    ]


def _formula_notes(results: Sequence[HeldOut]) -> list[LinformWarning]:
    """Each warning about the fits on all rows, once, with the formulas that it concerns."""
    found: dict[tuple[type[LinformWarning], str], dict[str, None]] = {}
    for result in results:
        for note in result.estimate.notes:
            found.setdefault((type(note), str(note)), {})[result.estimate.design.formula] = None
    return [
        kind(f"For {listing(map(repr, texts))}: {text}") for (kind, text), texts in found.items()
    ]
