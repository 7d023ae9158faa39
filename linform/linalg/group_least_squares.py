"""Least squares in many groups at once. The first axis of every array is the group.

These are the rounds of `factorize`. One pass gives each group's cross-products. Groups in which
digits cancelled, because they lie far from the common centre or are nearly fitted, share a second
pass, each on its own remainders (CholeskyQR2). A group that needs more is left unsolved.

Subtracting a common centre can round away all that varies in a group. So only uncentred rows can
show that a column is dependent, which the second pass does, or that a response is fitted exactly,
which takes two more in double-double.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from linform.arrays import EPS, Floats, Indices, Mask
from linform.linalg.accuracy import (
    PROMISE,
    Errors,
    coefficient_errors,
    propagated_errors,
    summation_error,
)
from linform.linalg.batches import Split
from linform.linalg.blocks import Block
from linform.linalg.cholesky import Cholesky, cholesky
from linform.linalg.cross_products import group_grams, group_totals, written_group_grams
from linform.linalg.double_double import DOUBLE_DOUBLE_EPS, DoubleDouble
from linform.linalg.layout import Layout, times_each
from linform.linalg.partitions import Partition, Partitions, add_each
from linform.linalg.triangular import diagonal, row_norms, transposed, upper_inverse

# A group with less than this share of the constant outside its columns may span it.
_CLEAR_SHARE = 1e-3
# A column is clearly independent if the data's rounding is less than this share of its remainder.
_CLEAR_ROUNDING = 0.1
# Like a small separate fit, keep the digits of a coefficient far below its standard error.
_TOLERANCE = PROMISE._replace(by_standard_error=False)
# But under this share of its standard error, a coefficient is zero.
_ZERO_SHARE = 1e-12
# The square of a smaller norm underflows.
_LEAST_NORM = np.finfo(float).tiny ** 0.5

#: Gives some rows' variances v, from their weighted residuals w·e and their leverages.
Variances: TypeAlias = Callable[[Floats, Floats], Floats]


@dataclass(frozen=True, eq=False)
class GroupLeastSquares:
    """Each group's fit of the first response. Only those that are ``solved`` mean anything.

    Attributes
    ----------
    kept
        (groups, p). A column is left out if it depends on those before it.
    depends_on
        (groups, p, p): whether the left-out column j is a sum that involves column i, at [i, j].
        It is all False for a column that has no row left to fit.
    coef, root
        (groups, p) and (groups, p, p), as in `LeastSquares`.
    ssr, has_constant
        (groups,). The latter says whether the columns span a constant.

    The other fields are for this package alone.

    inverse, residual_coef
        (groups, p, p) and (groups, p + k): give Q and the residuals from the centred columns.
    """

    solved: Mask
    kept: Mask
    depends_on: Mask
    coef: Floats
    root: Floats
    ssr: Floats
    has_constant: Mask
    inverse: Floats
    residual_coef: Floats

    @property
    def rank(self) -> Indices:
        rank: Indices = np.count_nonzero(self.kept, axis=1)
        return rank

    def take(self, codes: Indices) -> "GroupLeastSquares":
        return GroupLeastSquares(*(getattr(self, field.name)[codes] for field in fields(self)))

    def put(self, codes: Indices, others: "GroupLeastSquares") -> None:
        for field in fields(self):
            getattr(self, field.name)[codes] = getattr(others, field.name)

    def effects(self, layout: Layout) -> tuple[Floats, Floats]:
        """Qᵀy and Qᵀ1, each (groups, p).

        Where the formula has a constant, y is less some constant. Otherwise Qᵀ1 is given as zero.
        """
        p = layout.n_columns
        coef = np.zeros((len(self.coef), p, 2))
        coef[..., 0] = -self.residual_coef[:, :p]
        if layout.constant is not None:
            coef[..., 1] = layout.constant * self.kept
        effects = upper_inverse(self.inverse + np.eye(p) * ~self.kept[:, None]) @ coef
        return effects[..., 0], effects[..., 1]

    def column_effects(self) -> Floats:
        """(groups, p, p): a row Qᵀx for each of the user's columns x that is kept."""
        left_out = np.eye(self.kept.shape[1]) * ~self.kept[:, None]
        return transposed(upper_inverse(self.root + left_out))

    def meats(self, rows: Partitions, split: Split, variances: Variances, units: Floats) -> Floats:
        """(groups, p, p): one pass for each group's Σ vᵢ qᵢqᵢᵀ over its rows of Q.

        A group's residuals are divided by its entry of ``units``, to keep their squares in range.
        """
        basis, residual_coef = self._on_features(rows.layout, units)
        combinations = np.concatenate([basis, residual_coef], axis=2)
        weigh = partial(_weighted_by_variance, variances)
        return group_grams(rows, split, combinations=combinations, weigh=weigh)[:, :-1, :-1]

    def cluster_meats(
        self, rows: Partitions, clusters: Split, groups: Indices, units: Floats
    ) -> Floats:
        """As `meats`, for Σ SSᵀ over the clusters' totals S = Σ wᵢeᵢqᵢ.

        ``groups`` names the one group in which each cluster lies.
        """
        basis, residual_coef = self._on_features(rows.layout, units)
        meats = np.zeros(self.inverse.shape)
        for codes in clusters.batches(cells_each=rows.layout.n_features):
            totals = group_totals(rows, clusters.among(codes), residual_coef[..., 0], groups[codes])
            meats += written_group_grams(totals, groups[codes], basis)
        return meats

    def _on_features(self, layout: Layout, units: Floats) -> tuple[Floats, Floats]:
        """(groups, features, p) and (groups, features, 1): give Q and the residuals."""
        basis = np.pad(self.inverse, ((0, 0), (0, layout.n_responses), (0, 0)))
        residuals = self.residual_coef / units[:, None]
        return layout.coding @ basis, layout.coding @ residuals[..., None]


def factorize_groups(
    rows: Partitions, split: Split, nobs: Indices, only_regular: bool, is_uncentred: bool
) -> GroupLeastSquares:
    """Solve one of ``split.batches``, of ``nobs`` rows each. A value that is not finite is refused.

    With ``only_regular``, solve just those of full rank in which few digits cancel.
    """
    with np.errstate(all="ignore"):
        first, doubtful, is_clear = _first_round(rows, split, nobs)
        found = _solution(rows.layout, nobs, first)
        if only_regular:
            is_clear &= found.solved & first.kept.all(axis=1)
        if not is_uncentred:
            is_clear &= ~doubtful.any(axis=1)
        found.solved[~is_clear | doubtful.any(axis=1)] = False

        again = np.flatnonzero(is_clear & ~found.solved)
        if len(again):
            second, may_be_exact = _second_round(rows, split, nobs, first, doubtful, again)
            found.put(again, second)
            if is_uncentred and len(exact := again[may_be_exact & ~second.solved]):
                norms = first.norms[exact]
                found.put(exact, _exact_fits(rows, split.among(exact), found.take(exact), norms))
    return found


def _weighted_by_variance(variances: Variances, block: Block) -> Floats:
    """For a block that holds Q and then the residuals."""
    q, residuals = block.dense[:-1], block.dense[-1]
    return variances(block.weigh(residuals), block.weigh(np.einsum("ij,ij->j", q, q)))


def _first_round(rows: Partitions, split: Split, nobs: Indices) -> tuple[Cholesky, Mask, Mask]:
    """The factor, the columns (groups, p) that it skipped in doubt, and whether all else is clear.

    There is no doubt of a column that is zero, or has no row left to fit.
    """
    layout, grams = rows.layout, group_grams(rows, split)
    rounding, with_constant = layout.stored_errors(diagonal(grams)), grams[:, :, [layout.ones]]
    grams = layout.coding.pull_back(grams)
    factor = cholesky(grams, rounding, layout.n_responses)
    kept, sizes = factor.kept, factor.sizes
    doubtful, rank = ~kept, np.count_nonzero(kept, axis=1)
    if len(factor.skipped):
        # A column whose squares underflow still shows in its other products.
        is_nonzero = grams[:, : layout.n_columns].any(axis=2)
        # One that is zero only when centred is a sum of the columns that centred it.
        is_nonzero |= kept @ layout.uncentring.magnitudes[:, : layout.n_columns] > 0
        doubtful &= is_nonzero & (kept.cumsum(axis=1) < nobs[:, None])

    is_clear = (sizes.rounding < _CLEAR_ROUNDING * sizes.norms).all(axis=1, where=kept)
    is_clear &= (EPS * factor.norms[:, : layout.n_columns] > _LEAST_NORM).all(
        axis=1, where=doubtful
    )
    is_clear &= (rank > 0) & (rank <= nobs)
    if layout.constant is None:
        is_clear &= (rank == nobs) | ~_may_span_constant(layout, with_constant, factor)
    else:
        is_clear &= ~doubtful[:, layout.constant != 0].any(axis=1)
    return factor, doubtful, is_clear


def _second_round(
    rows: Partitions, split: Split, nobs: Indices, first: Cholesky, doubtful: Mask, codes: Indices
) -> tuple[GroupLeastSquares, Mask]:
    """These groups' fits from a pass on their remainders, and which of them may be exact."""
    layout, kept, doubtful = rows.layout, first.kept[codes], doubtful[codes]
    p, k = layout.n_columns, layout.n_responses
    remainders = first.remainders(np.arange(p))[codes] * (kept | doubtful)[:, None]
    remainders_and_zeros = np.pad(remainders, ((0, 0), (0, k), (0, 0)))
    change = np.concatenate([remainders_and_zeros, first.residual_coef[codes]], axis=2)
    grams = group_grams(rows, split.among(codes), combinations=layout.coding @ change)
    rounding = np.pad(first.sizes.rounding[codes], ((0, 0), (0, k)))
    second = cholesky(grams, rounding, k)
    forming = EPS * (first.norms[codes, None, :] @ np.abs(change))[:, 0]
    found = _solution(layout, nobs[codes], second, change, forming)

    has_same_rank = np.where(kept, second.kept, second.growth() == 0).all(axis=1)
    found.solved[~has_same_rank] = False
    if doubtful.any():
        # As in `null_space`, a term counts if rounding could not have produced it.
        terms = np.abs(remainders @ second.remainders(np.arange(p)))
        floors = row_norms(found.root)[:, :, None] * second.sizes.rounding[:, None]
        found.depends_on[:] = (terms > floors) & kept[:, :, None] & doubtful[:, None]
    return found, has_same_rank & (np.sqrt(found.ssr) <= forming[:, p])


def _exact_fits(
    rows: Partitions, split: Split, found: GroupLeastSquares, norms: Floats
) -> GroupLeastSquares:
    """Refine each b by (XᵀWX)⁻¹XᵀWe, with e in double-double. It is solved if e then vanishes.

    The rows are uncentred. ``norms`` (groups, p + k) are of the columns and the responses.
    """
    layout, p = rows.layout, rows.layout.n_columns

    def measure(coef: DoubleDouble) -> tuple[Floats, Floats]:
        on_features = layout.coding.precise_times(coef.T)
        return rows.reduce(partial(_precise_residuals, split, on_features), add_each)

    products, _ = measure(DoubleDouble.of(found.residual_coef))
    products = layout.coding.transposed_times(products).T[:, :p, None]
    steps = np.zeros(norms.shape)
    steps[:, :p] = (found.inverse @ (transposed(found.inverse) @ products))[..., 0]
    refined = DoubleDouble.sum(found.residual_coef, -steps)
    resolution = DOUBLE_DOUBLE_EPS * (norms * np.abs(refined.high)).sum(axis=1, keepdims=True)
    is_zero = np.abs(refined.high[:, :p]) <= row_norms(found.root) * resolution
    refined.high[:, :p][is_zero] = refined.low[:, :p][is_zero] = 0
    _, unfitted = measure(refined)
    coef = np.where(is_zero, 0.0, -refined.high[:, :p])
    solved = (unfitted == 0) & np.isfinite(resolution[:, 0])
    return replace(found, solved=solved, coef=coef, ssr=np.zeros(len(coef)))


def _precise_residuals(split: Split, coef: DoubleDouble, part: Partition) -> tuple[Floats, Floats]:
    """FᵀWe (features, groups), and how many rows of each group have a residual.

    In each row, e is the features times its group's column of ``coef`` (features, groups).
    """
    products, unfitted = np.zeros(coef.high.shape), np.zeros(len(split))
    codes = split.codes(part).astype(np.intp)
    for block in part.blocks(precise=True, positions=np.flatnonzero(codes >= 0)):
        own, full = codes[block.rows], block.expanded()
        assert full.low is not None
        terms = DoubleDouble(full.dense, full.low) * coef[:, own]
        residuals = sum((terms[j] for j in range(1, full.n_features)), terms[0]).high
        block.add_by_group(products, own, block.weigh(residuals))
        vanishes = np.abs(residuals) <= DOUBLE_DOUBLE_EPS * np.abs(terms.high).sum(axis=0)
        unfitted += np.bincount(own, block.weigh(1.0 - vanishes), len(split))
    return products, unfitted


def _may_span_constant(layout: Layout, with_constant: Floats, factor: Cholesky) -> Mask:
    """Whether ‖Qᵀ1‖² comes close to ‖1‖². ``with_constant`` is FᵀW1 (groups, features, 1)."""
    sums = layout.coding.transposed_times(with_constant)[:, : layout.n_columns]
    spanned = np.square(transposed(factor.inverse) @ sums).sum(axis=(1, 2))
    return np.asarray(~(spanned < (1 - _CLEAR_SHARE) * with_constant[:, layout.ones, 0]))


def _solution(
    layout: Layout,
    nobs: Indices,
    factor: Cholesky,
    change: Floats | None = None,
    forming: Floats | None = None,
) -> GroupLeastSquares:
    """The user's coefficients, under the error estimate and the verdict of a single fit.

    On the second pass, ``change`` (groups, p + k, p + k) gives the factored columns as combinations
    of the centred ones, and ``forming`` is as for `propagated_errors`.
    """
    p, kept, uncentring = layout.n_columns, factor.kept, layout.uncentring
    inverse, centred = factor.inverse, -factor.residual_coef
    if change is not None:
        inverse, centred = change[:, :p, :p] @ inverse, change @ centred
    centred[:, p:] *= -1
    coef, spare_rows = uncentring @ centred, nobs - np.count_nonzero(kept, axis=1)
    root = times_each(uncentring.matrix[:, :p], inverse)
    unit_errors, is_exact = row_norms(root)[..., None], spare_rows[:, None] == 0
    ssr = np.where(is_exact, 0.0, factor.ssr)

    growth = factor.growth().max(axis=1, keepdims=True, where=kept, initial=0)
    summing = summation_error(nobs[:, None], by_code=True)
    shift, relative = propagated_errors(factor, growth, summing, ssr, forming)
    # Far from the common centre, uncentring cancels in the standard errors too.
    lost = EPS * times_each(uncentring.magnitudes[:, :p], row_norms(inverse)[..., None])
    relative += (lost / unit_errors).max(axis=1, where=kept[..., None], initial=0)
    errors = Errors(coefficient_errors(layout, centred, unit_errors, shift), relative)
    standard_errors = unit_errors * np.sqrt(ssr / spare_rows[:, None])[:, None]
    is_zero = np.abs(coef) + errors.coef < _ZERO_SHARE * standard_errors
    coef[is_zero] = errors.coef[is_zero] = 0
    is_met = _TOLERANCE.is_met(errors, coef, standard_errors)
    solved = (is_met & (growth <= _TOLERANCE.growth) & (is_exact | (ssr > 0))).all(axis=1)

    coef, residual_coef = coef[..., 0], centred[..., 0]
    residual_coef[:, :p] *= -1
    # No column's centring may draw on one that is left out.
    solved &= (kept | ((unit_errors[..., 0] == 0) & (coef == 0))).all(axis=1)
    has_constant = is_exact[:, 0] | (layout.constant is not None)
    depends_on = np.zeros(root.shape, bool)
    return GroupLeastSquares(
        solved, kept, depends_on, coef, root, ssr[:, 0], has_constant, inverse.copy(), residual_coef
    )
