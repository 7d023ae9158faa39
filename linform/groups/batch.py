"""Fits many groups together, and gives their statistics."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from linform.arrays import Floats, Indices, Mask
from linform.design.part import Part
from linform.design.rows import Rows
from linform.groups.keys import Groups
from linform.groups.sandwich import GroupSandwich
from linform.inference.covariance.choice import CovarianceChoice
from linform.inference.covariance.covariance import f_p_value
from linform.inference.estimate import GroupSums, residual_df
from linform.inference.statistics import classical_glance
from linform.linalg.batches import Split
from linform.linalg.group_least_squares import factorize_groups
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
    for codes in groups.split.batches(layout.n_features**2):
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
    used = (codes >= 0) & (weights > 0)
    codes, weights, values = codes[used].astype(np.intp), weights[used], part.response()[used]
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
