"""Tests on the residuals: RESET, Breusch-Pagan, Jarque-Bera and Durbin-Watson.

`ResidualTests` computes them from sums that merge over parts, which `ResidualPass` collects.
Rows are *whitened*: multiplied by the roots of their weights, with zero weights left out.
Residuals e are in units of their root mean square, so that no power of them overflows.

In a short panel the absorbed effects hold much of each row's own noise. So RESET takes the powers
of Xb without them, and Breusch-Pagan asks only about the columns before the bar.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial, reduce
from heapq import nlargest
from math import nan
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy import special

from linform.arrays import EPS, Floats, Indices
from linform.design.part import Part
from linform.expressions.nodes import Column
from linform.inference.covariance.covariance import f_p_value
from linform.inference.diagnostics.influence import RowInfluence
from linform.inference.estimate import Estimate
from linform.linalg.absorbed_effects import DummyBasis
from linform.linalg.blocks import Block, add_by_code
from linform.linalg.demeaning import effects_of_sums
from linform.linalg.projection import Projection

COOKS_LIMIT = 0.5
_NAMED_ROWS = 3
# A smaller share of a sum of squares is taken for rounding.
_NO_SHARE = 1e-10
# The square of a variable is suggested if it would have a t statistic of about 2.5.
_CLEAR_CURVATURE = 6.0


class TestResult(NamedTuple):
    """NaN where the fit leaves nothing to test."""

    statistic: float = nan
    p_value: float = nan


class SuccessiveDifferences(NamedTuple):
    """For Durbin-Watson: the ends of consecutive rows, and their squared successive differences.

    An end is the residual followed by the row of Q, and ``squares`` has a sum for each of the two.
    With absorbed effects, ``levels`` (factors, 2) and ``roots`` have the ends' codes and √w.
    """

    first: Floats
    last: Floats
    squares: Floats
    dummies: DummyBasis | None
    levels: Indices
    roots: Floats

    def joined(self, later: "SuccessiveDifferences") -> "SuccessiveDifferences":
        step = later.first - self.last
        squares = self.squares + later.squares + [step[0] ** 2, step[1:] @ step[1:]]
        levels, roots = np.hstack([self.levels, later.levels]), np.append(self.roots, later.roots)
        if self.dummies:
            squares[1] += self.dummies.squared_steps(list(levels[:, 1:3]), roots[1:3])
        ends = levels[:, ::3], roots[::3]
        return SuccessiveDifferences(self.first, later.last, squares, self.dummies, *ends)


@dataclass(frozen=True, eq=False)
class ResidualSums:
    """What the first pass finds.

    Attributes
    ----------
    moments
        The sums of the residuals' first four powers.
    products
        The features' products with: ones, the squared residual less 1, ŷ² and ŷ³.
    level_sums
        For each absorbed factor (2, levels): the weighted sums of ŷ² and ŷ³.
    square_terms
        For each of ``ResidualPass.straight``: the weighted sums of e·x², x, x², x³ and x⁴.
    differences
        For Durbin-Watson.
    worst
        The largest Cook's distances, each with its row's label.
    influential, alone
        How many rows pass ``COOKS_LIMIT``, and how many have a leverage of 1.
    """

    moments: Floats
    products: Floats
    level_sums: list[Floats]
    square_terms: Floats
    differences: SuccessiveDifferences
    worst: list[tuple[float, Hashable]]
    influential: int
    alone: int


def _merge(earlier: ResidualSums | None, later: ResidualSums | None) -> ResidualSums | None:
    """None stands for no rows."""
    if earlier is None or later is None:
        return earlier or later
    return ResidualSums(
        earlier.moments + later.moments,
        earlier.products + later.products,
        [a + b for a, b in zip(earlier.level_sums, later.level_sums, strict=True)],
        earlier.square_terms + later.square_terms,
        earlier.differences.joined(later.differences),
        nlargest(_NAMED_ROWS, earlier.worst + later.worst, key=itemgetter(0)),
        earlier.influential + later.influential,
        earlier.alone + later.alone,
    )


@dataclass(frozen=True, eq=False)
class ResidualPass:
    """Reads the residuals of any part. It holds no rows, so it can travel.

    Attributes
    ----------
    influence
        None if absorbed effects leave the leverages unknown.
    residual, fitted
        Coefficients on the blocks' features. The fitted values are standardised.
    fitted_effects
        For each absorbed factor (levels + 1,): what absorbing took out of the fitted values.
    straight, spreads
        The features of the variables that enter as straight lines, and their typical sizes.
    """

    projection: Projection
    influence: RowInfluence | None
    residual: Floats
    fitted: Floats
    fitted_effects: list[Floats]
    straight: Indices
    spreads: Floats

    def sums(self, part: Part) -> ResidualSums | None:
        """The first pass."""
        return reduce(_merge, (self._sums(part, b) for b in self.projection.blocks(part)), None)

    def reset_products(self, part: Part, projections: Floats, effects: list[Floats]) -> Floats:
        """The second pass: (3, 3) cross-products of ŷ² and ŷ³ less their projections, and e.

        Subtracting row by row keeps what is left accurate, however little that is.
        """
        total = np.zeros((3, 3))
        for given in self.projection.blocks(part):
            block, powers, roots = self._whitened(given)
            if block.absorbed:
                powers -= block.absorbed.total(effects).T * (1 if roots is None else roots)
            left = np.vstack([powers - block.times(projections), block.times(self.residual)])
            total += left @ left.T
        return total

    def _whitened(self, block: Block) -> tuple[Block, Floats, Floats | None]:
        """The whitened block, its ŷ² and ŷ³, and the roots of its weights."""
        weights = block.weights
        if weights is not None and not weights.all():
            counted = np.flatnonzero(weights)
            block, weights = block.picked(counted), weights[counted]
        fitted = block.times(self.fitted)
        if block.absorbed:
            fitted += block.absorbed.total(self.fitted_effects)
        powers = np.array([fitted, fitted * fitted]) * fitted
        if weights is None:
            return block, powers, None
        roots = np.sqrt(weights)
        return replace(block.scaled(roots), absorbed=block.absorbed), powers * roots, roots

    def _sums(self, part: Part, given: Block) -> ResidualSums | None:
        block, powers, roots = self._whitened(given)
        if not len(block):
            return None
        residuals = block.times(self.residual)
        squares = residuals * residuals
        products = np.zeros((4, block.n_features))
        block.add_products(products, np.vstack([np.ones(len(block)), squares - 1, powers]))

        level_sums = [np.zeros((2, len(each) - 1)) for each in self.fitted_effects]
        for sums, codes in zip(
            level_sums, block.absorbed.codes if block.absorbed else (), strict=True
        ):
            for total, power in zip(sums, powers if roots is None else powers * roots, strict=True):
                add_by_code(total, codes, power)
        cooks, alone = np.zeros(len(given)), 0
        if self.influence:
            measures = self.influence.measure(part, given)
            cooks, alone = (
                np.fmax(measures.cooks_d, 0),
                int(np.count_nonzero(measures.hat_diag == 1)),
            )
        over = np.flatnonzero(cooks > COOKS_LIMIT)
        worst = over[np.argsort(-cooks[over])[:_NAMED_ROWS]] if len(over) else [cooks.argmax()]
        assert isinstance(given.rows, slice)
        return ResidualSums(
            np.array([residuals.sum(), squares.sum(), squares @ residuals, squares @ squares]),
            products,
            level_sums,
            self._square_term_sums(block, residuals, roots),
            self._differences(block, residuals, np.ones(len(block)) if roots is None else roots),
            [(float(cooks[row]), part.index[given.rows.start + row]) for row in worst],
            len(over),
            alone,
        )

    def _square_term_sums(self, block: Block, residuals: Floats, roots: Floats | None) -> Floats:
        x = block.dense[self.straight - block.dense_start]
        x /= self.spreads[:, None]
        squares = x * x if roots is None else x * x / roots
        total = x.sum(axis=1) if roots is None else x @ roots
        pairs = (x, x), (x, squares), (squares, squares)
        return np.array([squares @ residuals, total, *(np.einsum("ij,ij->i", *p) for p in pairs)])

    def _differences(self, block: Block, residuals: Floats, roots: Floats) -> SuccessiveDifferences:
        projection, ends = self.projection, np.array([0, len(block) - 1])
        first, last = np.vstack(
            [residuals[ends], projection.orthonormal_rows(block.picked(ends))]
        ).T
        later, earlier = block.picked(slice(1, None)), block.picked(slice(-1))
        # Listing both rows' indicators, the earlier negated, keeps the factors as codes.
        negated = [
            replace(each, values=each.scale(-np.ones(len(later)))) for each in earlier.dummies
        ]
        steps = Block([*negated, *later.dummies], later.dense - earlier.dense, None, later.rows)
        sums = np.array([np.square(np.diff(residuals)).sum(), projection.leverage(steps).sum()])
        dummies, levels = None, np.empty((0, 2), np.intp)
        if self.influence and block.absorbed and block.absorbed.effects:
            dummies, codes = block.absorbed.effects.require_basis(), block.absorbed.codes
            sums[1] += dummies.squared_steps(codes, roots)
            levels = np.array([each[ends] for each in codes])
        return SuccessiveDifferences(first, last, sums, dummies, levels, roots[ends])


def leaves_noise(estimate: Estimate) -> bool:
    """Whether there are residuals to study: several, and more than the response's rounding."""
    rounding = (8 * EPS) ** 2 * estimate.response.uncentered
    return estimate.df_resid > 1 and estimate.least_ssr > rounding


class ResidualTests:
    """Runs the first pass when it is made, and the second in ``reset``."""

    def __init__(self, estimate: Estimate) -> None:
        self._estimate = estimate
        self._codes, features = _straight_variables(estimate)
        self._pass = _residual_pass(estimate, features)
        sums = estimate.rows.sum(self._pass.sums, _merge)
        assert sums is not None
        self.sums, self.knows_leverages = sums, self._pass.influence is not None
        self._effects = sums.products @ self._pass.projection.basis

    def reset(self) -> TestResult:
        """Ramsey's (1969) F test for adding the fitted values' square and cube."""
        estimate, effects = self._estimate, self._effects[2:]
        if not self._pass.fitted.any():
            return TestResult()
        projections = self._pass.projection.basis @ effects.T
        explained = np.square(effects).sum(axis=1)
        on_levels: list[Floats] = []
        if absorbed := estimate.design.effects:
            on_levels, by_levels = effects_of_sums(
                absorbed, self.sums.level_sums, estimate.response.weight
            )
            explained += by_levels
        measure = partial(self._pass.reset_products, projections=projections, effects=on_levels)
        left = estimate.rows.reduce(measure)
        sizes = left.diagonal().copy()
        floors = _NO_SHARE * sizes[:2] + EPS * explained
        added = 0
        for power, floor in enumerate(floors):
            if left[power, power] > floor:
                left = left - np.outer(left[power], left[power] / left[power, power])
                added += 1
        df = estimate.df_resid - added
        if not added or df < 1:
            return TestResult()
        statistic = (sizes[2] / max(left[2, 2], EPS * sizes[2]) - 1) * df / added
        return TestResult(statistic, f_p_value(statistic, added, df))

    def curved_variable(self) -> str | None:
        """The variable whose square would help most, if any clearly would."""
        weight = self._estimate.response.weight
        products, first, second, third, fourth = self.sums.square_terms
        # What is left of x² after a constant and x, which does not depend on where x is centred.
        spread = np.maximum(second - first * first / weight, EPS * weight)
        left = fourth - second * second / weight - (third - second * first / weight) ** 2 / spread
        scores = products * products / np.where(left > _NO_SHARE * fourth, left, np.inf)
        return self._codes[scores.argmax()] if (scores > _CLEAR_CURVATURE).any() else None

    def breusch_pagan(self) -> TestResult:
        """Koenker's (1981) form: N·R² of the squared residuals on the columns and a constant."""
        nobs, df = self._estimate.nobs, self._estimate.rank - 1
        ones, squares = self._effects[:2]
        explained, unspanned = squares @ squares, nobs - ones @ ones
        if unspanned > 100 * _NO_SHARE * nobs:
            explained, df = explained + (ones @ squares) ** 2 / unspanned, df + 1
        spread = self.sums.moments[3] / nobs - 1
        if df < 1 or spread < _NO_SHARE:
            return TestResult()
        return _chi_squared(explained / spread, df)

    def shape(self) -> tuple[float, float]:
        """The residuals' skewness and kurtosis."""
        mean, second, third, fourth = self.sums.moments / self._estimate.nobs
        variance = second - mean**2
        if variance < _NO_SHARE:
            return nan, nan
        skew = third - 3 * mean * second + 2 * mean**3
        tails = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
        return skew / variance**1.5, tails / variance**2

    def jarque_bera(self) -> TestResult:
        """N / 6 · (skewness² + (kurtosis - 3)² / 4), against χ²(2). Jarque and Bera (1980)."""
        skewness, kurtosis = self.shape()
        return _chi_squared(self._estimate.nobs / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4), 2)

    def durbin_watson(self) -> TestResult:
        """d = Σ (eᵢ - eᵢ₋₁)² / Σ eᵢ², two-sided, by a normal approximation around its exact mean.

        That mean is (2 (N - 1) - Σ ‖qᵢ - qᵢ₋₁‖²) / df (Durbin and Watson, 1950). Taking it to be 2
        would flag every panel whose rows are sorted by a factor.
        """
        nobs, df = self._estimate.nobs, self._estimate.df_resid
        residual_steps, design_steps = self.sums.differences.squares
        statistic = residual_steps / self.sums.moments[1]
        mean = (2 * (nobs - 1) - design_steps) / df
        return TestResult(statistic, 2 * special.ndtr(-abs(statistic - mean) * (df + 2) ** 0.5 / 2))


def _chi_squared(statistic: float, df: float) -> TestResult:
    return TestResult(statistic, special.chdtrc(df, statistic))


def _straight_variables(estimate: Estimate) -> tuple[list[str], Indices]:
    """The numeric columns that are terms of their own, and the feature that holds each."""
    design = estimate.design
    codes, features = [], []
    for term in design.terms:
        if len(term.codes) == 1:
            variable = design.variables[term.codes[0]]
            if isinstance(variable.node, Column) and variable.levels is None:
                codes.append(variable.code)
                features.append(design.feature_of(term.span.start))
    return codes, np.array(features, np.intp)


def _residual_pass(estimate: Estimate, straight: Indices) -> ResidualPass:
    totals, nobs = estimate.response, estimate.nobs
    projection, absorbed = estimate.least_squares.projection(), estimate.design.effects
    fitted = estimate.least_squares.fitted_coef(less=totals.mean if estimate.has_constant else 0)
    explained = estimate.baseline_ssr - estimate.least_ssr
    fitted *= (
        (totals.weight / explained) ** 0.5 if explained > _NO_SHARE * estimate.baseline_ssr else 0
    )
    on_levels = []
    if absorbed:
        coef = estimate.least_squares.on_plain_features(fitted)
        on_levels = [values @ coef - values[-1] @ coef for values in absorbed.values]
    spreads = np.sqrt(estimate.rows.gram.diagonal()[straight] / totals.weight)
    return ResidualPass(
        projection=projection,
        influence=RowInfluence.of(estimate) if not absorbed or absorbed.space.basis else None,
        fitted_effects=on_levels,
        residual=projection.residual_coef * (nobs / estimate.least_ssr) ** 0.5,
        fitted=fitted,
        straight=straight,
        spreads=np.where(spreads > 0, spreads, 1.0),
    )
