"""Random draws of rows from all partitions, held in memory and served in batches."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from linform.arrays import Floats, Positions
from linform.linalg.blocks import Block, Panel
from linform.linalg.rows import Part, Rows


def draw(rows: Rows, share: float, rng: np.random.Generator) -> Block | None:
    """About this share of the rows, without replacement, or None if it came to no rows."""
    blocks = rows.reduce(partial(_drawn, share=share, seed=int(rng.integers(2**63))))
    if not blocks:
        return None
    panels = [
        Panel(
            same[0].start,
            same[0].size,
            np.concatenate([panel.codes for panel in same]),
            _joined([panel.values for panel in same]),
        )
        for same in zip(*(block.panels for block in blocks), strict=True)
    ]
    # Stored row by row, so that shuffling moves each row in one piece.
    dense = np.concatenate([block.dense.T for block in blocks], out=_row_major(blocks)).T
    return Block(panels, dense, _joined([block.weights for block in blocks]), slice(None))


def batches(sample: Block, size: int, rng: np.random.Generator) -> Iterator[Block]:
    """The sample's rows in a random order, ``size`` at a time."""
    order = rng.permutation(len(sample))
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        yield _picked(sample, rows, sample.dense.T.take(rows, axis=0).T)


def _drawn(part: Part, share: float, seed: int) -> list[Block]:
    positions = None
    if share < 1:
        # The gaps between rows that are each drawn with this probability.
        rng, expected = np.random.default_rng([seed, part.start]), share * len(part)
        positions = np.cumsum(rng.geometric(share, int(expected + 6 * expected**0.5) + 10)) - 1
        positions = positions[positions < len(part)]
        if not len(positions):
            return []
    # A block's arrays are reused for the next one.
    return [
        _picked(block, np.arange(len(block)), block.dense.copy())
        for block in part.blocks(False, positions)
        if len(block)
    ]


def _picked(block: Block, rows: Positions, dense: Floats) -> Block:
    panels = [
        replace(panel, codes=panel.codes[rows], values=_at(panel.values, rows))
        for panel in block.panels
    ]
    return Block(panels, dense, _at(block.weights, rows), rows)


def _row_major(blocks: list[Block]) -> Floats:
    return np.empty((sum(map(len, blocks)), len(blocks[0].dense)))


def _at(values: Floats | None, rows: Positions) -> Floats | None:
    return None if values is None else values[rows]


def _joined(pieces: list[Floats | None]) -> Floats | None:
    present = [piece for piece in pieces if piece is not None]
    return np.concatenate(present) if present else None
