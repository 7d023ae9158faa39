"""Sums for many groups in one pass, mostly over *segments*: runs of rows that share a group."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass

import numpy as np

from linform.arrays import Floats, Indices
from linform.design.parts import TablePart
from linform.linalg.blocks import Block, Panel, add_by_code
from linform.linalg.conditioner import Conditioner

#: Gives each usable row of a part its group's number, or -1 for none.
Coder = Callable[[TablePart], Indices]

#: The most cells of cross-products that are held at once.
BATCH_CELLS = 2**23

# Rows are sorted within windows: short enough to stay in cache, long enough for long segments.
_WINDOW_ROWS, _WINDOW_ROWS_PER_GROUP = 32_768, 1024
# About as many products as can be summed in the time that it takes to set up one BLAS call.
_PRODUCTS_PER_CALL = 10_000
# With this many groups the windows outgrow the cache, yet a block has more rows than groups.
# Up to this many features, it is then quicker to sum each product by code, with no sorting.
_MANY_GROUPS, _FEW_FEATURES = range(256, 10_000), 12


@dataclass(frozen=True)
class Among:
    """Numbers only the chosen groups, from zero."""

    coder: Coder
    count: int
    chosen: Indices

    def __call__(self, part: TablePart) -> Indices:
        codes = self.coder(part)
        if len(self.chosen) == self.count:
            return codes
        return renumbering(self.chosen, self.count).take(codes)


def code_type(count: int) -> np.dtype[np.signedinteger]:
    """The narrowest type, since NumPy sorts 16 bits or fewer by radix."""
    return np.min_scalar_type(-count - 1)


def renumbering(chosen: Indices, count: int) -> Indices:
    """Each code's place among the chosen, or -1. A last entry takes the code -1 to itself."""
    places = np.full(count + 1, -1, code_type(len(chosen)))
    places[chosen] = np.arange(len(chosen))
    return places


def batches(codes: Indices, n_features: int) -> list[Indices]:
    """The groups in lots whose cross-products fit in memory together."""
    size = max(BATCH_CELLS // n_features**2, 1)
    return [codes[start : start + size] for start in range(0, len(codes), size)]


def group_grams(part: TablePart, coder: Coder, count: int, conditioner: Conditioner) -> Floats:
    """Each group's weighted cross-products of the conditioner's features."""
    size, codes = conditioner.coding.shape[0], coder(part)
    # What is not finite shows in the sums, so the blocks need no check.
    part = copy(part)
    part.trusted = True
    by_code = count in _MANY_GROUPS and size <= _FEW_FEATURES and not _are_runs(codes, count)
    with np.errstate(all="ignore"):
        total = (_grams_by_code if by_code else _grams_by_segment)(part, codes, count, conditioner)
    return np.where(np.tri(size, dtype=bool), total, total.swapaxes(1, 2))


def combined_grams(
    part: TablePart, coder: Coder, combinations: Floats, conditioner: Conditioner
) -> Floats:
    """Each group's weighted cross-products of its own combinations of the features."""
    count, _, size = combinations.shape
    total = np.zeros((count, size, size))
    with np.errstate(all="ignore"):
        for code, segment in segments(part, coder, count, conditioner):
            columns = segment.times(combinations[code])
            total[code] += segment.weigh(columns) @ columns.T
    return total


def segments(
    part: TablePart, coder: Coder, count: int, conditioner: Conditioner
) -> Iterator[tuple[int, Block]]:
    """Runs of rows that share a group. A group may have several."""
    for block, codes, starts in _sorted_blocks(part, coder(part), count, conditioner):
        yield from _cut(block, codes, starts)


def _grams_by_segment(
    part: TablePart, codes: Indices, count: int, conditioner: Conditioner
) -> Floats:
    size = conditioner.coding.shape[0]
    total = np.zeros((count, size, size))
    for block, own, starts in _sorted_blocks(part, codes, count, conditioner):
        products = (len(block) / len(own) + 20) * size**2 / 2
        if products <= _PRODUCTS_PER_CALL * (1 + 4 * len(block.panels)):
            total[own] += _short_grams(block.expanded(), starts)
            continue
        for code, segment in _cut(block, own, starts):
            segment.add_gram(total[code], segment.weights)
    return total


def _grams_by_code(part: TablePart, codes: Indices, count: int, conditioner: Conditioner) -> Floats:
    size = conditioner.coding.shape[0]
    # Place 0 takes the rows that have no group.
    sums = np.zeros((size, size, count + 1))
    for block in conditioner.blocks(part):
        places, dense = np.add(codes[block.rows], 1, dtype=np.intp), block.expanded().dense
        for first, weighted in enumerate(block.weigh(dense)):
            for second in range(first + 1):
                add_by_code(sums[first, second], places, weighted * dense[second])
    return sums[..., 1:].transpose(2, 0, 1)


def _sorted_blocks(
    part: TablePart, codes: Indices, count: int, conditioner: Conditioner
) -> Iterator[tuple[Block, Indices, Indices]]:
    """Blocks, each with its distinct groups and the places where they start."""
    for positions in _orders(codes, count):
        for block in conditioner.blocks(part, positions):
            own = codes[block.rows]
            is_start = np.ones(len(own), bool)
            np.not_equal(own[1:], own[:-1], out=is_start[1:])
            starts = is_start.nonzero()[0]
            yield block, own[starts], starts


def _are_runs(codes: Indices, count: int) -> bool:
    """Whether every row has a group, and each group's rows stand together."""
    changes = codes[1:] != codes[:-1]
    if not len(codes) or np.count_nonzero(changes) >= count:
        return False
    runs = np.append(codes[:-1][changes], codes[-1])
    return bool(runs.min() >= 0 and len(np.unique(runs)) == len(runs))


def _orders(codes: Indices, count: int) -> Iterator[Indices | None]:
    if _are_runs(codes, count):
        yield None
        return
    window = max(_WINDOW_ROWS, _WINDOW_ROWS_PER_GROUP * count)
    for start in range(0, len(codes), window):
        own = codes[start : start + window]
        order = own.argsort(kind="stable")[np.count_nonzero(own < 0) :]
        if len(order):
            order += start
            yield order


def _short_grams(block: Block, starts: Indices) -> Floats:
    """The lower triangles for all segments at once."""
    dense, weighted = block.dense, block.weigh(block.dense)
    sums = np.zeros((len(dense), len(dense), len(starts)))
    products = np.empty(dense.shape)
    for end, row in enumerate(weighted, 1):
        np.multiply(dense[:end], row, out=products[:end])
        np.add.reduceat(products[:end], starts, axis=1, out=sums[end - 1, :end])
    return sums.transpose(2, 0, 1)


def _cut(block: Block, codes: Indices, starts: Indices) -> Iterator[tuple[int, Block]]:
    edges = [*starts.tolist(), len(block)]
    for code, rows in zip(codes.tolist(), map(slice, edges, edges[1:]), strict=True):
        panels = [
            Panel(panel.start, panel.size, panel.codes[rows], _within(panel.values, rows))
            for panel in block.panels
        ]
        yield code, Block(panels, block.dense[:, rows], _within(block.weights, rows), rows)


def _within(values: Floats | None, rows: slice) -> Floats | None:
    return None if values is None else values[rows]
