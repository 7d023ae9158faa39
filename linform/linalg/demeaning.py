"""Finds the absorbed effects of every feature, to the accuracy that the regression needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from linform.arrays import EPS, Floats, Indices
from linform.linalg.absorbed_effects import Effects, with_average
from linform.linalg.accuracy import PROMISED_ERROR
from linform.linalg.blocks import add_by_code
from linform.linalg.double_double import DOUBLE_DOUBLE_EPS, DoubleDouble, power_of_two_above
from linform.linalg.dummy_regression import DummyRegression
from linform.linalg.layout import Layout
from linform.linalg.least_squares import LeastSquares
from linform.linalg.moments import Moments
from linform.linalg.partitions import Partition, Partitions, add_each

#: What each round may leave of the effects in a feature, as a share of its norm.
TOLERANCES = 1e-12, DOUBLE_DOUBLE_EPS**0.75, DOUBLE_DOUBLE_EPS
# A column is said not to vary within a factor that explains all but this share of its squares.
_UNEXPLAINED_SHARE = 1e-10


@dataclass(frozen=True, eq=False)
class LevelSums:
    """DᵀWF for each factor (features, levels), with diag(FᵀWF) and the first response's moments."""

    sums: Sequence[Floats]
    squares: Floats
    response: Moments

    @classmethod
    def of(cls, part: Partition, layout: Layout, n_levels: Sequence[int]) -> "LevelSums":
        sums = [np.zeros((layout.n_features, size)) for size in n_levels]
        squares, response = np.zeros(layout.n_features), Moments()
        for given in part.blocks():
            block = given.expanded()
            assert block.absorbed
            weighted = block.weigh(block.dense)
            squares += np.einsum("ij,ij->i", weighted, block.dense)
            response += Moments.of(block.dense[layout.response_feature()], block.weights)
            for total, codes in zip(sums, block.absorbed.codes, strict=True):
                # Only a row without weight has the code -1, and it adds nothing.
                codes = codes if block.weights is None else np.maximum(codes, 0)
                for feature in _varying(layout):
                    add_by_code(total[feature], codes, weighted[feature])
        return cls(sums, squares, response)

    def __add__(self, other: "LevelSums") -> "LevelSums":
        sums = [first + second for first, second in zip(self.sums, other.sums, strict=True)]
        return LevelSums(sums, self.squares + other.squares, self.response + other.response)

    def explaining_factor(
        self, layout: Layout, weights: Sequence[Floats], column: int
    ) -> int | None:
        """A factor within whose levels this column does not vary, if there is one."""
        coef = layout.coding @ np.eye(1, layout.coding.shape[1], column)[0]
        squares = np.square(coef) @ self.squares
        for factor, (sums, own) in enumerate(zip(self.sums, weights, strict=True)):
            if np.square(coef @ sums / own) @ own >= (1 - _UNEXPLAINED_SHARE) * squares:
                return factor
        return None


def first_effects(regression: DummyRegression, found: LevelSums, layout: Layout) -> Effects:
    """In float64, which is enough unless some combination of the columns nearly vanishes."""
    goals = TOLERANCES[0] * np.sqrt(found.squares)
    return Effects(regression, _solved(regression, found.sums, goals, layout), found.squares)


def refined_effects(
    regression: DummyRegression, effects: Effects, rows: Partitions, tolerance: float
) -> Effects:
    """One step of iterative refinement, on what ``rows`` still hold of the effects."""
    norms = np.sqrt(effects.squares)
    # By Cauchy-Schwarz, no level's sum of magnitudes exceeds this.
    grids = [4 * power_of_two_above(norms * own.max() ** 0.5) for own in regression.level_weights]
    sizes = [len(own) for own in regression.level_weights]
    halves = rows.reduce(partial(_precise_sums, grids=grids, n_levels=sizes), add_each)
    sums = [heads + tails for heads, tails in halves]
    return effects.corrected(_solved(regression, sums, tolerance * norms, rows.layout))


def is_accurate(effects: Effects, tolerance: float, least_squares: LeastSquares) -> bool:
    """Whether what is left of the effects is within the promise, beside every remainder.

    A feature f holds an error of norm e_f, so the remainder Σ c_f f holds at most Σ |c_f| e_f. That
    error is orthogonal to the exact remainders. It moves residuals by its own size, and
    coefficients by far less. None of this bounds the residual of a light row that links two sets.
    """
    layout, errors = least_squares.layout, tolerance * np.sqrt(effects.squares)
    assert isinstance(effects.space, DummyRegression)
    if effects.space.has_weak_links:
        return False
    if effects.corrections is None:
        pairs = zip(effects.values, effects.space.level_weights, strict=True)
        errors += EPS * np.sqrt(sum(own @ np.square(values[:-1]) for values, own in pairs))
    errors[layout.ones] = 0
    errors = errors @ layout.coding.magnitudes
    in_columns = errors[: layout.n_columns] @ np.abs(least_squares.centred_inverse)
    in_residuals = errors[layout.n_columns :] + errors[: layout.n_columns] @ np.abs(
        least_squares.centred_coef
    )
    allowed = PROMISED_ERROR * np.sqrt(least_squares.ssr)
    return bool((in_columns <= PROMISED_ERROR).all() and (in_residuals <= allowed).all())


def without_vanished(gram: Floats, effects: Effects) -> Floats:
    """The cross-products, with exact zeros for a feature of which only rounding is left."""
    stays = gram.diagonal() > (4 * TOLERANCES[-1]) ** 2 * effects.squares
    cleared: Floats = gram * np.outer(stays, stays)
    return cleared


def effects_on(effects: Effects, features: Indices) -> Effects:
    """Those on some of the features."""
    values = [each.take(features, axis=1) for each in effects.values]
    lows = effects.corrections and [each.take(features, axis=1) for each in effects.corrections]
    return Effects(effects.space, values, effects.squares[features], lows)


def level_effects(effects: Effects, layout: Layout, centred_coef: Floats) -> list[Floats]:
    """Each factor's effects on the response less Xb, up to one constant for them all."""
    coef = layout.coding @ layout.with_response(-centred_coef)
    return [values[:-1] @ coef for values in effects.values]


def effects_of_sums(
    effects: Effects, sums: Sequence[Floats], total_weight: float
) -> tuple[list[Floats], Floats]:
    """The effects (levels + 1, c) of c further columns, and the sums of squares that they explain.

    ``sums`` are each factor's (c, levels), of columns whose values are about 1 or more.
    """
    regression = effects.space
    assert isinstance(regression, DummyRegression)
    sizes = np.sqrt(np.square(sums[0]) @ (1 / regression.level_weights[0]) + total_weight)
    found = regression.solve([each.T for each in sums], TOLERANCES[0] * sizes)
    explained = np.sum([np.einsum("lc,cl->c", *pair) for pair in zip(found, sums, strict=True)], 0)
    return list(map(with_average, found, regression.level_weights)), explained


def _varying(layout: Layout) -> list[int]:
    return [feature for feature in range(layout.n_features) if feature != layout.ones]


def _solved(
    regression: DummyRegression, sums: Sequence[Floats], goals: Floats, layout: Layout
) -> list[Floats]:
    """`Effects.values` for these sums."""
    varying, values = _varying(layout), []
    found = regression.solve([each[varying].T for each in sums], goals[varying])
    for effects, weights in zip(found, regression.level_weights, strict=True):
        # Stored level by level, so that one look-up fetches all of a row's effects.
        values.append(np.zeros((len(weights) + 1, layout.n_features)))
        values[-1][:, varying] = with_average(effects, weights)
    return values


def _precise_sums(
    part: Partition, grids: Sequence[Floats], n_levels: Sequence[int]
) -> list[Floats]:
    """For each factor (2, features, levels): DᵀWF in two halves. The first adds exactly."""
    halves = [np.zeros((2, len(grid), size)) for grid, size in zip(grids, n_levels, strict=True)]
    for block in part.blocks(precise=True):
        assert block.absorbed
        assert block.low is not None
        weighted = DoubleDouble(block.dense, block.low)
        if block.weights is not None:
            weighted = weighted * DoubleDouble.of(block.weights)
        for totals, grid, codes in zip(halves, grids, block.absorbed.codes, strict=True):
            codes = np.maximum(codes, 0)
            for total, half in zip(totals, weighted.split_at(grid[:, None]), strict=True):
                for sums, values in zip(total, half, strict=True):
                    add_by_code(sums, codes, values)
    return halves
