"""A fold's training fit, its errors on the held-out rows, and refitting fold by fold."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import isnan
from typing import Any

import numpy as np

from linform import limits
from linform.arrays import Floats, Indices, Mask
from linform.design.design import Design
from linform.design.model_frame import ROWS_LISTED, RowCounts
from linform.design.part import Part
from linform.design.rows import Rows
from linform.design.unseen import LevelWeights
from linform.errors import DataError
from linform.inference.estimate import Estimate
from linform.inference.prediction import fitted_means, level_weights
from linform.inference.regression import regress
from linform.inference.retransformation import Retransformation
from linform.inference.scoring import UndeterminedRows
from linform.linalg.predictor import Predictor
from linform.progress import track
from linform.solvers import Ridge, Solver
from linform.validation.folds import Folds, ListedFolds

#: As its penalty vanishes, ridge gives the shortest least-squares solution on standardised columns.
SHORTEST = Ridge(0.0)
# This many refits share their passes.
_FOLDS_PER_PASS = 32


@dataclass(frozen=True)
class FoldError:
    """Σwe² and Σw over held-out rows. The first is NaN if some row needs the shortest solution."""

    squared: float = 0.0
    weight: float = 0.0
    undetermined: UndeterminedRows = field(default_factory=UndeterminedRows)

    def __add__(self, other: "FoldError") -> "FoldError":
        return FoldError(
            self.squared + other.squared,
            self.weight + other.weight,
            self.undetermined + other.undetermined,
        )


@dataclass(frozen=True, eq=False)
class TrainingFit:
    """What predicts a fold. It holds no rows, so it can travel to workers.

    Attributes
    ----------
    levels
        The training rows' weight in each level. A level that has none is averaged by these.
    back
        The way to the response's own units, with the training rows' smearing factor.
    shortest
        Stands in where ``predictor`` gives NaN.
    """

    design: Design
    predictor: Predictor
    levels: LevelWeights
    back: Retransformation | None
    shortest: Predictor | None = None

    @classmethod
    def of(
        cls, estimate: Estimate, scale: str, levels: LevelWeights | None = None
    ) -> "TrainingFit":
        """Given ``levels`` spare a pass, unless singletons were dropped since they were summed."""
        if levels is None or estimate.singletons:
            levels = estimate.once(level_weights)
        back = Retransformation.of(estimate, scale)
        return cls(estimate.design, estimate.predictor, levels, back)

    def with_shortest(self, solve: Callable[[Solver], Estimate]) -> "TrainingFit":
        """``solve`` fits the training rows again. Absorbed effects keep their normalisation."""
        shortest = self.predictor
        if shortest.null is not None and self.design.n_columns <= limits.DIRECT_COLUMNS:
            shortest = solve(SHORTEST).predictor
        return replace(self, shortest=replace(shortest, null=None, checks_levels=False))

    def score(self, held: Part) -> FoldError:
        squares, weights, is_undetermined = self.squared_errors(held)
        undetermined = undetermined_rows(held, is_undetermined)
        return FoldError(float(squares.sum()), float(weights.sum()), undetermined)

    def squared_errors(self, held: Part) -> tuple[Floats, Floats, Mask]:
        """Each row's we², its w, and whether the training rows leave its prediction open."""
        if not len(held):
            return np.zeros(0), np.zeros(0), np.zeros(0, bool)
        held = self.design.part_of(held.frame, True, self.levels)
        self.design.absorb(held, self.levels)
        errors = self._errors(held, self.predictor)
        is_undetermined = np.isnan(errors)
        if self.shortest is not None:
            errors[is_undetermined] = self._errors(held, self.shortest)[is_undetermined]
        is_undetermined |= held.has_unseen_level()
        weights = held.weights_or_ones()
        errors[weights == 0], is_undetermined[weights == 0] = 0, False
        return weights * errors * errors, weights, is_undetermined

    def _errors(self, held: Part, predictor: Predictor) -> Floats:
        if self.back is None:
            return held.collect(predictor.error, predictor.mean_blocks)
        return self.back.observed(held) - self.back.mean(fitted_means(held, predictor))


def undetermined_rows(held: Part, is_undetermined: Mask) -> UndeterminedRows:
    positions = np.flatnonzero(is_undetermined)
    labels = held.table.index.take(held.in_table(positions[:ROWS_LISTED]))
    return UndeterminedRows(len(positions), tuple(labels.tolist()))


@dataclass(frozen=True, eq=False)
class Refits:
    """Fits training rows as `regress` fits any. With the folds' ``grams`` that needs no pass."""

    rows: Rows
    folds: Folds | ListedFolds
    grams: Floats | None
    solver: Solver
    scale: str

    def errors(self, codes: Indices) -> dict[int, FoldError]:
        found: dict[int, FoldError] = {}
        batches = np.split(codes, range(_FOLDS_PER_PASS, len(codes), _FOLDS_PER_PASS))
        for batch in track(batches if len(codes) else [], "Fitting folds", len(batches)):
            found |= self._batch_errors(batch.tolist())
        return found

    def _batch_errors(self, codes: list[int]) -> dict[int, FoldError]:
        counted = self.rows.reduce(partial(_count_training, self.folds, codes), _add_by_fold)
        solve = {code: partial(self._regress, code, counted[code]) for code in codes}
        fits = {
            code: TrainingFit.of(solve[code](self.solver), self.scale, counted[code].levels)
            for code in track(codes, "Folds", len(codes))
        }
        errors = self.rows.reduce(partial(_score, self.folds, fits), _add_by_fold)
        unsettled = [code for code in codes if isnan(errors[code].squared)]
        if fits := {code: fits[code].with_shortest(solve[code]) for code in unsettled}:
            errors |= self.rows.reduce(partial(_score, self.folds, fits), _add_by_fold)
        return errors

    def _regress(self, code: int, training: "_TrainingCounts", solver: Solver) -> Estimate:
        if not training.counts.nobs:
            raise DataError(
                "A fold has no row to train on: each lacks a value or has zero weight. Choose "
                "other folds, or leave those rows out of the data."
            )
        rows = self.rows.subset(partial(_training_rows, self.folds, code))
        rows, grams = rows.with_counts(training.counts), self.grams
        if grams is not None:
            # A sum, unlike a difference, leaves exact zeros for a level that only the fold has.
            rows = rows.with_gram(grams[:code].sum(axis=0) + grams[code + 1 :].sum(axis=0))
        return regress(rows, solver)[0]


@dataclass(frozen=True, eq=False)
class _TrainingCounts:
    counts: RowCounts
    levels: LevelWeights

    def __add__(self, other: "_TrainingCounts") -> "_TrainingCounts":
        return _TrainingCounts(self.counts + other.counts, self.levels + other.levels)


def _count_training(
    folds: Folds | ListedFolds, codes: list[int], part: Part
) -> dict[int, _TrainingCounts]:
    parts = ((code, part.take(folds.training(code, part))) for code in codes)
    return {code: _TrainingCounts(own.row_counts(), own.level_weights()) for code, own in parts}


def _score(
    folds: Folds | ListedFolds, fits: Mapping[int, TrainingFit], part: Part
) -> dict[int, FoldError]:
    return {code: fit.score(part.take(folds.held_out(code, part))) for code, fit in fits.items()}


def _add_by_fold(first: dict[int, Any], second: dict[int, Any]) -> dict[int, Any]:
    return {code: each + second[code] for code, each in first.items()}


def _training_rows(folds: Folds | ListedFolds, code: int, part: Part) -> Indices:
    rows: Indices = part.in_table(folds.training(code, part))
    return rows
