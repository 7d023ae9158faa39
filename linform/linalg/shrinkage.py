"""The exact leave-one-out error of fits that shrink least squares along orthonormal directions."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from linform.arrays import Floats
from linform.linalg.least_squares import LeastSquares
from linform.linalg.partitions import Partition, Partitions
from linform.linalg.projection import Projection

# A row whose leverage is this close to 1 is fitted exactly, and its residual is only rounding.
_LEVERAGE_ROUNDING = 1e-10
# So many fits times rows are worked on at once, which keeps them in cache.
_CELLS = 2**15


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """m fits. Each gives up its ``shares`` (m, k) of the ``effects`` Uᵀy (k,) of least squares."""

    effects: Floats
    shares: Floats

    def press(self, directions: Floats, residuals: Floats, leverages: Floats) -> Floats:
        """(m,): the sum of squared leave-one-out errors, Σ(eᵢ / (1 - hᵢ))², for each fit.

        ``directions`` is Uᵀ (k, rows). With e° and h° the residuals and leverages of least squares,

            eᵢ = e°ᵢ + Σ shareⱼ·Uᵢⱼ·effectⱼ  and  1 - hᵢ = 1 - h°ᵢ + Σ shareⱼ·Uᵢⱼ².

        Neither cancels, so a row that least squares fits exactly keeps its digits.
        """
        is_exact = leverages > 1 - _LEVERAGE_ROUNDING
        residuals = np.where(is_exact, 0.0, residuals)
        slack = np.where(is_exact, np.finfo(float).tiny, 1 - leverages)
        given_up, total = self.shares * self.effects, np.zeros(len(self.shares))
        size = max(_CELLS // len(total), 1)
        for start in range(0, len(residuals), size):
            rows = slice(start, start + size)
            errors = given_up @ directions[:, rows]
            errors += residuals[rows]
            divisors = self.shares @ directions[:, rows] ** 2
            divisors += slack[rows]
            errors /= divisors
            total += np.einsum("ij,ij->i", errors, errors)
        return total


def shrunk_press(
    rows: Partitions, least_squares: LeastSquares, axes: Floats, shrinkage: Shrinkage
) -> Floats:
    """`Shrinkage.press` from one pass, for U = Q @ ``axes`` (p, k)."""
    projection = least_squares.projection()
    return rows.sum(partial(_press, projection, projection.basis @ axes, shrinkage))


def _press(projection: Projection, basis: Floats, shrinkage: Shrinkage, part: Partition) -> Floats:
    total = np.zeros(len(shrinkage.shares))
    for block in projection.blocks(part):
        directions = block.whiten(block.times(basis))
        residuals = block.whiten(projection.residuals(block))
        total += shrinkage.press(directions, residuals, projection.leverage(block))
    return total
