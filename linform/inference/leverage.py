"""The hat matrix, block by block, and the few rows for which its closed forms cancel.

Leaving out row i moves the fit by its *deleted residual* ``r / (1 - h)``, and leaves a sum of
squares of ``SSR - r² / (1 - h)``. A wild predictor makes the first subtraction cancel, and a wild
response the second. Those are the rows that matter most, so one more pass measures them afresh.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from linform.arrays import Floats, Indices, Mask
from linform.design.rows import Rows
from linform.linalg.blocks import Block
from linform.linalg.partitions import Partition, Partitions
from linform.linalg.projection import Projection

#: A row is *extreme* when a subtraction leaves less than this share. There are at most about p.
CANCELLED = 1e-3
# What 1 - h can be told from zero by: as a difference, and as a sum of squares.
_ROUGH_GAP = 1e-12
_SMALLEST_GAP = 1e-19
# Up to this many rows, measuring each costs less than a pass that tests them together.
_FEW_ROWS = 8


@dataclass(frozen=True, eq=False)
class ExtremeRows:
    """Some rows, in order. Residuals and directions carry the square root of the weight.

    Attributes
    ----------
    places
        Their positions among all usable rows.
    directions
        (m, p): their rows of Q.
    levels, roots
        (m, factors) and (m,): their codes in any absorbed factors, and the roots of their weights.
    gaps
        ``1 - h``. Zero for a row that alone determines some coefficient.
    deleted, deleted_ssr
        The row's residual, and the sum of squares, in the fit without it. NaN at leverage 1.
    """

    places: Indices
    directions: Floats
    levels: Indices
    roots: Floats
    gaps: Floats
    deleted: Floats
    deleted_ssr: Floats

    def take(self, chosen: Mask) -> "ExtremeRows":
        return ExtremeRows(*(values[chosen] for values in vars(self).values()))

    def hat_times(self, values: Floats, block: Block, projection: Projection) -> Floats:
        """(k, rows): ``values`` (k, m) times these rows of the hat matrix, at the block's rows."""
        products = block.times(projection.basis @ (values @ self.directions).T)
        if block.absorbed and block.absorbed.effects:
            basis = block.absorbed.effects.require_basis()
            products += basis.hat_times(
                list(self.levels.T), values * self.roots, block.absorbed.codes
            )
        return block.whiten(products)

    def find(self, part: Partition, block: Block) -> tuple[Indices, Indices]:
        """Which of them the block holds: their numbers here, and their positions there."""
        places = part.start + block.positions
        numbers = self.places.searchsorted(places).clip(max=len(self.places) - 1)
        held = np.flatnonzero(self.places[numbers] == places)
        return numbers[held], held


class HatRows(NamedTuple):
    """m rows of the hat matrix, as `ExtremeRows` gives them, with their residuals."""

    places: Indices
    directions: Floats
    levels: Indices
    roots: Floats
    leverage: Floats
    residuals: Floats


def hat_rows(part: Partition, projection: Projection, positions: list[Indices]) -> list[HatRows]:
    """What `leave_out` needs to know of the rows at these positions in the part."""
    if not positions:
        return []
    return [
        HatRows(
            part.start + block.positions,
            block.whiten(projection.orthonormal_rows(block)).T,
            np.array(block.absorbed.codes if block.absorbed else (), np.intp)
            .reshape(-1, len(block))
            .T,
            block.whiten(np.ones(len(block))),
            projection.leverage(block),
            block.whiten(projection.residuals(block)),
        )
        for block in projection.blocks(part, np.concatenate(positions))
    ]


def extreme_rows(rows: Rows, projection: Projection, ssr: float) -> ExtremeRows | None:
    """The rows with a leverage near 1, or that account for nearly all of ``ssr``."""
    found = rows.sum(partial(_find_extreme, projection=projection, ssr=ssr))
    return leave_out(rows, projection, found) if found else None


def leave_out(rows: Rows, projection: Projection, found: list[HatRows]) -> ExtremeRows:
    """The fit without each of these rows in turn, by sums over the others that do not cancel.

    H is idempotent, so ``h (1 - h)`` is the sum of the other squares in its row. And the fit
    without row i has the residuals ``r + d H[i]``, for the d that makes them least.
    """
    places, directions, levels, roots, leverage, residuals = map(
        np.concatenate, zip(*found, strict=True)
    )
    gaps = 1 - leverage
    guess = residuals / np.where(gaps > _ROUGH_GAP, gaps, np.inf)
    rough = ExtremeRows(
        places, directions, levels, roots, gaps, guess, np.full(len(places), np.nan)
    )
    doubtful = ~_have_leverage_one(rows, projection, rough)
    sums = np.zeros((3, len(places)))
    if doubtful.any():
        measure = partial(_sums_over_others, projection=projection, rough=rough.take(doubtful))
        sums[:, doubtful] = rows.reduce(measure)
    squares, products, ssr = sums
    rows.source.require_fixed_order()
    high = leverage > 0.5
    gaps[high] = squares[high] / leverage[high]
    alone: Mask = gaps < _SMALLEST_GAP
    step = -products / np.where(high & ~alone, squares, np.inf)
    return ExtremeRows(
        places,
        directions,
        levels,
        roots,
        np.where(alone, 0.0, gaps),
        np.where(alone, np.nan, guess + step),
        np.where(alone, np.nan, np.maximum(ssr + step * products, 0)),
    )


def _have_leverage_one(rows: Partitions, projection: Projection, rough: ExtremeRows) -> Mask:
    """Rows of leverage 1, where there are many, as in a factor with a long tail of rare levels.

    The design fits any values in such rows exactly, so one random set of values tests them all.
    """
    suspects = rough.gaps < 100 * _ROUGH_GAP
    count = np.count_nonzero(suspects)
    if count > _FEW_ROWS:
        values = np.random.default_rng(0).uniform(1, 2, count)
        misfit = partial(_misfit, projection=projection, given=rough.take(suspects), values=values)
        if rows.reduce(misfit) < _SMALLEST_GAP:
            return suspects
    return np.zeros(len(suspects), bool)


def _misfit(part: Partition, projection: Projection, given: ExtremeRows, values: Floats) -> float:
    """The sum of squares left by fitting these values in the given rows, and zero elsewhere."""
    total = 0.0
    for block in projection.blocks(part):
        errors = given.hat_times(values[None], block, projection)[0]
        numbers, positions = given.find(part, block)
        errors[positions] -= values[numbers]
        total += float(errors @ errors)
    return total


def _find_extreme(part: Partition, projection: Projection, ssr: float) -> list[HatRows]:
    positions = []
    for block in projection.blocks(part):
        gaps = 1 - projection.leverage(block)
        extreme = gaps < CANCELLED
        if ssr:
            squares = block.weigh(np.square(projection.residuals(block)))
            extreme |= squares > gaps * (ssr * (1 - CANCELLED))
        if extreme.any():
            positions.append(block.positions[extreme])
    return hat_rows(part, projection, positions)


def _sums_over_others(part: Partition, projection: Projection, rough: ExtremeRows) -> Floats:
    """For each extreme row, over all other rows: the sums of H², H·r and r² without it."""
    each_row = np.eye(len(rough.places))
    sums = np.zeros((3, len(rough.places)))
    for block in projection.blocks(part):
        hat = rough.hat_times(each_row, block, projection)
        residuals = hat * rough.deleted[:, None] + block.whiten(projection.residuals(block))
        own = rough.find(part, block)
        hat[own] = residuals[own] = 0
        pairs = (hat, hat), (hat, residuals), (residuals, residuals)
        sums += [np.einsum("ij,ij->i", *pair) for pair in pairs]
    return sums
