"""From averaged features to estimates, their errors, and a table. NaN marks the undetermined."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from linform.arrays import EPS, Floats, Mask
from linform.design.design import Design
from linform.errors import (
    LinformError,
    LinformWarning,
    RankDeficiencyWarning,
    counted,
    listing,
    warn,
)
from linform.expressions.nodes import columns_of
from linform.inference.covariance.covariance import (
    Covariance,
    errors_along,
    is_undefined,
    tidy_table,
)
from linform.inference.estimate import Estimate
from linform.linalg.linear_functions import FeatureFunctions, MeanRow
from linform.linalg.triangular import row_norms

_MOST_CELLS = 30_000_000
_ROUNDING = 16 * EPS


class Margins(NamedTuple):
    """m values and standard errors, and their directions (m, p), which a wide design lacks."""

    values: Floats
    errors: Floats
    directions: Floats | None

    @classmethod
    def of(
        cls,
        estimate: Estimate,
        covariance: Covariance,
        functions: FeatureFunctions,
        changed: Collection[str],
    ) -> "Margins":
        """``changed`` names the columns of the data that the functions set or vary."""
        if estimate.is_wide:
            values = functions.values(estimate.centred_coef)
            if estimate.null_vector is not None:
                values[~functions.are_orthogonal_to(estimate.null_vector)] = np.nan
            return cls(values, np.full(len(values), np.nan), None)
        functions, known = _determined(estimate, functions, changed)
        values = functions.values(estimate.centred_coef)
        directions = functions.directions(estimate.least_squares)
        errors = errors_along(estimate, replace(covariance, cancelled=None), directions)
        errors[_rest_on_single_clusters(covariance, directions, functions.mean)] = np.nan
        if not estimate.ssr:
            # With a standard error of zero, rounding would have an infinite t.
            rounding = _ROUNDING * row_norms(directions) * estimate.tss**0.5
            values[np.abs(values) < rounding] = 0
        values[~known] = errors[~known] = np.nan
        return cls(values, errors, directions)

    def table(self, covariance: Covariance, index: pd.Index, subject: str) -> pd.DataFrame:
        """The tidy table. It warns of rows that are undetermined, as those of ``subject``."""
        if (unknown := np.isnan(self.values)).any():
            warn(
                RankDeficiencyWarning(
                    f"The data do not determine {subject}, so it is NaN for "
                    f"{listing(index[unknown])}. fit.aliased shows the dependent columns."
                )
            )
        return tidy_table(self.values, self.errors, covariance, index, directions=self.directions)


def check_size(estimate: Estimate, count: int) -> None:
    if count * estimate.design.n_columns > _MOST_CELLS:
        raise LinformError(
            f"{count:,} points and levels are too many for a design of "
            f"{len(estimate.coef):,} columns. Ask for fewer at a time, or read fit.tidy()."
        )


def _determined(
    estimate: Estimate, functions: FeatureFunctions, changed: Collection[str]
) -> tuple[FeatureFunctions, Mask]:
    """A term that was left out counts as absent, unless it is related to a changed column."""
    least_squares = estimate.least_squares
    if not len(least_squares.dependent) or estimate.solution.predicts_everywhere:
        return functions, np.ones(len(functions.on_centred), bool)
    known = functions.are_estimable(least_squares)
    settled = estimate.settled & ~_related(estimate.design, changed)[least_squares.left_out]
    if settled.any():
        functions = functions.in_smaller_model(least_squares, ~known, settled)
        known |= settled.all() or functions.are_estimable(least_squares)
    return functions, known


def _rest_on_single_clusters(
    covariance: Covariance, directions: Floats, mean: MeanRow | None
) -> Mask:
    """(m,): which directions lean on a cluster's own dummy, other than as the ``mean`` row does."""
    if covariance.cancelled is None:
        return np.zeros(len(directions), bool)
    leaning = is_undefined(covariance, directions)
    if mean:
        leaning &= is_undefined(covariance, directions - mean.direction)
    if leaning.any():
        warn(
            LinformWarning(
                f"The standard error is NaN in {counted(int(leaning.sum()), 'row')}: each rests on "
                "a level that lies within one cluster or period, whose noise this covariance "
                "cannot measure. Only levels that span several can be tested."
            )
        )
    return leaning


def _related(design: Design, names: Collection[str]) -> Mask:
    """(p,): the terms that use these columns of the data, or any that those are crossed with."""
    used = [set(columns_of(*(design.variables[c].node for c in t.codes))) for t in design.terms]
    crossed = set(names).union(*(columns for columns in used if not columns.isdisjoint(names)))
    found = np.zeros(design.n_columns, bool)
    for term, columns in zip(design.terms, used, strict=True):
        found[term.span] = not columns.isdisjoint(crossed)
    return found
