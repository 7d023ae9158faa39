"""Covariances for errors that are correlated within clusters, along one grouping or two.

The meat is the sum of squares of each cluster's total score. Two groupings add their meats and
take away that of their intersection (Cameron, Gelbach and Miller).
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linform.arrays import Floats, Indices, Mask
from linform.data.alignment import align
from linform.data.columns import Values, encode, normalize
from linform.errors import DataError, LinformError, listing
from linform.inference.covariance.sandwich import Filling, check_keywords, switch
from linform.inference.covariance.scores import entries_per_row, sparse_scores
from linform.inference.estimate import Estimate
from linform.inference.leverage import Projection
from linform.linalg.blocks import Block, add_by_code

if TYPE_CHECKING:
    from linform.design.observations import Observations
    from linform.design.parts import TablePart

# The most cluster totals to hold at once, counted in numbers.
_BATCH_CELLS = 2**21
# Totals are kept sparse if a smaller share of them is filled.
_SPARSE_SHARE = 1 / 16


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
            rows, column = _with_labels(rows, role, values)
            columns.append(column)
        titles = [_title(values) for values in self.groupings]
        summarise = partial(
            _part_groupings, projection=projection, columns=columns, titles=titles, careful=careful
        )
        if rows.source.in_memory:
            found = rows.reduce(lambda part: [each.squared() for each in summarise(part)])
        else:
            merged = rows.reduce(
                lambda part: [[each.labelled()] for each in summarise(part)], _merge
            )
            totals = (_Totals.joined(pieces).totals for pieces in merged)
            found = [(_meat([each], projection), each.shape[0]) for each in totals]
        counts = [count for _, count in found[:2]]
        for title, count in zip(titles, counts, strict=True):
            if count < 2:
                raise DataError(
                    f"All rows are in a single cluster of {title}, and clustered errors need at "
                    'least two. Use a finer grouping, or cov_type="HC3".'
                )
        meat: Any = sum(
            squares * (sign * self._correction(estimate, count))
            for sign, (squares, count) in zip((1, 1, -1), found, strict=False)
        )
        named = (
            f"{title} ({count:,} clusters)" for title, count in zip(titles, counts, strict=True)
        )
        return Filling(
            meat,
            f"clustered by {' and '.join(named)}",
            df=min(counts) - 1 if self.corrects_df else None,
        )

    def _correction(self, estimate: Estimate, count: int) -> float:
        return (
            count / (count - 1) * (estimate.nobs - 1) / estimate.df_resid if self.corrected else 1
        )


@dataclass(frozen=True, eq=False)
class _Totals:
    """The total score, on the features, of each cluster met so far; and its labels."""

    labels: list[Any]
    totals: Any

    def __len__(self) -> int:
        return len(self.labels[0])

    @classmethod
    def joined(cls, pieces: Sequence["_Totals"]) -> "_Totals":
        by_grouping = zip(*(piece.labels for piece in pieces), strict=True)
        labels = [np.concatenate(each) for each in by_grouping]
        clusters, examples = _number([pd.factorize(each)[0] for each in labels])
        totals = _summed([piece.totals for piece in pieces], clusters, len(examples))
        return cls([each[examples] for each in labels], totals)


@dataclass(frozen=True, eq=False)
class _Grouping:
    """Some of a part's groupings, crossed: each is its rows' codes and the codes' labels."""

    part: "TablePart"
    projection: Projection
    crossed: Sequence[tuple[Indices, list[Any]]]
    careful: bool

    def squared(self) -> tuple[Floats, int]:
        """The meat and the number of clusters, where no other part can add to a cluster."""
        (clusters, labels), *others = self.crossed
        size = len(labels)
        if others:
            clusters, examples = _number([codes for codes, _ in self.crossed])
            size = len(examples)
        meat = _meat(self._batches(clusters, size), self.projection)
        return meat, int(np.count_nonzero(self._sizes(clusters, size)))

    def labelled(self) -> _Totals:
        clusters, examples = _number([codes for codes, _ in self.crossed])
        totals = _stacked(list(self._batches(clusters, len(examples))))
        counts = np.flatnonzero(self._sizes(clusters, len(examples)))
        labels = [
            np.fromiter(labels, object, len(labels))[codes[examples[counts]]]
            for codes, labels in self.crossed
        ]
        return _Totals(labels, totals[counts])

    def _sizes(self, clusters: Indices, size: int) -> Floats:
        return np.bincount(clusters, self.part.weights, size)

    def _batches(self, clusters: Indices, size: int) -> Iterator[Any]:
        """The clusters' total scores, so many at a time that no matrix is N by p."""
        width = len(self.projection.basis)
        filled = entries_per_row(self.part, self.projection) * len(clusters) // max(size, 1)
        sparse = not self.careful and 0 < filled < _SPARSE_SHARE * width
        totals = self._sparse_totals if sparse else self._dense_totals
        step = max(_BATCH_CELLS // (filled if sparse else width), 1)
        if size <= step:
            yield totals(clusters, range(size), None)
            return
        # Each batch is read in row order. Small keys get NumPy's radix sort.
        batches = (clusters // step).astype(np.min_scalar_type(size // step))
        ends = np.bincount(batches, minlength=-(-size // step)).cumsum()
        for number, positions in enumerate(np.split(batches.argsort(kind="stable"), ends[:-1])):
            yield totals(clusters, range(size)[number * step :][:step], positions)

    def _dense_totals(self, clusters: Indices, wanted: range, positions: Indices | None) -> Floats:
        basis = self.projection.basis
        sums = np.zeros((len(basis), len(wanted)))
        used = np.count_nonzero(basis, axis=1) > 0
        for block in self.projection.blocks(self.part, positions):
            residuals = block.weigh(self.projection.residuals(block))
            add_by_group(sums, block, clusters[block.rows] - wanted.start, residuals, used)
        return sums.T

    def _sparse_totals(self, clusters: Indices, wanted: range, positions: Indices | None) -> Any:
        blocks = self.projection.blocks(self.part, positions)
        scores = [sparse_scores(block, self.projection) for block in blocks]
        numbers = clusters if positions is None else clusters[positions]
        return _summed(scores, numbers - wanted.start, len(wanted))


def _stacked(pieces: Sequence[Any]) -> Any:
    """Sparse if any piece is."""
    from scipy.sparse import csr_array, vstack

    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate(pieces)
    return vstack([csr_array(piece) for piece in pieces], format="csr")


def _summed(pieces: Sequence[Any], clusters: Indices, size: int) -> Any:
    """Add up the pieces' rows, each into the row of its cluster."""
    from scipy.sparse import csc_array

    count = len(clusters)
    members = csc_array((np.ones(count), clusters, np.arange(count + 1)), (size, count))
    return members.tocsr() @ _stacked(pieces)


def _meat(batches: Iterable[Any], projection: Projection) -> Floats:
    """Dense totals go to the basis before they are squared, which keeps the meat's rank exact."""
    meat, on_features = np.zeros((projection.basis.shape[1],) * 2), None
    for totals in batches:
        if isinstance(totals, np.ndarray) or totals.nnz > _SPARSE_SHARE * np.prod(totals.shape):
            turned = totals @ projection.basis
            meat += turned.T @ turned
        else:
            squares = totals.T @ totals
            on_features = squares if on_features is None else on_features + squares
    return meat if on_features is None else meat + projection.to_basis(on_features)


def add_by_group(sums: Floats, block: Block, groups: Indices, values: Floats, wanted: Mask) -> None:
    """Add each row's ``wanted`` features, times its value, to its group's column of ``sums``."""
    for feature, row in enumerate(block.dense, block.dense_start):
        if wanted[feature]:
            add_by_code(sums[feature], groups, row * values)
    for panel in block.panels:
        cells = panel.codes.astype(np.intp, copy=False) * sums.shape[1] + groups
        add_by_code(sums[panel.span].reshape(-1), cells, panel.scale(values))


def _with_labels(
    rows: "Observations", role: str, values: Any
) -> tuple["Observations", str | Values]:
    """The rows with a column of labels, and its name; or the labels of the usable rows."""
    try:
        return rows.with_column(role, values)
    except DataError:
        if isinstance(values, str) or not (rows.source.in_memory and rows.dropped_counts):
            raise
        # statsmodels wants no labels for the dropped rows, so its users pass none.
        if not isinstance(values, pd.Series) and len(values) != len(rows):
            raise
    return rows, normalize(align(role, values, rows.reduce(lambda part: part.index)))


def _part_groupings(
    part: "TablePart",
    projection: Projection,
    columns: Sequence[str | Values],
    titles: Sequence[str],
    careful: bool,
) -> list[_Grouping]:
    coded = [_codes(part, *named) for named in zip(columns, titles, strict=True)]
    crossings = [coded] if len(coded) == 1 else [coded[:1], coded[1:], coded]
    return [_Grouping(part, projection, crossed, careful) for crossed in crossings]


def _merge(first: list[list[_Totals]], second: list[list[_Totals]]) -> list[list[_Totals]]:
    """Pieces are joined only once they have doubled, so that many clusters cost linear time."""
    merged = [a + b for a, b in zip(first, second, strict=True)]
    return [
        [_Totals.joined(pieces)] if sum(map(len, pieces)) >= 2 * len(pieces[0]) else pieces
        for pieces in merged
    ]


def _codes(part: "TablePart", column: str | Values, title: str) -> tuple[Indices, list[Any]]:
    codes, labels = encode(part.column(column) if isinstance(column, str) else column)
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
    # Without a hint, pandas makes a table for as many distinct keys as there are rows.
    numbers, distinct = pd.factorize(keys, size_hint=1024)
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
