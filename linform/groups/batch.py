"""Fits many groups together, with classical, HC0 to HC3 or one-way clustered errors.

As in `covariance.sandwich`, the meat is summed on each group's orthonormal columns Q.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from linform.arrays import Floats, Indices, Mask
from linform.design.grouping import Labels
from linform.design.part import Part
from linform.design.rows import Rows
from linform.groups.keys import Groups, find_groups
from linform.inference.covariance.choice import CovarianceChoice
from linform.inference.covariance.cluster import Clustered
from linform.inference.covariance.covariance import f_p_value
from linform.inference.covariance.hc import Heteroskedastic
from linform.inference.covariance.sandwich import Sandwich
from linform.inference.estimate import GroupSums, residual_df
from linform.inference.statistics import classical_glance
from linform.linalg.batches import BATCH_CELLS, Split, renumbering
from linform.linalg.cholesky import cholesky
from linform.linalg.group_least_squares import GroupLeastSquares, factorize_groups
from linform.linalg.moments import Moments
from linform.linalg.partitions import add_each
from linform.linalg.triangular import diagonal, row_norms, transposed
from linform.solvers import Solver

# A variance under this share of the meat's largest needs the care of a separate fit.
_LEAST_VARIANCE = 1e-6
# So little work costs next to nothing group by group, where a small fit gets every digit.
_FEW_GROUPS, _FEW_ROWS = 8, 10_000
# Past this width, a group's own arithmetic outweighs what a batch saves.
_MOST_FEATURES = 400


class RobustErrors(NamedTuple):
    """Standard errors (groups, p), Wald's F that only a constant matters, and the tests' ``df``.

    A group that is not ``reliable`` must be fitted on its own.
    """

    standard_errors: Floats
    f: Floats
    df: Indices
    reliable: Mask


@dataclass(frozen=True, eq=False)
class GroupSandwich:
    """``clusters`` are the pairs of a group and a cluster, and ``owners`` the group of each."""

    rows: Rows
    groups: Groups
    sandwich: Heteroskedastic | Clustered
    clusters: Groups | None = None
    owners: Indices | None = None

    @classmethod
    def of(cls, rows: Rows, groups: Groups, sandwich: Sandwich) -> "GroupSandwich | None":
        """None where a batch cannot give this covariance. The sandwich must be ``aligned``."""
        if isinstance(sandwich, Heteroskedastic):
            return cls(rows, groups, sandwich)
        if type(sandwich) is not Clustered or len(sandwich.groupings) > 1:
            return None
        clusters = find_groups(rows, [*groups.columns, *sandwich.groupings])
        lacks_labels = clusters.unkeyed > groups.unkeyed
        if lacks_labels or len(clusters) * rows.layout.n_features > BATCH_CELLS:
            return None
        owners = groups.labels.find(Labels(clusters.labels.columns[:-1]))
        return cls(rows, groups, sandwich, clusters, owners)

    def errors(self, codes: Indices, found: GroupLeastSquares) -> RobustErrors:
        """For these groups, in one pass. With the meat M, the covariance is root·M·rootᵀ."""
        df = df_resid = residual_df(self.groups.nobs[codes], found.rank)
        df_model, units = found.rank - found.has_constant, np.sqrt(found.ssr / df_resid)
        with np.errstate(all="ignore"):
            meats, most_rank = self._meats(codes, found, df_resid, units)
        meats[~np.isfinite(meats).all(axis=(1, 2))] = 0  # and so is not reliable
        least = _LEAST_VARIANCE * diagonal(meats).max(axis=1, initial=1)
        variances = np.einsum("gij,gij->gi", found.root @ meats, found.root)
        reliable = (variances >= least[:, None] * np.square(row_norms(found.root))).all(axis=1)
        errors = np.sqrt(np.maximum(variances, 0)) * units[:, None]

        f = np.full(len(codes), np.nan)
        tested = np.flatnonzero((df_model > 0) & (df_model <= most_rank))
        if len(tested):
            response, constant = found.effects(self.rows.layout)
            wald, least_variance = _wald(
                meats[tested],
                (response / units[:, None])[tested],
                constant[tested],
                found.kept[tested],
            )
            f[tested] = wald / df_model[tested]
            reliable[tested] &= least_variance > least[tested]
        if isinstance(self.sandwich, Clustered) and self.sandwich.corrects_df:
            df = most_rank
        return RobustErrors(errors, f, df, reliable)

    def _meats(
        self, codes: Indices, found: GroupLeastSquares, df_resid: Indices, units: Floats
    ) -> tuple[Floats, Indices]:
        """With a bound on their ranks: the scores sum to zero, so one less than their number."""
        sandwich, nobs = self.sandwich, self.groups.nobs[codes]
        if isinstance(sandwich, Heteroskedastic):
            split = self.groups.split.among(codes)
            meats = found.meats(self.rows, split, sandwich.variances, units)
            return meats * np.reshape(sandwich.correction(nobs, df_resid), (-1, 1, 1)), nobs - 1
        assert self.clusters
        assert self.owners is not None
        owners = renumbering(codes, len(self.groups))[self.owners]
        chosen = np.flatnonzero((owners >= 0) & (self.clusters.nobs > 0))
        meats = found.cluster_meats(
            self.rows, self.clusters.split.among(chosen), owners[chosen], units
        )
        counts = np.bincount(owners[chosen], minlength=len(codes))
        meats *= np.reshape(sandwich.correction(nobs, df_resid, counts), (-1, 1, 1))
        return meats, counts - 1


def _wald(meats: Floats, response: Floats, constant: Floats, kept: Mask) -> tuple[Floats, Floats]:
    """Wald's vᵀV⁻¹v for each group, and the lower bound 1/trace(V⁻¹) on V's least eigenvalue.

    v = P·Qᵀy and V = P·M·P + I - P, where P projects away from the ``constant`` Qᵀ1 and from the
    columns that are not ``kept``.
    """
    count, p = kept.shape
    unit = (constant / np.where(constant.any(axis=1), row_norms(constant), 1)[:, None])[..., None]
    projection = np.eye(p) * kept[:, None] - unit * transposed(unit)
    bordered = np.zeros((count, p + 1, p + 1))
    bordered[:, :p, :p] = projection @ meats @ projection + (np.eye(p) - projection)
    bordered[:, :p, p:] = projection @ response[..., None]
    factor = cholesky(bordered, np.zeros((count, p + 1)), n_responses=1)
    trace = np.where(factor.kept.all(axis=1), np.square(factor.inverse).sum(axis=(1, 2)), np.inf)
    return np.square(factor.effects).sum(axis=(1, 2)), 1 / trace


@dataclass(frozen=True, eq=False)
class BatchFits:
    """The first axis is the group. Only the groups that are ``solved`` mean anything.

    Attributes
    ----------
    coef, standard_errors
        (groups, p). Both are NaN for a column that is left out.
    has_constant
        Whether the columns span a constant.
    df
        The degrees of freedom of tests. It is 0 where the group has no row to spare.
    robust_f
        Wald's test that only a constant matters. None under the classical covariance.
    """

    solved: Mask
    coef: Floats
    standard_errors: Floats
    ssr: Floats
    rank: Indices
    df: Indices
    has_constant: Mask
    robust_f: Floats | None = None

    @classmethod
    def unsolved(cls, count: int, n_columns: int = 0) -> "BatchFits":
        coef, errors = np.full((2, count, n_columns), np.nan)
        solved, has_constant = np.zeros((2, count), bool)
        rank, df = np.zeros((2, count), int)
        return cls(solved, coef, errors, np.zeros(count), rank, df, has_constant)


def fit_batch(rows: Rows, groups: Groups, solver: Solver, errors: CovarianceChoice) -> BatchFits:
    """Solve those groups for which a batch gives what a separate fit would."""
    layout, sandwich = rows.layout, None
    can_batch = (
        (len(groups) > _FEW_GROUPS or len(rows) > _FEW_ROWS)
        and not rows.design.absorbed
        and not rows.design.instruments
        and layout.n_features <= _MOST_FEATURES
        and getattr(solver, "is_least_squares", False)
    )
    if can_batch and errors.sandwich is not None:
        sandwich = GroupSandwich.of(rows, groups, errors.sandwich)
        can_batch = sandwich is not None
    if not can_batch:
        rows.check_finite()
        return BatchFits.unsolved(len(groups))

    # The batch drops dependent columns. A solver that does otherwise has its say on hard groups.
    only_regular = not getattr(solver, "drops_dependent", False)
    fits = BatchFits.unsolved(len(groups), layout.n_columns)
    robust_f = np.full(len(groups), np.nan)
    for codes in groups.split.batches(layout.n_features):
        nobs = groups.nobs[codes]
        found = factorize_groups(rows, groups.split.among(codes), nobs, only_regular)
        fits.solved[codes], fits.has_constant[codes] = found.solved, found.has_constant
        fits.ssr[codes], fits.rank[codes] = found.ssr, found.rank
        fits.df[codes] = df_resid = residual_df(nobs, fits.rank[codes])
        fits.coef[codes] = np.where(found.kept, found.coef, np.nan)

        has_noise = found.solved & (df_resid > 0)
        if sandwich is None:
            with np.errstate(all="ignore"):
                scale = np.where(has_noise, found.ssr / df_resid, np.nan)
                fits.standard_errors[codes] = row_norms(found.root) * np.sqrt(scale)[:, None]
        elif has_noise.any():
            codes, found = codes[has_noise], found.take(np.flatnonzero(has_noise))
            robust = sandwich.errors(codes, found)
            fits.standard_errors[codes], robust_f[codes] = robust.standard_errors, robust.f
            fits.df[codes], fits.solved[codes] = robust.df, robust.reliable
    fits.standard_errors[np.isnan(fits.coef)] = np.nan
    return fits if sandwich is None else replace(fits, robust_f=robust_f)


def batch_statistics(rows: Rows, groups: Groups, fits: BatchFits) -> dict[int, dict[str, float]]:
    """The statistics of ``glance`` for each solved group, by its code. They take one pass."""
    solved, found = np.flatnonzero(fits.solved).tolist(), {}
    if not solved:
        return {}
    *responses, log_weights = rows.reduce(partial(_response_sums, groups.split), add_each)
    for code in solved:
        sums = GroupSums(
            nobs=int(groups.nobs[code]),
            ssr=float(fits.ssr[code]),
            response=responses[code],
            has_constant=bool(fits.has_constant[code]),
            rank=int(fits.rank[code]),
            log_weights=float(log_weights[code]),
        )
        found[code] = classical_glance(sums)
        if fits.robust_f is not None or not fits.df[code]:
            f = np.nan if fits.robust_f is None else float(fits.robust_f[code])
            found[code] |= {"fvalue": f, "f_pvalue": f_p_value(f, sums.df_model, fits.df[code])}
    return found


def _response_sums(split: Split, part: Part) -> list[Any]:
    """Each group's `Moments` of the response, and then an array of each one's Σ log w."""
    codes, weights = split.codes(part), np.ones(len(part)) if part.weights is None else part.weights
    counts = (codes >= 0) & (weights > 0)
    codes, weights, values = codes[counts].astype(np.intp), weights[counts], part.response()[counts]
    total = partial(np.bincount, codes, minlength=len(split))
    # Measured from one of its own values, a constant response has exactly no spread.
    origins, weight = np.zeros(len(split)), total(weights)
    origins[codes] = values
    values -= origins[codes]
    shifts = total(weights * values) / np.where(weight > 0, weight, 1)
    squares = total(weights * np.square(values - shifts[codes]))
    moments = map(Moments, weight.tolist(), (origins + shifts).tolist(), squares.tolist())
    return [*moments, total(np.log(weights))]
