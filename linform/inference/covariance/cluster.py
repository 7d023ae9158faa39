"""Covariances for errors that are correlated within clusters, along one grouping or two."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from linform.data.alignment import split_columns
from linform.design.rows import Rows
from linform.errors import DataError, LinformError
from linform.inference.covariance.covariance import (
    Covariance,
    is_undefined,
    listed_coefficients,
    standard_errors,
)
from linform.inference.covariance.level_meat import LevelMeat, LevelScores
from linform.inference.covariance.own_dummies import nested_columns, own_dummy_notes
from linform.inference.covariance.sandwich import Meat, Sandwich, Scores, register
from linform.inference.covariance.totals import Grouping, level_totals, squared_totals
from linform.inference.estimate import Estimate


@register("cluster")
class Clustered(Sandwich):
    """For errors that are independent only between clusters."""

    keywords: ClassVar[tuple[str, ...]] = "groups", "use_correction", "df_correction"
    allows_for_autocorrelation = True
    uses_leverage = False

    def __init__(self, kind: str, options: Mapping[str, Any]) -> None:
        super().__init__(kind, options)
        if options.get("groups") is None:
            raise LinformError(
                f'cov_type="{kind}" needs the clusters. Pass cluster=, or '
                'cov_kwds={"groups": ...}, with a column name, a Series or an array.'
            )
        self.corrected = self.switch("use_correction", True)
        self.corrects_df = self.switch("df_correction", True)
        self.groupings = self.options["groups"] = _groupings(options["groups"])

    def meat(self, estimate: Estimate, scores: Scores) -> Meat:
        """M = G / (G - 1) · (N - 1) / (N - k) · Σ SSᵀ, (p, p), over the G clusters' total scores S.

        Two groupings add their meats and take away that of their intersection. Liang and Zeger
        (1986), Biometrika 73; Cameron, Gelbach and Miller (2011), J. Bus. Econ. Stat. 29.
        """
        rows, columns = self.on_rows(estimate.rows)
        sums = squared_totals(rows, columns, scores)
        counts = [count for _, count in sums]
        named = map(describe_clusters, columns, counts)
        description = f"clustered by {' and '.join(named)}"
        factors = self._factors(estimate, rows, columns, counts)
        meat: Any = sum(squares * by for (squares, _), by in zip(sums, factors, strict=True))
        df = min(counts) - 1 if self.corrects_df else None
        own = tuple(squares for squares, _ in sums[: len(columns)])
        nested = nested_columns(estimate, rows, columns, counts)
        return Meat(meat, description, df, squared_totals=own, own_dummies=nested)

    def level_meat(self, estimate: Estimate, scores: LevelScores) -> LevelMeat:
        rows, columns = self.on_rows(estimate.rows)
        totals = level_totals(rows, columns, scores)
        counts = [each.shape[0] for each in totals]
        factors = np.repeat(self._factors(estimate, rows, columns, counts), counts)
        meat = scores.meat(sparse.vstack(totals, "csr"), sparse.diags_array(factors))
        return replace(meat, cancelled=scores.cancelled_levels(totals[: len(columns)]))

    def _factors(
        self, estimate: Estimate, rows: Rows, columns: Sequence[Grouping], counts: Sequence[int]
    ) -> list[float]:
        """What multiplies Σ SSᵀ, for each grouping and then for any intersection."""
        df_resid = estimate.df_resid_given(rows, [column.labels for column in columns])
        pairs = zip((1.0, 1.0, -1.0), counts, strict=False)
        return [sign * self.correction(estimate.nobs, df_resid, count) for sign, count in pairs]

    def notes(self, estimate: Estimate, covariance: Covariance) -> Iterator[str]:
        yield from own_dummy_notes(estimate, covariance, "cluster", self.groupings[0])
        is_negative = np.isnan(standard_errors(estimate, covariance))
        is_negative &= ~is_undefined(covariance, estimate.least_squares.root)
        if names := listed_coefficients(estimate, is_negative):
            yield (
                "Two-way clustering gives a negative variance, and so a NaN standard error, for "
                f"{names}. That happens with few clusters. Cluster one way, on the coarser "
                "grouping."
            )

    def aligned(self, rows: Rows) -> tuple[Rows, Self]:
        names = []
        for values in self.groupings:
            rows, name = rows.with_column("groups", values)
            names.append(name)
        return rows, type(self)(self.kind, self.options | {"groups": names})

    def statsmodels_options(self, rows: Rows) -> dict[str, Any]:
        rows, columns = self.on_rows(rows)
        labels = (rows.reduce(column.as_list) for column in columns)
        codes = [pd.factorize(np.concatenate(each))[0] for each in labels]
        return self.options | {"groups": np.column_stack(codes).squeeze()}

    def on_rows(self, rows: Rows) -> tuple[Rows, list[Grouping]]:
        """The rows with the clusters' labels, and each grouping among them."""
        groupings = []
        for role, values in zip(("groups", "second groups"), self.groupings, strict=False):
            rows, grouping = Grouping.of(rows, role, values, "cluster label")
            groupings.append(grouping)
        return rows, groupings

    def correction(self, nobs: Any, df_resid: Any, count: Any) -> Any:
        """The small-sample factor of so many clusters, for one fit or for an array of groups."""
        if not self.corrected:
            return 1
        return count / (count - 1) * (nobs - 1) / df_resid


def describe_clusters(grouping: Grouping, count: int) -> str:
    """For the summary. A single cluster is refused."""
    if count < 2:
        raise DataError(
            f"All rows are in a single cluster of {grouping.title}, and clustered errors need at "
            "least two. Use a finer grouping."
        )
    return f"{grouping.title} ({count:,} clusters)"


def _groupings(groups: Any) -> tuple[Any, ...]:
    """A copy of each grouping that ``groups`` holds: a name, or a value for each row."""
    if isinstance(groups, list | tuple):
        if not groups or (len(groups) <= 3 and all(map(_is_grouping, groups))):
            each = list(groups)
        elif pd.api.types.is_list_like(groups[0]):
            by_row = len(groups[0]) <= 2 and len(set(map(np.shape, groups))) == 1
            each = list(zip(*groups, strict=True) if by_row else groups)
        else:
            each = [groups]
    elif (columns := split_columns(groups)) is not None:
        each = columns
    elif len(getattr(groups, "shape", ())) == 2:
        each = list(np.asarray(groups).T)
    else:
        each = [groups]
    if not 1 <= len(each) <= 2:
        raise LinformError(
            f"groups holds {len(each):,} groupings. Errors can be clustered along one or two: "
            "give at most two names, or a table with a row for each row and at most two columns."
        )
    return tuple(map(copy, each))


def _is_grouping(values: Any) -> bool:
    return isinstance(values, str) or pd.api.types.is_list_like(values)
