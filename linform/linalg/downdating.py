"""Each fold's held-out error from cross-products alone, so that one pass serves all folds.

With G the cross-products of [X y] over all rows and G_f those over fold f, the training fit b is
the solution of G - G_f, and the fold's squared error is [-b; 1]ᵀ G_f [-b; 1]. Both are taken on the
conditioned columns of the fit on all rows. The first axis of every stack is the fold.
"""

from collections.abc import Iterator

import numpy as np

from linform.arrays import Floats, Indices, Mask
from linform.linalg.accuracy import PROMISED_ERROR, propagated_errors, summation_error
from linform.linalg.batches import Split
from linform.linalg.cholesky import cholesky
from linform.linalg.cross_products import conditioned_gram, group_grams
from linform.linalg.least_squares import LeastSquares
from linform.linalg.partitions import Partitions
from linform.linalg.triangular import diagonal, row_norms, transposed

# Past this growth the training rows' rank is in doubt.
_MOST_GROWTH = 1e4


def fold_grams(rows: Partitions, folds: Split) -> Floats | None:
    """Each fold's cross-products of the features. None if they are too many to hold together."""
    fit_together = len(folds.batches(rows.layout.n_features**2)) == 1
    return group_grams(rows, folds) if fit_together else None


def held_out_errors(
    rows: Partitions, folds: Split, least_squares: LeastSquares, grams: Floats | None
) -> tuple[Floats, Mask]:
    """Each fold's sum of squared errors, and whether it is as accurate as promised.

    It is not where the subtraction cancels, as when the fold holds all rows of a level. ``grams``
    comes from `fold_grams`, if every row is in a fold. Otherwise it is None.
    """
    squared, is_accurate = np.zeros(len(folds)), np.zeros(len(folds), bool)
    summing = summation_error(len(rows), by_code=True)
    # Held-out errors are never smaller in all than the residuals.
    typical = least_squares.ssr[0] / len(folds)
    with np.errstate(all="ignore"):
        for codes, own, total in _conditioned_grams(rows, folds, least_squares, grams):
            squared[codes], error = _downdate(total, own, summing)
            is_accurate[codes] = error <= PROMISED_ERROR * np.maximum(squared[codes], typical)
    return squared, is_accurate


def _conditioned_grams(
    rows: Partitions, folds: Split, least_squares: LeastSquares, grams: Floats | None
) -> Iterator[tuple[Indices, Floats, Floats]]:
    """Some folds, their cross-products of the kept columns and the response, and all rows'."""
    conditioner = least_squares.conditioner
    coding, kept = conditioner.coding, np.append(least_squares.kept, True)
    mask, is_plain = np.outer(kept, kept), not len(conditioner.replaced)
    batches, total = folds.batches(coding.shape[0] ** 2), None
    if grams is None:
        gram = rows.gram if is_plain else conditioned_gram(rows, conditioner, precise_sums=False)
        total = coding.pull_back(gram) * mask
    for codes in batches:
        if grams is not None and is_plain:
            own = coding.pull_back(grams) * mask
        else:
            own = coding.pull_back(group_grams(rows, folds.among(codes), conditioner)) * mask
        yield codes, own, own.sum(axis=0) if total is None else total


def _downdate(total: Floats, own: Floats, summing: float) -> tuple[Floats, Floats]:
    """Each fold's squared error, and its estimated rounding error: infinite if the rank fell."""
    squares = np.broadcast_to(total.diagonal(), own.shape[:2])
    training = cholesky(total - own, np.zeros(squares.shape), 1, squares)
    residual_coef, inverse = training.residual_coef, training.inverse
    squared = np.maximum((own @ residual_coef * residual_coef).sum(axis=(1, 2)), 0)

    is_lost = ~training.kept & (squares[:, :-1] > 0)
    growth = training.growth().max(axis=1, where=training.kept, initial=0)
    shift = propagated_errors(training, growth[:, None], summing, training.ssr)[0][:, 0]
    # An error in the training fit grows, on the held-out rows, by the root of their leverage.
    leverage = np.einsum("gij,gij->g", own[:, :-1, :-1], inverse @ transposed(inverse))
    shift *= np.sqrt(np.abs(leverage))
    uncancelled = row_norms(residual_coef[..., 0] * np.sqrt(np.abs(diagonal(own))))
    error = shift * (2 * np.sqrt(squared) + shift) + summing * uncancelled**2
    return squared, np.where(is_lost.any(axis=1) | ~(growth < _MOST_GROWTH), np.inf, error)
