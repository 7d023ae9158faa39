"""The residual sum of squares of any coefficients, in double-double."""

from functools import partial

import numpy as np

from linform.arrays import Floats
from linform.linalg.double_double import DoubleDouble
from linform.linalg.partitions import Partition, Partitions


def compare_ssr(rows: Partitions, centred_coef: Floats, coef: Floats) -> tuple[float, float, float]:
    """Σ w (y - Xb)² for a solution's b and for another, and the second less the first.

    Both are (p,): the solution's on the centred columns, the other on the user's. The difference
    is taken before the sums are rounded to float64.
    """
    layout = rows.layout
    solutions = DoubleDouble.of(centred_coef), layout.to_centred(DoubleDouble.of(coef))
    residual_coef = [
        layout.coding.precise_times(layout.precisely_with_response(-each)) for each in solutions
    ]
    sums = rows.sum(partial(_part_ssr, residual_coef=residual_coef))
    return float(sums.high[0]), float(sums.high[1]), float((sums[1:] - sums[:1]).high[0])


def _part_ssr(part: Partition, residual_coef: list[DoubleDouble]) -> DoubleDouble:
    count = len(residual_coef)
    sums = DoubleDouble.of(np.zeros(count))
    for block in part.blocks(precise=True):
        for number, coef in enumerate(residual_coef):
            residuals = block.precise_times(coef)[0]
            squares = residuals * residuals
            if block.weights is not None:
                squares = squares * DoubleDouble.of(block.weights)
            sums = sums + squares.sum_rows_by(np.full(len(block), number), count)
    return sums
