"""HC0 to HC3 and one-way clustered errors for a batch of groups. The first axis is the group.

As in `covariance.sandwich`, the meat M is summed on each group's orthonormal columns Q, in units in
which the classical one is the identity. The coefficients' covariance is root·M·rootᵀ.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from linform.arrays import Floats, Indices, Mask
from linform.design.design import Design
from linform.design.grouping import Labels
from linform.design.rows import Rows
from linform.groups.keys import Groups, find_groups
from linform.inference.covariance.cluster import Clustered
from linform.inference.covariance.hc import Heteroskedastic
from linform.inference.covariance.sandwich import Sandwich
from linform.inference.estimate import residual_df
from linform.linalg.batches import renumbering
from linform.linalg.cholesky import cholesky
from linform.linalg.group_least_squares import GroupLeastSquares
from linform.linalg.triangular import diagonal, quadratic_forms, row_norms, transposed

# A variance under this share of the meat's largest needs the care of a separate fit.
_LEAST_VARIANCE = 1e-6
# One under this share of the residual variance may be zero but for rounding.
_NO_VARIANCE = 1e-10


class RobustErrors(NamedTuple):
    """Standard errors (groups, p), Wald's F that only a constant matters, and the tests' ``df``.

    A group that is not ``reliable`` must be fitted on its own. One in a ``single_cluster`` is then
    refused.
    """

    standard_errors: Floats
    f: Floats
    df: Indices
    reliable: Mask
    single_cluster: Mask


class _Meats(NamedTuple):
    """The meats (groups, p, p), how many rows or clusters each sums, and the tests' ``df``."""

    matrices: Floats
    counts: Indices
    df: Indices


class GroupSandwich(ABC):
    """One kind of robust covariance, for the groups of some rows."""

    def __init__(self, groups: Groups) -> None:
        self.groups = groups

    @staticmethod
    def of(rows: Rows, groups: Groups, sandwich: Sandwich) -> "GroupSandwich | None":
        """None where a batch cannot give this covariance. The sandwich must be ``aligned``."""
        if isinstance(sandwich, Heteroskedastic):
            return _ByRow(groups, sandwich)
        if type(sandwich) is Clustered and len(sandwich.groupings) == 1:
            return _ByCluster(rows, groups, sandwich)
        return None

    def errors(self, rows: Rows, codes: Indices, found: GroupLeastSquares) -> RobustErrors:
        """For these groups, from one more pass over the ``rows`` on which they were ``found``."""
        df_resid = residual_df(self.groups.nobs[codes], found.rank)
        is_exact = found.ssr == 0
        units = np.where(is_exact, np.inf, np.sqrt(found.ssr / df_resid))
        with np.errstate(all="ignore"):
            meats, counts, df = self._meats(rows, codes, found, df_resid, units)
        is_finite = np.isfinite(meats).all(axis=(1, 2))
        meats[~is_finite] = units[is_exact] = 0
        least = _LEAST_VARIANCE * diagonal(meats).max(axis=1, initial=1)
        variances = quadratic_forms(found.root, meats)
        reliable = (variances >= least[:, None] * np.square(row_norms(found.root))).all(axis=1)
        reliable = is_finite & (reliable | is_exact)
        errors = np.sqrt(np.maximum(variances, 0)) * units[:, None]

        # The scores sum to zero, so a meat's rank is less than their count.
        df_model, f = found.rank - found.has_constant, np.full(len(codes), np.nan)
        if (tested := (df_model > 0) & (df_model < counts) & ~is_exact).any():
            response, constant = found.effects(rows.layout)
            response = response[tested] / units[tested, None]
            wald, least_variance = _wald(
                meats[tested], response, constant[tested], found.kept[tested]
            )
            f[tested] = wald / df_model[tested]
            reliable[tested] &= least_variance > least[tested]
        return RobustErrors(errors, f, df, reliable & (counts > 1), counts == 1)

    @abstractmethod
    def _meats(
        self, rows: Rows, codes: Indices, found: GroupLeastSquares, df_resid: Indices, units: Floats
    ) -> _Meats:
        """With the residuals divided by ``units``. A meat that cannot be had is not finite."""


class _ByRow(GroupSandwich):
    def __init__(self, groups: Groups, sandwich: Heteroskedastic) -> None:
        super().__init__(groups)
        self._sandwich = sandwich

    def _meats(
        self, rows: Rows, codes: Indices, found: GroupLeastSquares, df_resid: Indices, units: Floats
    ) -> _Meats:
        split, nobs = self.groups.split.among(codes), self.groups.nobs[codes]
        meats = found.meats(rows, split, self._sandwich.variances, units)
        meats *= np.reshape(self._sandwich.correction(nobs, df_resid), (-1, 1, 1))
        return _Meats(meats, nobs, df_resid)


class _ByCluster(GroupSandwich):
    """A cluster that reaches into several groups counts as one in each."""

    def __init__(self, rows: Rows, groups: Groups, sandwich: Clustered) -> None:
        super().__init__(groups)
        self._sandwich = sandwich
        self._clusters = clusters = find_groups(rows, [*groups.columns, *sandwich.groupings])
        self._owners = groups.labels.find(Labels(clusters.labels.columns[:-1]))
        self._lacks_labels = np.bincount(self._owners, clusters.sizes, len(groups)) < groups.sizes

    def _meats(
        self, rows: Rows, codes: Indices, found: GroupLeastSquares, df_resid: Indices, units: Floats
    ) -> _Meats:
        sandwich, clusters = self._sandwich, self._clusters
        owners = renumbering(codes, len(self.groups))[self._owners]
        chosen = np.flatnonzero((owners >= 0) & (clusters.nobs > 0))
        meats = found.cluster_meats(rows, clusters.split.among(chosen), owners[chosen], units)
        counts = np.bincount(owners[chosen], minlength=len(codes))
        counts[self._lacks_labels[codes]] = 0  # and so is not reliable
        may_cancel = self._may_have_own_dummy(rows.design, meats, found, counts) & (found.ssr > 0)
        meats[may_cancel] = np.nan
        correction = sandwich.correction(self.groups.nobs[codes], df_resid, counts)
        meats *= np.reshape(correction, (-1, 1, 1))
        return _Meats(meats, counts, counts - 1 if sandwich.corrects_df else df_resid)

    def _may_have_own_dummy(
        self, design: Design, meats: Floats, found: GroupLeastSquares, counts: Indices
    ) -> Mask:
        """Whether the scores may cancel for a level within one cluster (`covariance.own_dummies`).

        They then have no variance along its dummy, which may be any combination of columns. Too
        few clusters always leave some such combination, so without factors only a column counts.
        """
        nothing = np.zeros(found.kept.shape)
        is_singular = ~(_wald(meats, nothing, nothing, found.kept)[1] > _NO_VARIANCE)
        if any(variable.contrast for variable in design.variables.values()):
            return is_singular
        columns = found.column_effects()
        variances = quadratic_forms(columns, meats)
        is_cancelled = variances < _NO_VARIANCE * np.square(row_norms(columns))
        return np.where(counts > found.rank, is_singular, (is_cancelled & found.kept).any(axis=1))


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
