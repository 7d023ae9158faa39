"""Scores many small folds of a least-squares fit by deleting each from the fit on all rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from linform.arrays import Floats, Indices
from linform.design.features import FEWEST_ROWS, FeatureMap
from linform.design.gathering import GATHERED_ROWS, gathered
from linform.design.model_frame import ROWS_LISTED
from linform.design.part import Part
from linform.design.rows import Rows
from linform.design.unseen import LevelWeights
from linform.inference.estimate import Estimate
from linform.inference.retransformation import Retransformation, retransformation_of
from linform.inference.scoring import UndeterminedRows
from linform.linalg.deletion import Deleted, FoldPredictor, RowDeletion, count_features
from linform.progress import track
from linform.validation.folds import Folds
from linform.validation.training import FoldError, TrainingFit

# So few refits are as cheap as deletion, which sets up like a fit.
_FEW_FOLDS = 8
# Deletion pays for a fold of up to this many rows or features, or this share of the columns.
_FEW_ROWS, _SHARE_OF_COLUMNS = 64, 0.25
# The bounds on a batch: its folds, and the cells of its largest array.
_BATCH_FOLDS, _BATCH_CELLS = 128, 2**20


def worth_deleting(rows: Rows, folds: Folds, codes: Indices) -> Indices:
    """Those of these folds that are small, if they are many and the rows fit in memory."""
    can_gather = rows.source.in_memory or len(rows) <= GATHERED_ROWS
    codes = codes[folds.sizes[codes] <= FEWEST_ROWS]  # each must fit in one block
    if len(codes) <= _FEW_FOLDS or not can_gather or rows.design.absorbed:
        return codes[:0]
    most = max(_FEW_ROWS, _SHARE_OF_COLUMNS * rows.design.n_columns)
    is_small = folds.sizes[codes] <= most
    if not is_small.all() and len(rows.design.feature_map.dense) <= most:
        is_small[~is_small] = count_features(rows, folds.split.among(codes[~is_small])) <= most
    return codes[is_small] if is_small.sum() > _FEW_FOLDS else codes[:0]


def deletion_errors(
    estimate: Estimate, folds: Folds, codes: Indices, scale: str
) -> dict[int, FoldError]:
    """The errors of these folds. One is missing from the result if only a refit is accurate."""
    if not len(codes):
        return {}
    rows = estimate.rows
    fold_of_row = np.concatenate(rows.reduce(partial(_fold_codes, folds)))
    if not rows.source.in_memory:
        rows = gathered(rows, Part.usable_positions)
        estimate.rows.source.require_fixed_order()
    back = retransformation_of(estimate.design, scale)
    return rows.reduce(partial(_delete_each, estimate, fold_of_row, codes, back))


def _delete_each(
    estimate: Estimate,
    fold_of_row: Indices,
    codes: Indices,
    back: Retransformation | None,
    part: Part,
) -> dict[int, FoldError]:
    """``part`` holds all rows."""
    with_weight = fold_of_row if part.weights is None else fold_of_row[part.weights > 0]
    if (with_weight == with_weight[0]).all():
        return {}  # a fold has no row to train on, which a refit says
    deletion = RowDeletion(estimate.rows, part, estimate.least_squares)
    levels, leave_open = part.level_weights(), set()
    found: dict[int, FoldError] = {}
    batches = list(_batches(fold_of_row, codes, estimate.design.feature_map))
    for batch, positions in track(batches, "Folds", len(batches)):
        deleted = deletion.without(positions)
        if back is not None:
            # On the logarithm's scale, the smearing factor adds to the constant.
            shifts = np.log(_smearing(back, deleted.predictor, part, positions)) / back.log_of_base
            deleted.predictor.coef[estimate.design.layout.ones] += shifts
        errors = _score(estimate, deletion, deleted, levels, back, part.take(positions.ravel()))
        found |= {int(batch[fold]): errors[fold] for fold in np.flatnonzero(deleted.is_accurate)}
        leave_open.update(batch[deleted.is_open.any(axis=1)].tolist())
    if leave_open and not deletion.were_open():
        return {code: error for code, error in found.items() if code not in leave_open}
    return found


def _batches(
    fold_of_row: Indices, codes: Indices, features: FeatureMap
) -> Iterator[tuple[Indices, Indices]]:
    """g folds of m rows each, and their rows' positions (g, m)."""
    chosen = np.flatnonzero(np.isin(fold_of_row, codes))
    by_fold = chosen[fold_of_row[chosen].argsort(kind="stable")]
    sizes = np.bincount(fold_of_row[chosen])[codes]
    starts, n_features = sizes.cumsum() - sizes, features.n_coded + len(features.dense)
    for size in np.unique(sizes).tolist():
        most_present = min(len(features.dense) + size * len(features.dummies), n_features)
        count = min(_BATCH_FOLDS, FEWEST_ROWS // size, _BATCH_CELLS // (most_present * n_features))
        same = np.flatnonzero(sizes == size)
        for batch in np.split(same, range(0, len(same), max(count, 1))[1:]):
            yield codes[batch], by_fold[starts[batch, None] + np.arange(size)]


def _score(
    estimate: Estimate,
    deletion: RowDeletion,
    deleted: Deleted,
    levels: LevelWeights,
    back: Retransformation | None,
    held: Part,
) -> list[FoldError]:
    """For each fold of a batch. ``held`` has their rows, one fold after another."""
    count, size = deleted.steps.shape
    weights = held.weights_or_ones()
    levels = levels.without_folds(held.levels, weights, np.arange(count).repeat(size))
    fit = TrainingFit(estimate.design, deleted.predictor, levels, back)
    squares, _, is_undetermined = fit.squared_errors(held)
    if len(unsettled := np.unique(np.flatnonzero(np.isnan(squares)) // size)):
        shortest = deletion.shortest(deleted, unsettled, estimate.design.intercept)
        squares = replace(fit, shortest=shortest).squared_errors(held)[0]

    squares, weights = squares.reshape(count, size), weights.reshape(count, size)
    is_undetermined = is_undetermined.reshape(count, size)
    is_listed = is_undetermined & (is_undetermined.cumsum(axis=1) <= ROWS_LISTED)
    labels = iter(held.index[is_listed.ravel()].tolist())
    undetermined = (
        UndeterminedRows(total, tuple(islice(labels, min(total, ROWS_LISTED))))
        for total in is_undetermined.sum(axis=1).tolist()
    )
    return [
        *map(FoldError, squares.sum(axis=1).tolist(), weights.sum(axis=1).tolist(), undetermined)
    ]


def _smearing(
    back: Retransformation, predictor: FoldPredictor, part: Part, held_out: Indices
) -> Floats:
    """(g,): the smearing factor of the rows outside each of the folds ``held_out`` (g, m)."""
    folds = np.arange(len(held_out))[:, None]
    fold_of_row, (sums, totals) = np.full(len(part), -1), np.zeros((2, len(folds)))
    fold_of_row[held_out] = folds
    for block in predictor.blocks(part):
        weights = block.weigh(np.ones(len(block)))
        trains = (fold_of_row[block.rows] != folds) & (weights > 0)
        sums += np.where(trains, back.ratios(predictor.errors_under_each(block)), 0) @ weights
        totals += trains @ weights
    factors: Floats = sums / totals
    return factors


def _fold_codes(folds: Folds, part: Part) -> list[Indices]:
    return [folds.split.codes(part)]
