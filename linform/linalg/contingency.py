"""Which levels of some factors occur together: singletons, two-way tables and connected sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from linform.arrays import Floats, Indices, Mask

# A table is held dense if it has at most this many entries for each cell that fills it.
_DENSE_RATIO = 2
# In a well-connected table, this many rows for each column already connect all the columns.
_CONNECTING_ROWS = 4


@dataclass(frozen=True, eq=False)
class Cells:
    """The n combinations of levels that occur in rows of positive weight. They may repeat.

    Attributes
    ----------
    codes, n_levels
        For each factor, its level in each cell (n,), and how many levels it has.
    counts, weights
        (n,): each cell's rows, and the sum of their weights. None stands for ones.
    """

    codes: Sequence[Indices]
    n_levels: Sequence[int]
    counts: Floats | None = None
    weights: Floats | None = None

    @cached_property
    def sizes(self) -> list[Floats]:
        """For each factor, the rows in each level."""
        return self.totals(self.counts)

    def totals(self, values: Floats | None) -> list[Floats]:
        """For each factor, the sum of the cells' values in each level."""
        pairs = zip(self.codes, self.n_levels, strict=True)
        return [np.bincount(codes, values, size) for codes, size in pairs]

    def without_singletons(self) -> tuple["Cells", list[Mask]]:
        """The cells that are left, on the levels that are left, and which levels those are."""
        if all((size > 1).all() for size in self.sizes):
            return self, [size > 1 for size in self.sizes]
        dropped, left = self._singletons()
        stays, kept = ~dropped, [size > 0 for size in left]
        pairs = zip(kept, self.codes, strict=True)
        codes = [(each.cumsum(dtype=np.int32) - 1).take(own)[stays] for each, own in pairs]
        counts, weights = (None if x is None else x[stays] for x in (self.counts, self.weights))
        return Cells(codes, [int(each.sum()) for each in kept], counts, weights), kept

    def _singletons(self) -> tuple[Mask, list[Floats]]:
        """The cells whose row is alone in a level, or is once other such rows are dropped.

        With them come the `sizes` that are left. Each level keeps the sum of its cells' numbers,
        which names the cell once only one is left. So a round costs in proportion to the cells
        that it drops, and a chain takes linear time.
        """
        dropped = np.zeros(len(self.codes[0]), bool)
        alone = [np.flatnonzero(size == 1) for size in self.sizes]
        left, numbers = [size.copy() for size in self.sizes], self.totals(np.arange(len(dropped)))
        while any(map(len, alone)):
            found = [own[levels] for own, levels in zip(numbers, alone, strict=True)]
            cells = np.unique(np.concatenate(found)).astype(np.intp)
            dropped[cells] = True
            for factor, codes in enumerate(self.codes):
                levels = codes[cells]
                np.subtract.at(left[factor], levels, 1)
                np.subtract.at(numbers[factor], levels, cells.astype(float))
                alone[factor] = levels[left[factor][levels] == 1]
        return dropped, left


@dataclass(frozen=True, eq=False)
class Tables:
    """DᵀWD for the dummies D of some factors: its diagonal, and a two-way table for each pair.

    ``margins`` has the weight of each factor's levels. A table is dense or sparse, and stands
    under its factors' numbers, the one with more levels first.
    """

    margins: Sequence[Floats]
    pairs: dict[tuple[int, int], Any]

    @classmethod
    def of(cls, cells: Cells, weights: Floats | None, margins: Sequence[Floats]) -> "Tables":
        order = sorted(range(len(margins)), key=lambda factor: -len(margins[factor]))
        pairs = {pair: _two_way_table(cells, *pair, weights) for pair in combinations(order, 2)}
        return cls([margin.astype(float) for margin in margins], pairs)

    def between(self, first: int, second: int) -> Any:
        return (
            self.pairs[first, second]
            if (first, second) in self.pairs
            else self.pairs[second, first].T
        )

    def is_nested(self, finer: int, coarser: int) -> bool:
        """Whether each level of one factor occurs with a single level of the other."""
        if finer == coarser:
            return True
        table = self.between(finer, coarser)
        filled = table.nnz if sparse.issparse(table) else np.count_nonzero(table)
        return bool(filled == table.shape[0])

    def essential(self, factors: Sequence[int]) -> list[int]:
        """These factors by falling number of levels, less any with another nested in it."""
        kept: list[int] = []
        for factor in sorted(factors, key=lambda factor: -len(self.margins[factor])):
            if not any(self.is_nested(finer, factor) for finer in kept):
                kept.append(factor)
        return kept


def connected_sets(table: Any) -> Indices:
    """Number the columns of a table, so that two that share a row have the same number."""
    first_rows = _CONNECTING_ROWS * table.shape[1]
    if table.shape[0] > 2 * first_rows:
        sets = connected_sets(table[:first_rows])
        if not sets.any():
            return sets
    table, size = sparse.csr_array(table), table.shape[1]
    # The graph's nodes are the columns and then the rows. The table holds its edges as they are.
    nodes, starts = sum(table.shape), np.pad(table.indptr, (size, 0))
    graph = sparse.csr_array((table.data, table.indices, starts), (nodes, nodes))
    found: Indices = connected_components(graph, directed=False)[1][:size].copy()
    return found


def _two_way_table(cells: Cells, first: int, second: int, weights: Floats | None) -> Any:
    rows, columns = cells.codes[first], cells.codes[second]
    shape = cells.n_levels[first], cells.n_levels[second]
    if shape[0] * shape[1] <= _DENSE_RATIO * len(rows):
        places = np.multiply(rows, shape[1], dtype=np.intp)
        places += columns
        return (
            np.bincount(places, weights, shape[0] * shape[1])
            .astype(float, copy=False)
            .reshape(shape)
        )
    values = np.ones(len(rows)) if weights is None else weights
    entries = rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False)
    return sparse.csr_array((values, entries), shape)
