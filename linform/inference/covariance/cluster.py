"""Covariances for errors that are correlated within clusters, along one grouping or two.

The meat is the sum of squares of each cluster's total score. Two groupings add their meats and
take away that of their intersection (Cameron, Gelbach and Miller).
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linform.arrays import Floats, Indices, Mask
from linform.data.columns import encode
from linform.errors import DataError, LinformError, listing
from linform.inference.covariance.sandwich import Filling, check_keywords, switch
from linform.inference.estimate import Estimate
from linform.inference.leverage import Projection
from linform.linalg.blocks import Block, add_by_code

if TYPE_CHECKING:
    from linform.design.parts import TablePart

# The most cluster totals to hold at once, counted in numbers.
_BATCH_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class Clustered:
    groupings: Sequence[Any]
    corrected: bool
    corrects_df: bool

    @classmethod
    def from_options(cls, kind: str, options: Mapping[str, Any]) -> "Clustered":
        check_keywords(kind, options, "groups", "use_correction", "df_correction")
        if options.get("groups") is None:
            raise LinformError(
                'cov_type="cluster" needs the clusters. Pass cov_kwds={"groups": ...} with a '
                "column name, two names, a Series or an array."
            )
        corrections = (switch(options, name, True) for name in ("use_correction", "df_correction"))
        return cls(_groupings(options["groups"]), *corrections)

    def fill(self, estimate: Estimate, projection: Projection, careful: bool) -> Filling:
        rows, columns = estimate.rows, []
        for role, values in zip(("groups", "second groups"), self.groupings, strict=False):
            rows, column = rows.with_column(role, values)
            columns.append(column)
        titles = [_title(values) for values in self.groupings]
        summarise = partial(_part_groupings, projection=projection, columns=columns, titles=titles)
        if rows.source.in_memory:
            found = rows.reduce(lambda part: [each.squared() for each in summarise(part)])
        else:
            merged = rows.reduce(
                lambda part: [[each.labelled()] for each in summarise(part)], _merge
            )
            totals = (_Totals.joined(pieces).totals for pieces in merged)
            found = [(each.T @ each, len(each)) for each in totals]
        counts = [count for _, count in found[:2]]
        for title, count in zip(titles, counts, strict=True):
            if count < 2:
                raise DataError(
                    f"All rows are in a single cluster of {title}, and clustered errors need at "
                    'least two. Use a finer grouping, or cov_type="HC3".'
                )
        meats = [meat * self._correction(estimate, count) for meat, count in found]
        named = (
            f"{title} ({count:,} clusters)" for title, count in zip(titles, counts, strict=True)
        )
        return Filling(
            meats[0] if len(meats) == 1 else meats[0] + meats[1] - meats[2],
            f"clustered by {' and '.join(named)}",
            df=min(counts) - 1 if self.corrects_df else None,
        )

    def _correction(self, estimate: Estimate, count: int) -> float:
        return (
            count / (count - 1) * (estimate.nobs - 1) / estimate.df_resid if self.corrected else 1
        )


@dataclass(frozen=True, eq=False)
class _Totals:
    """The total score of each cluster met so far, and its label under each grouping."""

    labels: list[Any]
    totals: Floats

    @classmethod
    def joined(cls, pieces: Sequence["_Totals"]) -> "_Totals":
        by_grouping = zip(*(piece.labels for piece in pieces), strict=True)
        labels = [np.concatenate(each) for each in by_grouping]
        clusters, examples = _number([pd.factorize(each)[0] for each in labels])
        totals = np.zeros((len(examples), pieces[0].totals.shape[1]))
        ends = np.cumsum([len(piece.totals) for piece in pieces])
        for piece, numbers in zip(pieces, np.split(clusters, ends[:-1]), strict=True):
            totals[numbers] += piece.totals
        return cls([each[examples] for each in labels], totals)


@dataclass(frozen=True, eq=False)
class _Grouping:
    """Some of a part's groupings, crossed: each is its rows' codes and the codes' labels."""

    part: "TablePart"
    projection: Projection
    crossed: Sequence[tuple[Indices, list[Any]]]

    def squared(self) -> tuple[Floats, int]:
        """The meat and the number of clusters, where no other part can add to a cluster."""
        (clusters, labels), *others = self.crossed
        size = len(labels)
        if others:
            clusters, examples = _number([codes for codes, _ in self.crossed])
            size = len(examples)
        meat = sum(totals.T @ totals for totals in self._batches(clusters, size))
        return np.asarray(meat), int(np.count_nonzero(self._sizes(clusters, size)))

    def labelled(self) -> _Totals:
        clusters, examples = _number([codes for codes, _ in self.crossed])
        totals = np.concatenate(list(self._batches(clusters, len(examples))))
        counts = self._sizes(clusters, len(examples)) > 0
        labels = [
            np.fromiter(labels, object, len(labels))[codes[examples[counts]]]
            for codes, labels in self.crossed
        ]
        return _Totals(labels, totals[counts])

    def _sizes(self, clusters: Indices, size: int) -> Floats:
        return np.bincount(clusters, self.part.weights, size)

    def _batches(self, clusters: Indices, size: int) -> Iterator[Floats]:
        """The clusters' total scores, so many at a time that no matrix is N by p."""
        step = max(_BATCH_CELLS // len(self.projection.basis), 1)
        if size <= step:
            yield self._totals(clusters, size, None)
            return
        # Each batch is read in row order. Small keys get NumPy's radix sort.
        batches = (clusters // step).astype(np.min_scalar_type(size // step))
        ends = np.bincount(batches, minlength=-(-size // step)).cumsum()
        within = clusters % step
        for number, positions in enumerate(np.split(batches.argsort(kind="stable"), ends[:-1])):
            yield self._totals(within, min(step, size - number * step), positions)

    def _totals(self, clusters: Indices, size: int, positions: Indices | None) -> Floats:
        basis = self.projection.basis
        sums = np.zeros((len(basis), size))
        wanted = np.count_nonzero(basis, axis=1) > 0
        for block in self.projection.blocks(self.part, positions):
            residuals = block.weigh(self.projection.residuals(block))
            add_by_group(sums, block, clusters[block.rows], residuals, wanted)
        return sums.T @ basis


def add_by_group(sums: Floats, block: Block, groups: Indices, values: Floats, wanted: Mask) -> None:
    """Add each row's ``wanted`` features, times its value, to its group's column of ``sums``."""
    for feature, row in enumerate(block.dense, block.dense_start):
        if wanted[feature]:
            add_by_code(sums[feature], groups, row * values)
    for panel in block.panels:
        cells = panel.codes.astype(np.intp, copy=False) * sums.shape[1] + groups
        add_by_code(sums[panel.span].reshape(-1), cells, panel.scale(values))


def _part_groupings(
    part: "TablePart", projection: Projection, columns: Sequence[str], titles: Sequence[str]
) -> list[_Grouping]:
    coded = [_codes(part, *named) for named in zip(columns, titles, strict=True)]
    crossings = [coded] if len(coded) == 1 else [coded[:1], coded[1:], coded]
    return [_Grouping(part, projection, crossed) for crossed in crossings]


def _merge(first: list[list[_Totals]], second: list[list[_Totals]]) -> list[list[_Totals]]:
    """Pieces are joined only once they have doubled, so that many clusters cost linear time."""
    merged = [a + b for a, b in zip(first, second, strict=True)]
    return [
        [_Totals.joined(pieces)]
        if sum(len(piece.totals) for piece in pieces) >= 2 * len(pieces[0].totals)
        else pieces
        for pieces in merged
    ]


def _codes(part: "TablePart", column: str, title: str) -> tuple[Indices, list[Any]]:
    codes, labels = encode(part.column(column))
    codes = codes.astype(np.intp, copy=False)
    if codes.min(initial=0) >= 0:
        return codes, labels
    missing = codes < 0 if part.weights is None else (codes < 0) & (part.weights > 0)
    if missing.any():
        raise DataError(
            f"The cluster label is missing in {title}, at the rows {listing(part.index[missing])}. "
            "Fill it in, or leave those rows out with subset=."
        )
    # Rows without weight add nothing, whichever cluster they join.
    return np.maximum(codes, 0), labels or [None]


def _number(codes: Sequence[Indices]) -> tuple[Indices, Indices]:
    """A number for each row's combination of codes, and a row that has each number."""
    keys = codes[0] if len(codes) == 1 else codes[0] * (codes[1].max(initial=0) + 1) + codes[1]
    numbers, distinct = pd.factorize(keys)
    examples = np.empty(len(distinct), np.intp)
    examples[numbers] = np.arange(len(numbers))
    return numbers, examples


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
    elif isinstance(groups, pd.DataFrame):
        each = [column for _, column in groups.items()]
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


def _title(values: Any) -> str:
    name = values if isinstance(values, str) else getattr(values, "name", None)
    return "groups" if name is None else str(name)
