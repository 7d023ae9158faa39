"""The least-squares fit without a few rows, from the fit on all rows.

With X_f and e_f the m deleted rows and their residuals, both times √weight, and
H = X_f (XᵀWX)⁻¹ X_fᵀ their block of the hat matrix, the coefficients move by

    -(XᵀWX)⁻¹ X_fᵀ (I - H)⁻¹ e_f

(Cook and Weisberg, Residuals and Influence in Regression, 1982). That costs m²p where a refit costs
p³. An eigenvector u of H with the eigenvalue 1 is left out of the inverse. It gives a direction
(XᵀWX)⁻¹ X_fᵀ u that the other rows leave open, as when they lack a level.

Rows of a few levels may have only k < m features. Their QR factors then give k rows with the same
cross-products, which are deleted in their place.

A batch of g equally large folds is worked on together, each deleted on its own.
"""

import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from linform.arrays import Floats, Indices, Mask
from linform.linalg.batches import Split
from linform.linalg.blocks import Block
from linform.linalg.least_squares import LeastSquares
from linform.linalg.null_space import NEGLIGIBLE
from linform.linalg.partitions import Partition, Partitions
from linform.linalg.predictor import Predictor
from linform.linalg.scaling import means_and_deviations
from linform.linalg.triangular import row_norms, transposed

# An eigenvalue of I - H under the first is taken for zero. Up to the second, it has lost digits.
_NO_GAP, _CANCELLED_GAP = 1e-9, 1e-3
# In the other rows, the open directions sum to less than this in their squares.
_MOST_MISFIT = 1e-18
# An open direction has the norm 1 over the deleted rows. Less than this of it in a row is rounding.
_NO_SHARE = 1e-8


def count_features(rows: Partitions, split: Split) -> Indices:
    """For each group of rows, the number of features less the dummies that it lacks."""
    layout = rows.layout
    has_cell = rows.reduce(partial(_has_cell, split, layout.ones), operator.or_)
    counts: Indices = has_cell.sum(axis=1) + layout.n_features - layout.ones
    return counts


def _has_cell(split: Split, n_cells: int, part: Partition) -> Mask:
    # A last row takes the code -1, of the rows in no group.
    has_cell, groups = np.zeros((len(split) + 1, n_cells), bool), split.codes(part)
    for block in part.blocks():
        for coded in block.dummies:
            has_cell[:, coded.span][groups[block.rows], coded.codes] = True
    return has_cell[:-1]


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldPredictor(Predictor):
    """Predicts g equally long runs of rows, each by its own column of ``coef`` (features, g).

    ``open_directions`` (features, g) must vanish in a run's rows, to a floor of 1, as ``null`` must
    in all. The rows must come in one block.
    """

    open_directions: Floats | None = None

    def errors_under_each(self, block: Block) -> Floats:
        """(g, rows): any rows' errors under each column of ``coef``, determined or not."""
        errors: Floats = block.feature(self.layout.response_feature()) - block.times(self.coef)
        return errors

    def _centred_mean(self, block: Block) -> Floats:
        count = self.coef.shape[1]
        runs = np.arange(count).repeat(len(block) // count)
        mean = block.times_by_group(self.coef, runs)
        if self.null is not None:
            mean[~self.null.vanish(block)] = np.nan
        if self.open_directions is not None:
            along = block.times_by_group(self.open_directions, runs)
            uncancelled = block.magnitudes().times_by_group(np.abs(self.open_directions), runs)
            mean[np.abs(along) > 1 + NEGLIGIBLE * uncancelled] = np.nan
        return mean


@dataclass(frozen=True, eq=False)
class Deleted:
    """The fits without each of g folds of m rows, which ``block`` holds one after another.

    Attributes
    ----------
    predictor
        For the folds' own rows. NaN for one that the other rows do not determine.
    is_accurate
        (g,): False where the closed form has lost digits.
    steps
        (g, m): (I - H)⁻¹ e_f, or its part in the span of X_f.
    axes, directions, is_open
        H's eigenvectors u (g, m, r), their directions (g, r, features), and which are open (g, r).
    """

    predictor: FoldPredictor
    block: Block
    is_accurate: Mask
    steps: Floats
    axes: Floats
    directions: Floats
    is_open: Mask


class RowDeletion:
    """Deletes one batch of folds after another from a fit. The rows must all be in ``part``."""

    def __init__(self, rows: Partitions, part: Partition, least_squares: LeastSquares) -> None:
        self._rows, self._part, self._least_squares = rows, part, least_squares
        self._projection = least_squares.projection()
        self._hat = least_squares.basis @ least_squares.basis.T
        layout = least_squares.layout
        coef = -self._projection.residual_coef
        coef[layout.response_feature()] += 1
        self._predictor = Predictor(layout, least_squares.conditioner, coef, plain=False)
        if len(least_squares.dependent):
            self._predictor = self._predictor.where_determined(
                least_squares, rows.nobs, rows.total_weight
            )
        self._rng = np.random.default_rng(0)
        self._open_coef, self._open_values = np.zeros(len(coef)), np.zeros(len(part))

    def without(self, positions: Indices) -> Deleted:
        """``positions`` is (g, m). All those rows must fit in one block."""
        (block,) = self._projection.blocks(self._part, positions.ravel())
        present, values = _present_features(block, len(positions))
        rotation, rotated = np.linalg.qr(values)
        moves = rotated @ self._hat[present]
        own_moves = np.take_along_axis(moves, present[:, None], axis=2)
        leverages, axes = np.linalg.eigh(rotated @ transposed(own_moves))
        axes, directions = rotation @ axes, transposed(axes) @ moves
        is_open = 1 - leverages < _NO_GAP
        gaps = np.where(is_open, np.inf, 1 - leverages)
        is_accurate = gaps.min(axis=1) >= _CANCELLED_GAP
        residuals = block.whiten(self._projection.residuals(block)).reshape(positions.shape)
        lengths = np.einsum("gm,gmr->gr", residuals, axes) / gaps

        # A random mixture of a fold's open directions stands for all of them.
        mixtures = self._rng.uniform(1, 2, gaps.shape) * (is_open & is_accurate[:, None])
        mixed = np.einsum("gr,grf->fg", mixtures, directions)
        self._open_coef += mixed.sum(axis=1)
        self._open_values[positions] = np.einsum("gmr,gr->gm", axes, mixtures)
        floor = _NO_SHARE * (self._rows.nobs / self._rows.total_weight) ** 0.5

        whole = self._predictor
        predictor = FoldPredictor(
            whole.layout,
            whole.conditioner,
            whole.coef[:, None] - np.einsum("gr,grf->fg", lengths, directions),
            plain=False,
            null=whole.null,
            open_directions=mixed / (floor * np.maximum(row_norms(mixtures), 1)),
        )
        steps = np.einsum("gmr,gr->gm", axes, lengths)
        return Deleted(predictor, block, is_accurate, steps, axes, directions, is_open)

    def were_open(self) -> bool:
        """Whether the directions that were taken for open do vanish in all other rows.

        A wild value also gives an eigenvalue of 1 but for rounding. One pass over a random mixture
        of those directions tells the two apart, by a sum of squares in which nothing cancels.
        """
        misfit = 0.0
        for block in self._projection.blocks(self._part):
            errors = block.whiten(block.times(self._open_coef)) - self._open_values[block.rows]
            misfit += float(errors @ errors)
        return misfit < _MOST_MISFIT

    def shortest(self, deleted: Deleted, folds: Indices, intercept: bool) -> FoldPredictor:
        """For these of the folds, the fit with the least Σ (SD·slope)², by the other rows' SDs."""
        coef = deleted.predictor.coef.copy()
        for fold in folds.tolist():
            coef[:, fold] += self._to_shortest(deleted, fold, intercept)
        return replace(deleted.predictor, coef=coef, null=None, open_directions=None)

    def _to_shortest(self, deleted: Deleted, fold: int, intercept: bool) -> Floats:
        """(features,): the step there, along the null space and the fold's open directions."""
        least_squares, layout = self._least_squares, self._least_squares.layout
        size, is_open = deleted.steps.shape[1], deleted.is_open[fold]
        block = deleted.block.picked(slice(fold * size, (fold + 1) * size))
        moves = block.whiten(block.times(self._centred_moves))
        centred = least_squares.centred_coef[:, 0] - moves @ deleted.steps[fold]
        opened = moves @ deleted.axes[fold][:, is_open]
        centred_null = np.hstack([least_squares.centred_null, opened])
        scales = self._deviations_without(block)
        scales[0] *= not intercept
        coef = scales * (layout.uncentring @ layout.with_response(centred))
        null = scales[:, None] * (layout.uncentring @ layout.padded(centred_null))
        norms = np.linalg.norm(null, axis=0)
        norms[norms == 0] = 1
        shares = np.linalg.lstsq(null / norms, -coef, rcond=None)[0] / norms

        of_all, of_others = np.split(shares, [len(least_squares.dependent)])
        step: Floats = of_others @ deleted.directions[fold, is_open]
        along_null = least_squares.centred_null @ of_all
        step[: layout.n_features] += layout.coding @ layout.padded(along_null)
        return step

    def _deviations_without(self, block: Block) -> Floats:
        """(p,): the user's columns' SDs, up to a factor. A constant one keeps that of all rows."""
        layout, weight = self._least_squares.layout, self._rows.total_weight
        means, squares = self._moments
        features = block.expanded().dense[: layout.n_features]
        centred = layout.coding.transposed_times(features)[: layout.n_columns] - means[:, None]
        deviations, weights = layout.centring.T @ centred, block.weigh(np.ones(len(block)))
        shift = np.square(deviations @ weights) / (weight - weights.sum())
        left = squares - np.square(deviations) @ weights - shift
        return np.sqrt(np.where(left > _NO_GAP * squares, left, squares))

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """The centred columns' means, and the user's columns' sums of squares about theirs.

        A column that is constant in all rows counts as having an SD of 1.
        """
        rows, layout = self._rows, self._least_squares.layout
        sums = layout.coding.transposed_times(rows.gram[layout.ones])[: layout.n_columns]
        deviations = means_and_deviations(rows, is_wide=False)[1]
        deviations[deviations == 0] = 1
        variances = deviations**2 * (rows.nobs - 1) / rows.nobs
        return sums / rows.total_weight, variances * rows.total_weight

    @cached_property
    def _centred_moves(self) -> Floats:
        """(features, p): gives (XᵀWX)⁻¹x for a row, on the centred columns."""
        return self._least_squares.basis @ self._least_squares.centred_inverse.T


def _present_features(block: Block, count: int) -> tuple[Indices, Floats]:
    """For g runs of m rows, the features (g, k) that each has, and their values (g, m, k)·√weight.

    A run with fewer dummies than the others is padded with columns of zeros.
    """
    runs, numbers, values = np.arange(count).repeat(len(block) // count), [], []
    for coded in block.dummies:
        pairs, of_row = np.unique(runs * coded.size + coded.codes, return_inverse=True)
        owners, cells = np.divmod(pairs, coded.size)
        places = np.arange(len(pairs)) - owners.searchsorted(owners)
        numbers.append(np.zeros((count, places.max() + 1), np.intp))
        numbers[-1][owners, places] = coded.start + cells
        values.append(coded.scale(places[of_row] == np.arange(places.max() + 1)[:, None]))
    numbers.append(np.tile(np.arange(block.dense_start, block.n_features), (count, 1)))
    whitened = block.whiten(np.concatenate([*values, block.dense]))
    return np.hstack(numbers), whitened.T.reshape(count, -1, len(whitened))
