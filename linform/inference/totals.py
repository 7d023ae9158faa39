"""What a fit is measured against: the response's own spread, and whether it is centred."""

from functools import partial
from typing import NamedTuple

import numpy as np

from linform.arrays import EPS, Floats
from linform.linalg.factorization import Factorization, row_norms
from linform.linalg.rows import Part, Rows

# Past this much cancellation, a sum of squares is measured again from the rows.
_TOLERATED_CANCELLATION = 1e3
# Cross-products cannot tell a smaller share of the constant from none at all.
_UNREADABLE_SHARE = 1e-6


class Totals(NamedTuple):
    """The sum of the weights, and the response's mean and centred sum of squares under them."""

    weight: float
    mean: float
    centered: float

    @property
    def uncentered(self) -> float:
        return self.centered + self.weight * self.mean * self.mean

    def merged(self, other: "Totals") -> "Totals":
        """The totals of both sets of rows (Chan's update)."""
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, step = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        between = step * step * self.weight * share
        return Totals(weight, self.mean + step * share, self.centered + other.centered + between)


NO_ROWS = Totals(0.0, 0.0, 0.0)


def totals_of(values: Floats, weights: Floats | None) -> Totals:
    """The totals of some values. Equal values give a sum of squares of exactly zero."""
    weight = float(len(values) if weights is None else weights.sum())
    if not weight:
        return NO_ROWS
    anchor = values[0 if weights is None else weights.argmax()]
    deviations = values - anchor
    shift = (deviations.sum() if weights is None else deviations @ weights) / weight
    deviations -= shift
    centered = deviations @ (deviations if weights is None else deviations * weights)
    return Totals(weight, float(anchor + shift), float(centered))


def response_totals(rows: Rows, gram: Floats | None) -> Totals:
    """From the features' cross-products where they tell, and else from a pass."""
    ones, offset = rows.layout.ones, rows.layout.offset
    anchor = 0.0
    if gram is not None:
        weight, total, squares = float(gram[ones, ones]), float(gram[-1, ones]), float(gram[-1, -1])
        centered = squares - total * (total / weight)
        if centered * _TOLERATED_CANCELLATION >= squares:
            return Totals(weight, offset + total / weight, centered)
        # About a large mean, the blocks' own means would be too coarse to merge.
        anchor = total / weight
    totals = rows.reduce(partial(_part_totals, anchor=anchor), Totals.merged)
    return totals._replace(mean=offset + (anchor + totals.mean))


def effects_about(rows: Rows, factors: Factorization, level: float) -> Floats:
    """Qᵀ times the working response less ``level``, which is taken off in each row."""
    products = rows.reduce(partial(_response_products, factors=factors, level=level))
    effects: Floats = products @ factors.feature_inverse
    return effects


def log_weight_sum(rows: Rows) -> float:
    return rows.reduce(_part_log_weights)


def spans_constant(rows: Rows, factors: Factorization | None) -> bool:
    """Whether some combination of the columns is 1 in every row, by the rule that decides rank."""
    layout = rows.layout
    if layout.constant is not None or factors is None:
        return layout.constant is not None
    weight = float(rows.gram[layout.ones, layout.ones])
    if weight - factors.unit_effects @ factors.unit_effects > _UNREADABLE_SHARE * weight:
        return False
    products = rows.reduce(partial(_constant_remainder, factors=factors))
    fitted = products[:-1] @ factors.feature_inverse
    remainder = max(products[-1] - fitted @ fitted, 0.0) ** 0.5
    combination = np.append(factors.inverse @ factors.unit_effects, 0.0)
    working = factors.conditioner.to_working(combination[:, None]).high[:, 0]
    norms = np.append(row_norms(factors.working_r.T), 0.0)
    rounding = layout.rounding(rows.gram.diagonal()) + 8 * EPS * norms
    return bool(remainder <= rounding @ np.abs(working))


def _part_totals(part: Part, anchor: float) -> Totals:
    totals = NO_ROWS
    for block in part.blocks():
        totals = totals.merged(totals_of(block.dense[-1] - anchor, block.weights))
    return totals


def _response_products(part: Part, factors: Factorization, level: float) -> Floats:
    products = np.zeros(len(factors.feature_inverse))
    for block in factors.conditioner.blocks(part):
        response = block.dense[factors.layout.n_features - 1 - block.dense_start]
        block.add_products(products, block.weigh(response - level))
    return products


def _part_log_weights(part: Part) -> float:
    weights = (block.weights for block in part.blocks())
    return float(sum(np.log(each[each > 0]).sum() for each in weights if each is not None))


def _constant_remainder(part: Part, factors: Factorization) -> Floats:
    """The products of what the columns leave of the constant: with each feature, then itself."""
    nearest = factors.feature_inverse @ factors.unit_effects
    products = np.zeros(len(nearest) + 1)
    for block in factors.conditioner.blocks(part):
        remainder = 1 - block.times(nearest)
        weighted = block.weigh(remainder)
        block.add_products(products[:-1], weighted)
        products[-1] += weighted @ remainder
    return products
