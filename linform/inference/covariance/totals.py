"""The rows' groups (clusters, or times), and each group's total score.

Totals are summed on the blocks' features, where a factor stays as codes, and then taken to Q.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from linform.arrays import Floats, Indices
from linform.data.alignment import align, name_of
from linform.data.columns import Values, normalize
from linform.design.absorbed_factor import AbsorbedFactor
from linform.design.grouping import Labels, Pieces, group_rows
from linform.design.part import Part
from linform.design.rows import Rows
from linform.errors import DataError, listing
from linform.inference.covariance.level_meat import LevelScores
from linform.inference.covariance.sandwich import Scores
from linform.linalg.batches import Split, renumbering
from linform.linalg.blocks import Block, membership
from linform.linalg.partitions import add_each

# The most totals to hold at once, counted in numbers.
_BATCH_CELLS = 2**21
# Totals are kept sparse if a smaller share of them is filled.
_SPARSE_SHARE = 1 / 16


class Grouping(NamedTuple):
    """A label for each row: the name of a column of the rows, or the usable rows' own labels.

    Messages call the column ``title``, and one of its values a ``noun``. If it is an ``absorbed``
    factor too, its labels have been numbered already.
    """

    title: str
    noun: str
    labels: str | Values
    absorbed: AbsorbedFactor | None = None

    @classmethod
    def of(cls, rows: Rows, role: str, values: Any, noun: str) -> tuple[Rows, "Grouping"]:
        """From the caller's name, Series or array. The rows gain a column if they need one."""
        rows, labels = _with_labels(rows, role, values)
        absorbed = next((each for each in rows.design.absorbed if each.is_column(labels)), None)
        return rows, cls((name_of(values) or role).strip("<>"), noun, labels, absorbed)

    def values(self, part: Part) -> Values:
        return part.column(self.labels) if isinstance(self.labels, str) else self.labels

    def as_list(self, part: Part) -> list[Any]:
        return [np.asarray(self.values(part))] if len(part) else []

    def groups(self, part: Part) -> tuple[Indices, Labels]:
        """Each row's group, and their labels. Only a row without weight may have none (-1)."""
        if self.absorbed:
            codes, labels = self.absorbed.grouped(part.frame)
            return part.among_complete(codes), labels
        codes, labels = group_rows([self.values(part)])
        missing = codes < 0 if part.weights is None else (codes < 0) & (part.weights > 0)
        if missing.any():
            raise DataError(
                f"The {self.noun} is missing in {self.title}, at the rows "
                f"{listing(part.index[missing])}. Fill it in, or leave those rows out with subset=."
            )
        return codes, labels

    def numbered(self, rows: Rows) -> tuple[Split, Labels]:
        """The groups that have weight, numbered in the order of their labels."""
        if rows.source.in_memory:
            codes, labels = rows.reduce(self._in_order)
            return Split(lambda _: codes, len(labels)), labels
        labels = Labels.merge(rows.reduce(lambda part: [self._in_order(part)[1]]))[1]
        labels = labels.take(labels.argsort())
        return Split(partial(self._among, labels), len(labels)), labels

    def _in_order(self, part: Part) -> tuple[Indices, Labels]:
        codes, labels = self.groups(part)
        order = labels.argsort()
        weighted = codes if part.weights is None else codes[part.weights > 0]
        order = order[np.bincount(weighted, minlength=len(labels))[order] > 0]
        return renumbering(order, len(labels)).take(codes), labels.take(order)

    def _among(self, known: Labels, part: Part) -> Indices:
        codes, labels = self.groups(part)
        return np.append(known.find(labels), [-1]).take(codes)


def _with_labels(rows: Rows, role: str, values: Any) -> tuple[Rows, str | Values]:
    """The rows with a column of labels, and its name; or the labels of the usable rows."""
    try:
        return rows.with_column(role, values)
    except DataError:
        if isinstance(values, str) or not (rows.source.in_memory and rows.gaps):
            raise
        # statsmodels wants no labels for the dropped rows, so its users pass none.
        if not isinstance(values, pd.Series) and len(values) != len(rows):
            raise
    return rows, normalize(align(role, values, rows.reduce(lambda part: part.index)))


def squared_totals(
    rows: Rows, columns: Sequence[Grouping], scores: Scores
) -> list[tuple[Floats, int]]:
    """Σ SSᵀ (p, p) and G, for each grouping and, if there are two, for their intersection."""
    if rows.source.in_memory:
        clusters_of = partial(_part_clusters, columns=columns, scores=scores, only_part=True)
        return rows.reduce(lambda part: [each.squared() for each in clusters_of(part)])
    joined = _merged_totals(rows, columns, scores)
    basis = scores.projection.basis[_used_features(scores)]
    return [(_sum_of_squares([each.totals], basis), len(each)) for each in joined]


def ordered_totals(rows: Rows, grouping: Grouping, scores: Scores) -> Iterator[Floats]:
    """The totals (groups, p) on Q, some groups at a time, in the order of their labels.

    A stream's groups may be spread over its parts, so all their totals are held.
    """
    basis = scores.projection.basis
    if rows.source.in_memory:
        split, labels = grouping.numbered(rows)
        batches = rows.reduce(
            lambda part: _PartClusters(part, scores, split.codes(part), labels).batches()
        )
    else:
        (whole,) = _merged_totals(rows, [grouping], scores)
        batches = iter([whole.totals[whole.labels.argsort()]])
        basis = basis[_used_features(scores)]
    step = max(_BATCH_CELLS // len(scores.projection.basis), 1)
    for batch in batches:
        for start in range(0, batch.shape[0], step):
            yield batch[start : start + step] @ basis


def level_totals(rows: Rows, columns: Sequence[Grouping], scores: LevelScores) -> list[Any]:
    """The sparse totals of each grouping and any intersection, in the order of their labels."""

    def of_part(part: Part) -> list[Pieces[_ClusterTotals]]:
        groupings = _part_groupings(part, columns, only_part=False)
        blocks = scores.projection.blocks(part)
        totals = _block_totals(next(blocks), groupings, scores)
        for block in blocks:
            totals = add_each(totals, _block_totals(block, groupings, scores))
        return totals

    merged = rows.reduce(of_part, add_each)
    joined = (each.joined() for each in merged)
    return [each.totals[each.labels.argsort()] for each in joined]


def _block_totals(
    block: Block, groupings: Sequence[tuple[Indices, Labels]], scores: LevelScores
) -> list[Pieces["_ClusterTotals"]]:
    values, found = scores.of(block), []
    weighted = block.positions if block.weights is None else block.positions[block.weights > 0]
    for codes, labels in groupings:
        present, own = np.unique(codes[weighted], return_inverse=True)
        totals = _ClusterTotals(labels.take(present), _summed([values], own, len(present)))
        found.append(Pieces([totals], _ClusterTotals.joined))
    return found


def _merged_totals(
    rows: Rows, columns: Sequence[Grouping], scores: Scores
) -> list["_ClusterTotals"]:
    clusters_of = partial(_part_clusters, columns=columns, scores=scores, only_part=False)
    merged = rows.reduce(lambda part: [each.totals() for each in clusters_of(part)], add_each)
    return [each.joined() for each in merged]


@dataclass(frozen=True, eq=False)
class _ClusterTotals:
    """The G clusters met so far, and their totals (G, used features), dense or sparse."""

    labels: Labels
    totals: Any

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def joined(cls, pieces: Sequence["_ClusterTotals"]) -> "_ClusterTotals":
        codes, labels = Labels.merge([piece.labels for piece in pieces])
        return cls(labels, _summed([piece.totals for piece in pieces], codes, len(labels)))


class _PartClusters:
    """One part's rows, in the clusters of one grouping. Each of any ``cells`` lies within one."""

    def __init__(
        self,
        part: Part,
        scores: Scores,
        codes: Indices,
        labels: Labels,
        cells: "_PartClusters | None" = None,
    ) -> None:
        self._part, self._scores, self._labels, self._cells = part, scores, labels, cells
        # Rows without a label have no weight, so they add nothing to the cluster that they join.
        self._codes = codes if codes.min(initial=0) >= 0 else np.maximum(codes, 0)
        self._count = max(len(labels), 1)
        self._weighted = np.flatnonzero(np.bincount(self._codes, part.weights, self._count))
        width = len(scores.projection.basis)
        filled = (scores.entries_per_row(part) or width) * len(codes) // self._count
        self._is_sparse = 0 < filled < _SPARSE_SHARE * width
        self._step = max(_BATCH_CELLS // (filled if self._is_sparse else width), 1)
        self._held: Any = None

    def squared(self) -> tuple[Floats, int]:
        """Σ SSᵀ and G, where no other part can add to a cluster."""
        return _sum_of_squares(self.batches(), self._scores.projection.basis), len(self._weighted)

    def totals(self) -> Pieces[_ClusterTotals]:
        used = _used_features(self._scores)
        totals = _stacked([batch[:, used] for batch in self.batches()])
        own = _ClusterTotals(self._labels.take(self._weighted), totals[self._weighted])
        return Pieces([own], _ClusterTotals.joined)

    def batches(self) -> Iterator[Any]:
        """The totals of so many clusters at a time that no matrix is N by p."""
        count, step = self._count, self._step
        if count <= step:
            yield self._all_totals()
            return
        # Each batch is read in row order. Small keys get NumPy's radix sort.
        batches = (self._codes // step).astype(np.min_scalar_type(count // step))
        ends = np.bincount(batches, minlength=ceil(count / step)).cumsum()
        for number, positions in enumerate(np.split(batches.argsort(kind="stable"), ends[:-1])):
            yield self._totals(range(count)[number * step :][:step], positions)

    def _all_totals(self) -> Any:
        """Where the cells' totals fit in one batch too, they spare a reading of the rows."""
        cells, weights = self._cells, self._part.weights
        if cells is not None and cells._count <= cells._step:
            weighted = slice(None) if weights is None else weights > 0
            owners = np.zeros(cells._count, np.intp)
            owners[cells._codes[weighted]] = self._codes[weighted]
            return _summed([cells._all_totals()], owners, self._count)
        if self._held is None:
            self._held = self._totals(range(self._count), None)
        return self._held

    def _totals(self, wanted: range, positions: Indices | None) -> Any:
        """(clusters, features): of the wanted clusters, whose rows are at ``positions``."""
        scores, part = self._scores, self._part
        if self._is_sparse:
            codes = self._codes if positions is None else self._codes[positions]
            pieces = list(map(scores.sparse, scores.blocks(part, positions)))
            return _summed(pieces, codes - wanted.start, len(wanted))
        summarise = partial(self._dense_totals, wanted, positions)
        if positions is not None:
            return summarise(part)
        return part.sum(summarise, summary_size=len(wanted) * len(scores.projection.basis))

    def _dense_totals(self, wanted: range, positions: Indices | None, part: Part) -> Floats:
        scores = self._scores
        sums = np.zeros((len(scores.projection.basis), len(wanted)))
        for block in scores.blocks(part, positions):
            clusters = self._codes[block.rows] - wanted.start
            block.add_by_group(sums, clusters, scores.weighted_residuals(block))
        return sums.T


def _part_clusters(
    part: Part, columns: Sequence[Grouping], scores: Scores, only_part: bool
) -> list[_PartClusters]:
    groupings = _part_groupings(part, columns, only_part)
    finest = _PartClusters(part, scores, *groupings.pop())
    return [*(_PartClusters(part, scores, *each, cells=finest) for each in groupings), finest]


def _part_groupings(
    part: Part, columns: Sequence[Grouping], only_part: bool
) -> list[tuple[Indices, Labels]]:
    """The codes and labels of each grouping and, if there are two, of their intersection."""
    groupings = [column.groups(part) for column in columns]
    if len(groupings) == 2:
        (first, _), (second, labels) = groupings
        # A pair's number is quicker than its labels, but means nothing in another part.
        pairs = [first * len(labels) + second] if only_part else [c.values(part) for c in columns]
        groupings.append(group_rows(pairs))
    return groupings


def _used_features(scores: Scores) -> Indices:
    """Those that Q depends on. The response is not among them, and need not travel."""
    return np.flatnonzero(scores.projection.basis.any(axis=1))


def _sum_of_squares(batches: Iterable[Any], basis: Floats) -> Floats:
    """Σ SSᵀ on Q. Dense totals go there before they are squared, which keeps the rank exact."""
    meat, on_features = np.zeros((basis.shape[1],) * 2), None
    for totals in batches:
        if isinstance(totals, np.ndarray) or totals.nnz > _SPARSE_SHARE * np.prod(totals.shape):
            on_basis = totals @ basis
            meat += on_basis.T @ on_basis
        else:
            squares = totals.T @ totals
            on_features = squares if on_features is None else on_features + squares
    return meat if on_features is None else meat + basis.T @ on_features @ basis


def _stacked(pieces: Sequence[Any]) -> Any:
    """Sparse if any piece is."""
    if all(isinstance(piece, np.ndarray) for piece in pieces):
        return np.concatenate(pieces)
    return sparse.vstack([sparse.csr_array(piece) for piece in pieces], format="csr")


def _summed(pieces: Sequence[Any], clusters: Indices, size: int) -> Any:
    """Add up the pieces' rows, each into the row of its cluster."""
    return membership(clusters, size, np.ones(len(clusters))).tocsr() @ _stacked(pieces)
