"""Least squares for many groups at once, vouched for by an estimate of its error.

The first pass gives each group's cross-products. A group in which digits cancelled, because it
lies far from the common centre or is nearly fitted, is measured again in its own basis by a
second pass that all such groups share. What is still in doubt is left to ``factorize``.
"""

from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from linform.arrays import EPS, Floats, Indices, Mask
from linform.design.observations import Observations
from linform.groups.coders import Among
from linform.groups.grams import batches, combined_grams, measure_grams
from linform.groups.keys import Keys
from linform.groups.stack import Stack, diagonals, mapped, pull_back, solve_stack, times
from linform.linalg.cholesky import UNREADABLE_GROWTH
from linform.linalg.conditioner import Conditioner
from linform.linalg.error_estimate import (
    TOLERATED_ERROR,
    TOLERATED_GROWTH,
    TOLERATED_RELATIVE_ERROR,
    errors_from_columns,
    errors_from_sums,
    summation_error,
)
from linform.linalg.factorization import row_norms
from linform.linalg.rows import Layout

# A group with less than this share of the constant outside its columns may span it.
_CLEAR_SHARE = 1e-3
# A column is clearly independent if the data's rounding is less than this share of its remainder.
_CLEAR_FLOOR = 0.1


@dataclass(frozen=True, eq=False)
class Solved:
    """A row per group. Only the ``trusted`` rows mean anything.

    The coefficient and standard error of a column of zeros, such as an absent level's, are NaN.
    """

    trusted: Mask
    coef: Floats
    errors: Floats
    ssr: Floats
    rank: Indices

    @classmethod
    def blank(cls, count: int, n_columns: int) -> "Solved":
        coef, errors = np.full((2, count, n_columns), np.nan)
        return cls(np.zeros(count, bool), coef, errors, np.zeros(count), np.zeros(count, int))

    def put(self, places: Indices, other: "Solved") -> None:
        for field in fields(self):
            getattr(self, field.name)[places] = getattr(other, field.name)


def solve_together(rows: Observations, keys: Keys) -> Solved:
    layout = rows.layout
    solved = Solved.blank(len(keys), layout.n_columns)
    with np.errstate(all="ignore"):
        for codes in batches(np.arange(len(keys)), layout.n_features):
            solved.put(codes, _solve_batch(rows, keys, codes))
    return solved


def _solve_batch(rows: Observations, keys: Keys, codes: Indices) -> Solved:
    layout, nobs = rows.layout, keys.nobs[codes]
    plain = Conditioner.identity(layout.coding)
    grams = measure_grams(rows, Among(keys.coder, len(keys), codes), plain)
    first = solve_stack(pull_back(layout.coding, grams))
    solved = _judged(layout, nobs, first)
    readable = _is_readable(layout, grams, first) & (nobs > solved.rank)
    solved.trusted[~readable] = False
    again = np.flatnonzero(readable & ~solved.trusted)
    if len(again):
        bases = first.remainders()[again]
        measure = partial(
            combined_grams,
            coder=Among(keys.coder, len(keys), codes[again]),
            combinations=mapped(layout.coding.matrix, bases),
            conditioner=plain,
        )
        second = solve_stack(rows.reduce(measure))
        solved.put(again, _judged(layout, nobs[again], second, bases, first.norms[again]))
    return solved


def _is_readable(layout: Layout, grams: Floats, stack: Stack) -> Mask:
    """Whether it is beyond doubt which columns are dependent, and whether they span a constant."""
    weights = grams[:, layout.ones, layout.ones]
    rounding = layout.rounding(diagonals(grams))[:, :-1]
    floors = times(np.abs(stack.inverse).swapaxes(1, 2), rounding).max(axis=1)
    readable: Mask = (
        (stack.growth < UNREADABLE_GROWTH) & (floors < _CLEAR_FLOOR) & stack.kept.any(axis=1)
    )
    if layout.constant is None:
        sums = layout.coding.transposed_times(grams[:, layout.ones].T).T[:, :-1]
        spanned = np.square(times(stack.inverse.swapaxes(1, 2), sums)).sum(axis=1)
        readable &= spanned < (1 - _CLEAR_SHARE) * weights
    return readable


def _judged(
    layout: Layout,
    nobs: Indices,
    stack: Stack,
    bases: Floats | None = None,
    working_norms: Floats | None = None,
) -> Solved:
    """The user's coefficients, judged by the estimate and the tolerance of a single fit.

    On a second pass, ``bases`` gives the stack's columns as combinations of the working ones.
    """
    summing = summation_error(nobs, coded=True)
    shift, relative = errors_from_sums(summing, stack.growth, stack.bulk, stack.ssr)
    inverse, remainder = stack.inverse, stack.remainder
    if bases is not None and working_norms is not None:
        noise = EPS * times(np.abs(bases).swapaxes(1, 2), working_norms)
        more_shift, more_relative = errors_from_columns(
            noise, stack.norms, stack.kept, remainder, stack.growth, stack.ssr
        )
        shift += more_shift
        relative += more_relative + noise[:, -1] / np.sqrt(stack.ssr)
        inverse, remainder = bases[:, :-1, :-1] @ inverse, times(bases, remainder)

    working = -remainder
    working[:, -1] = 1
    to_public, magnitudes = layout.to_public.matrix, layout.to_public.magnitudes
    coef = (to_public @ working.T).T
    unit_errors = row_norms(mapped(to_public[:, :-1], inverse))
    rank = np.count_nonzero(stack.kept, axis=1)
    errors = unit_errors * np.sqrt(stack.ssr / (nobs - rank))[:, None]

    # The map to the user's columns can cancel too.
    coef_doubt = unit_errors * shift[:, None] + EPS * (magnitudes @ np.abs(working.T)).T
    unit_doubt = EPS * (magnitudes[:, :-1] @ row_norms(inverse).T).T
    unit_doubt += unit_errors * relative[:, None]
    # Like a small separate fit, keep the digits of a coefficient far below its standard error.
    is_sure = coef_doubt <= TOLERATED_ERROR * np.abs(coef)
    is_sure &= unit_doubt <= TOLERATED_RELATIVE_ERROR * unit_errors
    is_absent = (unit_errors == 0) & (coef == 0)
    trusted = np.where(stack.kept, is_sure, is_absent).all(axis=1)
    trusted &= (stack.growth <= TOLERATED_GROWTH) & (stack.ssr > 0)
    coef[~stack.kept] = errors[~stack.kept] = np.nan
    return Solved(trusted, coef, errors, stack.ssr, rank)
