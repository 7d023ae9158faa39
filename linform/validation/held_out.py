"""One formula's error on held-out rows under one solver: by folds, or by leaving each row out.

Under least squares the folds' cross-products are summed once (``linalg.downdating``). A fold is
refitted if subtracting its sums might leave under nine digits, or its training rows lack a level.
Many such folds, of few rows or few levels, are deleted from the fit on all rows instead, for which
a stream of up to a million rows is brought into memory. Other solvers, absorbed effects, and folds
that do not divide the rows take a fit per fold.

Under absorbed effects, a held-out row that joins two unconnected sets gets the sum of its effects
as ``fixed_effects`` normalises them. The standard error of E_out is the SD of the folds' mean
squared errors over √folds, where unequal folds count by their rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import nan, sqrt

import numpy as np

from linform.arrays import Floats, Indices
from linform.design.part import Part
from linform.design.rows import Rows
from linform.errors import DataError
from linform.inference.diagnostics.influence import RowInfluence
from linform.inference.estimate import Estimate
from linform.inference.regression import regress
from linform.inference.retransformation import retransformation_of
from linform.inference.scoring import UndeterminedRows
from linform.inference.statistics import e_in
from linform.linalg.downdating import fold_grams, held_out_errors
from linform.linalg.moments import Moments
from linform.linalg.partitions import add_each
from linform.solvers import QR, Solver
from linform.validation.folds import Folds, ListedFolds, every_row, fold_totals, single_rows
from linform.validation.small_folds import deletion_errors, worth_deleting
from linform.validation.training import SHORTEST, FoldError, Refits, TrainingFit, undetermined_rows

# Up to this many columns, the folds' cross-products are the quickest way however small the folds.
_FEW_COLUMNS = 64


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The fit on all rows, the three columns of the table, and the rows that were left open."""

    estimate: Estimate
    e_in: float
    e_out: float
    e_out_se: float
    undetermined: UndeterminedRows


def k_fold(rows: Rows, solver: Solver, folds: Folds | ListedFolds, scale: str) -> HeldOut:
    """Score each fold by a fit on its training rows.

    Least squares mostly needs only each fold's cross-products. The rest is up to `_fitted_errors`.
    """
    summed, grams = np.empty(0, np.intp), None
    if isinstance(folds, Folds) and (summed := _worth_summing(rows, folds)).size == len(folds):
        # The folds' sums add up to those of the fit on all rows, which spares its pass.
        grams = fold_grams(rows, folds.split)
        rows = rows if grams is None else rows.with_gram(grams.sum(axis=0))
    estimate, _ = regress(rows, solver)
    back = retransformation_of(rows.design, scale)

    squared, weights, pending = np.zeros(len(folds)), np.zeros(len(folds)), np.arange(len(folds))
    if isinstance(folds, Folds) and len(summed) and _is_factored(estimate, solver) and not back:
        split = folds.split.among(summed)
        squared[summed], is_accurate = held_out_errors(rows, split, estimate.least_squares, grams)
        pending = np.setdiff1d(pending, summed[is_accurate])
        total = partial(fold_totals, folds.split, weighted=True)
        weights[:] = rows.reduce(total) if estimate.weighted else folds.sizes
    errors = _fitted_errors(estimate, Refits(rows, folds, grams, solver, scale), pending)
    squared[pending], weights[pending], undetermined = _unpacked(errors)

    fitted = e_in(estimate) if back is None else _e_in_of_column(estimate)
    means = _FoldMeans.of(squared, weights, _Units.of(estimate, fitted))
    return means.result(estimate, fitted, undetermined)


def leave_one_out(rows: Rows, solver: Solver) -> HeldOut:
    """For least squares, a row's held-out error is its residual / (1 - leverage).

    A row of leverage 1 is one that the others leave open. It is scored as a fold. A singleton of an
    absorbed factor is already held out of the fit on all rows.
    """
    estimate, _ = regress(rows, solver)
    if estimate.is_wide and not rows.is_wide:
        return each_row_as_a_fold(rows, solver, "model")
    units = _Units.of(estimate, e_in(estimate))
    measure = partial(_press_means, RowInfluence.of(estimate), units)
    means, positions = estimate.rows.reduce(measure, lambda a, b: (a[0] + b[0], a[1] | b[1]))

    folds = single_rows(positions)
    refits = Refits(rows, folds, None, solver, "model")
    squared, weights, undetermined = _unpacked(
        _fitted_errors(estimate, refits, np.arange(len(folds)))
    )
    if len(folds):
        rows.source.require_fixed_order()
    means += _FoldMeans.of(squared, weights, units)
    if estimate.singletons:
        fit = TrainingFit.of(estimate, "model").with_shortest(lambda other: regress(rows, other)[0])
        measure_dropped = partial(_singleton_means, fit, units)
        more, dropped = estimate.rows.reduce(measure_dropped, add_each)
        means, undetermined = means + more, undetermined + dropped
    return means.result(estimate, e_in(estimate), undetermined)


def each_row_as_a_fold(rows: Rows, solver: Solver, scale: str) -> HeldOut:
    """Leave-one-out where it has no closed form."""
    result = k_fold(rows, solver, every_row(rows), scale)
    rows.source.require_fixed_order()
    return result


def _worth_summing(rows: Rows, folds: Folds) -> Indices:
    """The folds for which subtracting their cross-products is the quickest way."""
    codes = np.arange(len(folds))
    if rows.is_wide or rows.are_few or rows.design.absorbed:
        return codes[:0]
    if rows.design.n_columns <= _FEW_COLUMNS:
        return codes
    return np.setdiff1d(codes, worth_deleting(rows, folds, codes))


def _is_factored(estimate: Estimate, solver: Solver) -> bool:
    """Whether the solver gives least squares, and the fit has the factor that closed forms need."""
    return getattr(solver, "is_least_squares", False) and not estimate.is_wide


def _fitted_errors(estimate: Estimate, refits: Refits, codes: Indices) -> dict[int, FoldError]:
    """By each fold's own coefficients: from deletion where that pays, and else from a refit."""
    found, folds = {}, refits.folds
    if _is_factored(estimate, refits.solver):
        refits = replace(refits, solver=QR())  # the normal equations would refuse a lacking level
        if isinstance(folds, Folds):
            small = worth_deleting(refits.rows, folds, codes)
            found = deletion_errors(estimate, folds, small, refits.scale)
    elif getattr(refits.solver, "is_least_squares", False):
        refits = replace(refits, solver=SHORTEST)  # there are far more columns than rows
    return found | refits.errors(np.setdiff1d(codes, list(found)))


def _unpacked(errors: Mapping[int, FoldError]) -> tuple[Floats, Floats, UndeterminedRows]:
    """In the order of the folds."""
    ordered = [errors[code] for code in sorted(errors)]
    squared, weights = np.array([(each.squared, each.weight) for each in ordered]).reshape(-1, 2).T
    return squared, weights, sum((each.undetermined for each in ordered), UndeterminedRows())


def _e_in_of_column(estimate: Estimate) -> float:
    """In the units of the column whose logarithm is the response."""
    error = estimate.rows.reduce(partial(_score_all, TrainingFit.of(estimate, "response")))
    return error.squared / error.weight


def _score_all(fit: TrainingFit, part: Part) -> FoldError:
    return fit.score(part.take(np.arange(len(part))))


@dataclass(frozen=True)
class _Units:
    """A typical squared error and weight. In the data's units, their squares could overflow."""

    error: float
    weight: float

    @classmethod
    def of(cls, estimate: Estimate, e_in: float) -> "_Units":
        return cls(e_in or estimate.tss / estimate.response.weight or 1.0, estimate.response.weight)


@dataclass(frozen=True, eq=False)
class _FoldMeans:
    """The moments of the folds' mean squared errors m, under their weights w and under w²."""

    by_weight: Moments
    by_square: Moments
    count: int
    units: _Units

    @classmethod
    def of(cls, squared: Floats, weights: Floats, units: _Units) -> "_FoldMeans":
        """From each fold's Σwe² and Σw."""
        counts = weights > 0
        means = squared[counts] / weights[counts] / units.error
        shares = weights[counts] / units.weight
        return cls(Moments.of(means, shares), Moments.of(means, shares**2), len(means), units)

    def __add__(self, other: "_FoldMeans") -> "_FoldMeans":
        moments = self.by_weight + other.by_weight, self.by_square + other.by_square
        return _FoldMeans(*moments, self.count + other.count, self.units)

    def result(self, estimate: Estimate, e_in: float, undetermined: UndeterminedRows) -> HeldOut:
        """e_out = Σwm / Σw over k folds, with the variance k/(k - 1)·Σw²(m - e_out)² / (Σw)².

        For folds of equal weight, the standard error is the SD of m over √k.
        """
        if not self.count:
            raise DataError("No row with a weight was held out. Choose other folds.")
        mean, squares, unit = self.by_weight.mean, self.by_square, self.units.error
        spread = squares.centered + squares.weight * (squares.mean - mean) ** 2
        error = sqrt(spread * self.count / (self.count - 1)) if self.count > 1 else nan
        return HeldOut(
            estimate, e_in, unit * mean, unit * error / self.by_weight.weight, undetermined
        )


def _press_means(
    influence: RowInfluence, units: _Units, part: Part
) -> tuple[_FoldMeans, dict[int, Indices]]:
    """Those of the rows whose leverage is not 1, and the others as `single_rows` takes them."""
    (errors,) = influence.collect(part, ["resid_press"])
    weights = part.weights_or_ones()
    is_undetermined = np.isnan(errors)
    means = _FoldMeans.of(weights * errors * errors, np.where(is_undetermined, 0.0, weights), units)
    return means, {part.table.number: part.in_table(np.flatnonzero(is_undetermined))}


def _singleton_means(
    fit: TrainingFit, units: _Units, part: Part
) -> tuple[_FoldMeans, UndeterminedRows]:
    singletons = np.empty(0, np.intp) if part.singletons is None else part.singletons
    held = part.subset(singletons)
    squares, weights, is_undetermined = fit.squared_errors(held)
    return _FoldMeans.of(squares, weights, units), undetermined_rows(held, is_undetermined)
