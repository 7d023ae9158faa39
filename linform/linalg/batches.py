"""Rows split into groups, and read so that NumPy can work on many groups in one call."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from linform.arrays import Indices
from linform.linalg.blocks import Block
from linform.linalg.conditioner import Conditioner
from linform.linalg.partitions import Partition

#: The most cells of cross-products that are held at once.
BATCH_CELLS = 2**23
# Rows are sorted within windows: short enough to stay in cache, long enough for long runs.
_WINDOW_ROWS, _WINDOW_ROWS_PER_GROUP = 32_768, 32
# A call into NumPy for one more length of run costs as much as moving this many rows.
_ROWS_PER_CALL = 1000


@dataclass(frozen=True, eq=False)
class Split:
    """A division of the rows into ``count`` groups or folds. It holds no rows, so it can travel.

    ``assign`` gives each row of a partition its group's code, or -1 for none.
    """

    assign: Callable[[Any], Indices]
    count: int
    renumbered: Indices | None = None

    def __len__(self) -> int:
        return self.count

    def codes(self, part: Partition) -> Indices:
        codes = self.assign(part)
        return codes if self.renumbered is None else self.renumbered.take(codes)

    def among(self, chosen: Indices) -> "Split":
        """Only these groups, which are in increasing order, numbered from zero."""
        if len(chosen) == self.count:
            return self
        places = renumbering(chosen, self.count)
        renumbered = places if self.renumbered is None else places.take(self.renumbered)
        return replace(self, count=len(chosen), renumbered=renumbered)

    def batches(self, cells_each: int) -> list[Indices]:
        """The codes, in batches whose sums of so many cells a group fit in memory together."""
        size = max(BATCH_CELLS // cells_each, 1)
        return np.split(np.arange(self.count), range(size, self.count, size))


def stacked_blocks(
    part: Partition, split: Split, conditioner: Conditioner
) -> Iterator[tuple[Indices, Block]]:
    """g distinct codes, and a block that holds g equally long runs of rows, one from each group.

    So ``block.dense`` can be seen as (features, g, rows). A group may have several runs.
    """
    rows = part.row_range
    for order, groups, sizes in _runs(split.codes(part)[rows.start : rows.stop], len(split)):
        ends, done = sizes.cumsum(), 0
        for block in conditioner.blocks(part, None if order is None else order + rows.start):
            # The groups that reach into this block, and where their runs start and stop in it.
            first, last = ends.searchsorted([done + 1, done + len(block)])
            own = groups[first : last + 1]
            edges = np.concatenate([[0], ends[first:last] - done, [len(block)]])
            changes = np.flatnonzero(np.diff(edges, 2)) + 1
            for low, high in pairwise([0, *changes.tolist(), len(own)]):
                yield own[low:high], block.picked(slice(edges[low], edges[high]))
            done += len(block)


def code_type(count: int) -> np.dtype[np.signedinteger]:
    """The narrowest type for so many codes, since NumPy sorts 16 bits or fewer by radix."""
    return np.min_scalar_type(-count - 1)


def renumbering(chosen: Indices, count: int) -> Indices:
    """Each code's place among the chosen, or -1. A last entry takes the code -1 to itself."""
    places = np.full(count + 1, -1, code_type(len(chosen)))
    places[chosen] = np.arange(len(chosen))
    return places


def _runs(codes: Indices, count: int) -> Iterator[tuple[Indices | None, Indices, Indices]]:
    """An order of some rows (None for all, as they are), and its runs' groups and lengths."""
    is_sorted = len(codes) > 0 and codes[0] >= 0 and not (codes[1:] < codes[:-1]).any()
    if is_sorted:
        sizes = np.diff(codes.searchsorted(np.arange(count + 1, dtype=codes.dtype)))
        groups = np.flatnonzero(sizes)
        if np.count_nonzero(np.diff(sizes[groups])) * _ROWS_PER_CALL <= len(codes):
            yield None, groups, sizes[groups]
            return
    window = max(_WINDOW_ROWS, _WINDOW_ROWS_PER_GROUP * count)
    for start in range(0, len(codes), window):
        order, groups, sizes = _sorted_by_size(codes[start : start + window], count)
        if len(order):
            order += start
            yield order, groups, sizes


def _sorted_by_size(codes: Indices, count: int) -> tuple[Indices, Indices, Indices]:
    """The rows' positions, group by group; then those groups and their sizes, smallest first."""
    grouped = np.flatnonzero(codes >= 0) if codes.min() < 0 else None
    codes = (codes if grouped is None else codes[grouped]).astype(np.intp)
    sizes = np.bincount(codes, minlength=count)
    groups = sizes.astype(code_type(int(sizes.max()))).argsort(kind="stable")
    order = renumbering(groups, count).take(codes).argsort(kind="stable")
    groups = groups[sizes[groups] > 0]
    return order if grouped is None else grouped[order], groups, sizes[groups]
