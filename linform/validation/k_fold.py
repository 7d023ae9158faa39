"""Held-out errors from each fold's cross-products, so that one pass serves all folds.

The training rows' sums are those of all rows less the fold's, and the fold's own sums give its
squared error. Both are taken in the basis that the fit on all rows found to be safe. A fold for
which that is not enough, as when it holds all rows of a level, is refitted.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from linform.arrays import Floats, Indices, Mask
from linform.design.observations import Observations
from linform.design.parts import TablePart
from linform.groups.coders import Among, Coder
from linform.groups.grams import batches, measure_grams
from linform.groups.stack import diagonals, pull_back, solve_stack, times
from linform.inference.estimate import estimate_fit, problem_of
from linform.linalg.conditioner import Conditioner
from linform.linalg.error_estimate import PROMISED_ERROR, errors_from_sums, summation_error
from linform.linalg.factorization import Factorization, row_norms
from linform.solvers import QR, Solver
from linform.validation.folds import Folds
from linform.validation.held_out import HeldOut
from linform.validation.refits import refitted_errors
from linform.validation.samples import Sample, within

# Past this growth the training rows' rank is in doubt.
_MOST_GROWTH = 1e4


def k_fold(
    sample: Sample, folds: Folds, solver: Solver, direct: bool, excluded: Indices
) -> HeldOut:
    """``direct`` says that the solver gives the least-squares predictions."""
    rows, every = sample.rows, np.arange(len(folds))
    problem, grams = problem_of(rows), None
    if not problem.is_wide and len(batches(every, rows.layout.n_features)) == 1:
        plain = Conditioner.identity(rows.layout.coding)
        grams = measure_grams(rows, Among(folds.coder, len(folds), every), plain)
        rows.supply(gram=grams.sum(axis=0))
    estimate = estimate_fit(rows, problem, solver)

    squared, sizes, sure = np.zeros(len(folds)), folds.sizes.copy(), np.zeros(len(folds), bool)
    if direct:
        factors = estimate.factorization
        with np.errstate(all="ignore"):
            for codes, own, total in _conditioned_grams(rows, folds, factors, grams):
                squared[codes], sure[codes] = _errors(rows, factors, own, total, len(folds))
        if len(excluded):
            sure[rows.reduce(partial(_folds_at, coder=folds.coder, places=excluded))] = False
    unscored = []
    # The normal equations would refuse a training set that lacks a level.
    refitter = QR() if direct else solver
    for code, found in refitted_errors(sample, folds, every[~sure], grams, refitter, excluded):
        squared[code], sizes[code] = found.squared, sizes[code] - len(found.unscored)
        unscored += found.unscored
    count = int(sizes.sum())
    spread = np.hypot.reduce(squared - sizes * (squared.sum() / max(count, 1)))
    n_folds, places = int(np.count_nonzero(sizes)), np.sort(np.array(unscored, int))
    return HeldOut(estimate, squared.sum(), count, n_folds, spread, places)


def _conditioned_grams(
    rows: Observations, folds: Folds, factors: Factorization, grams: Floats | None
) -> Iterator[tuple[Indices, Floats, Floats]]:
    """Some folds, their cross-products of the kept columns and the response, and all rows'."""
    conditioner, every = factors.conditioner, np.arange(len(folds))
    coding, kept = conditioner.coding, np.append(factors.kept, True)
    mask = np.outer(kept, kept)
    lots = batches(every, coding.shape[0])
    total = None
    if len(lots) > 1:
        whole = Among(_one_group, 1, every[:1])
        gram = measure_grams(rows, whole, conditioner)[0] if len(conditioner.weak) else rows.gram
        total = coding.pull_back(gram) * mask
    for codes in lots:
        if grams is None or len(conditioner.weak):
            own = measure_grams(rows, Among(folds.coder, len(folds), codes), conditioner)
        else:
            own = grams
        own = pull_back(coding, own) * mask
        yield codes, own, own.sum(axis=0) if total is None else total


def _errors(
    rows: Observations, factors: Factorization, own: Floats, total: Floats, n_folds: int
) -> tuple[Floats, Mask]:
    """Each fold's squared error, and whether its estimated error is within the promise."""
    stack = solve_stack(total - own, np.sqrt(total.diagonal()))
    squared = np.maximum((times(own, stack.remainder) * stack.remainder).sum(axis=1), 0)
    summing = summation_error(len(rows), coded=True)
    # An error in the training fit grows, on the held-out rows, by the root of their leverage.
    leverage = np.einsum("gij,gij->g", own[:, :-1, :-1] @ stack.inverse, stack.inverse)
    shift, _ = errors_from_sums(summing, stack.growth, stack.bulk, stack.ssr)
    shift *= np.sqrt(np.abs(leverage))
    own_bulk = row_norms(stack.remainder * np.sqrt(np.abs(diagonals(own))))
    doubt = shift * (2 * np.sqrt(squared) + shift) + summing * own_bulk**2
    # Held-out errors are never smaller in all than the residuals.
    allowed = PROMISED_ERROR * np.maximum(squared, factors.ssr / n_folds)
    return squared, (stack.growth < _MOST_GROWTH) & (doubt <= allowed)


def _one_group(part: TablePart) -> Indices:
    return np.zeros(len(part), np.int8)


def _folds_at(part: TablePart, coder: Coder, places: Indices) -> list[int]:
    found: list[int] = coder(part)[within(part, places)].tolist()
    return found
