"""Fits many groups together, and gives their statistics."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from linform.arrays import Floats, Indices, Mask
from linform.design.design import Design
from linform.design.part import Part
from linform.design.rows import Rows
from linform.errors import LinformWarning, RankDeficiencyWarning
from linform.groups.keys import Groups
from linform.groups.sandwich import GroupSandwich
from linform.inference.covariance.choice import CovarianceChoice
from linform.inference.covariance.covariance import f_p_value
from linform.inference.estimate import GroupSums, residual_df
from linform.inference.rank import is_partly_left_out, reference_columns
from linform.inference.statistics import classical_glance
from linform.linalg.batches import Split
from linform.linalg.group_least_squares import GroupLeastSquares, factorize_groups
from linform.linalg.moments import Moments
from linform.linalg.partitions import add_each
from linform.linalg.triangular import row_norms
from linform.solvers import Solver

# So little work costs next to nothing group by group, where a small fit gets every digit.
_FEW_GROUPS, _FEW_ROWS = 8, 10_000
# Past this width, a group's own arithmetic outweighs what a batch saves.
_MOST_FEATURES = 400


@dataclass(frozen=True, eq=False)
class BatchFits:
    """The first axis is the group. Only the groups that are ``solved`` mean anything.

    Attributes
    ----------
    coef, standard_errors
        (groups, p). Both are NaN for a column that is left out, and the latter for one that is not
        identified.
    has_constant
        Whether the columns span a constant.
    single_cluster
        Whether the group is refused, because all its rows are in one cluster.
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
    single_cluster: Mask
    robust_f: Floats | None = None

    @classmethod
    def unsolved(cls, count: int, n_columns: int = 0) -> "BatchFits":
        coef, errors = np.full((2, count, n_columns), np.nan)
        solved, has_constant, single_cluster = np.zeros((3, count), bool)
        rank, df = np.zeros((2, count), int)
        return cls(solved, coef, errors, np.zeros(count), rank, df, has_constant, single_cluster)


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
    if sandwich is not None:
        fits = replace(fits, robust_f=np.full(len(groups), np.nan))
    for codes in groups.split.batches(layout.n_features**2):
        split, nobs = groups.split.among(codes), groups.nobs[codes]
        found = factorize_groups(rows, split, nobs, only_regular, is_uncentred=False)
        _record(fits, rows, groups, codes, found, sandwich)
        if not only_regular and len(codes := codes[~found.solved]):
            uncentred, split, nobs = rows.uncentred(), groups.split.among(codes), groups.nobs[codes]
            found = factorize_groups(uncentred, split, nobs, only_regular, is_uncentred=True)
            _record(fits, uncentred, groups, codes, found, sandwich)
    return fits


def _record(
    fits: BatchFits,
    rows: Rows,
    groups: Groups,
    codes: Indices,
    found: GroupLeastSquares,
    sandwich: GroupSandwich | None,
) -> None:
    """Enter what was ``found`` for these groups in ``fits``, with their standard errors."""
    identified, may_lose_reference = _identified(rows.design, found)
    fits.solved[codes] = solved = found.solved & ~may_lose_reference
    fits.ssr[codes], fits.rank[codes] = found.ssr, found.rank
    fits.has_constant[codes] = found.has_constant
    fits.df[codes] = df_resid = residual_df(groups.nobs[codes], found.rank)
    fits.coef[codes] = np.where(found.kept, found.coef, np.nan)

    chosen = np.flatnonzero(solved & (df_resid > 0))
    if not len(chosen):
        return
    codes = codes[chosen]
    if sandwich is None:
        scale = found.ssr[chosen] / df_resid[chosen]
        errors = row_norms(found.root[chosen]) * np.sqrt(scale)[:, None]
    else:
        assert fits.robust_f is not None
        robust = sandwich.errors(rows, codes, found.take(chosen))
        errors, fits.robust_f[codes], fits.df[codes] = robust.standard_errors, robust.f, robust.df
        fits.solved[codes], fits.single_cluster[codes] = robust.reliable, robust.single_cluster
    fits.standard_errors[codes] = np.where(identified[chosen], errors, np.nan)


def _identified(design: Design, found: GroupLeastSquares) -> tuple[Mask, Mask]:
    """`Estimate.identified` (groups, p), and the groups in which `leave_out_references` may act."""
    identified, may_lose_reference = found.kept.copy(), np.zeros(len(found.kept), bool)
    for term in design.terms if found.depends_on.any() else ():
        involved = found.depends_on[:, :, term.span].any(axis=2)
        involved &= is_partly_left_out(term, found.kept)[:, None]
        identified &= ~involved
        may_lose_reference |= involved[:, reference_columns(design, term)].any(axis=1)
    return identified, may_lose_reference


def batch_warnings(
    rows: Rows, groups: Groups, fits: BatchFits
) -> dict[type[LinformWarning], Indices]:
    """The solved groups whose `Estimate.notes` have each kind: for rank, or a constant response."""
    is_deficient = (fits.rank < rows.design.n_columns) | (fits.rank == groups.nobs)
    exact = np.flatnonzero(fits.solved & (fits.ssr == 0) & (groups.nobs > 1))
    if len(exact):
        bounds = partial(_response_bounds, groups.split.among(exact))
        merge: Callable[[Floats, Floats], Floats] = np.maximum
        negated_least, most = rows.reduce(bounds, merge)
        exact = exact[(most == -negated_least) & (fits.has_constant[exact] | (most == 0))]
    return {
        RankDeficiencyWarning: np.flatnonzero(fits.solved & is_deficient),
        LinformWarning: exact,
    }


def _response_bounds(split: Split, part: Part) -> Floats:
    """(2, groups): the largest -y and the largest y."""
    codes, _, values = _observations(split, part)
    bounds = np.full((2, len(split)), -np.inf)
    np.maximum.at(bounds[0], codes, -values)
    np.maximum.at(bounds[1], codes, values)
    return bounds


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
            f = found[code]["fvalue"] if fits.df[code] else np.nan
            if fits.robust_f is not None and sums.ssr:
                f = float(fits.robust_f[code])
            found[code] |= {"fvalue": f, "f_pvalue": f_p_value(f, sums.df_model, fits.df[code])}
    return found


def _response_sums(split: Split, part: Part) -> list[Any]:
    """Each group's `Moments` of the response, and then an array of each one's Σ log w."""
    codes, weights, values = _observations(split, part)
    total = partial(np.bincount, codes, minlength=len(split))
    # As in `Moments.of`, each group is measured from its heaviest row.
    weight, (heaviest, origins) = total(weights), np.zeros((2, len(split)))
    np.maximum.at(heaviest, codes, weights)
    is_origin = weights == heaviest[codes]
    origins[codes[is_origin]] = values[is_origin]
    values -= origins[codes]
    shifts = total(weights * values) / np.where(weight > 0, weight, 1)
    squares = total(weights * np.square(values - shifts[codes]))
    moments = map(Moments, weight.tolist(), (origins + shifts).tolist(), squares.tolist())
    return [*moments, total(np.log(weights))]


def _observations(split: Split, part: Part) -> tuple[Indices, Floats, Floats]:
    """The group, weight and response of each row that has a group and a positive weight."""
    codes, weights = split.codes(part), part.weights_or_ones()
    used = (codes >= 0) & (weights > 0)
    return codes[used].astype(np.intp), weights[used], part.response()[used]
