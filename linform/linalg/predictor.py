"""The fitted function of any solver's coefficients, block by block."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from linform.arrays import Floats
from linform.linalg.blocks import Block
from linform.linalg.conditioner import Conditioner
from linform.linalg.layout import Layout
from linform.linalg.least_squares import LeastSquares
from linform.linalg.null_space import NullVectors
from linform.linalg.partitions import Partition
from linform.linalg.projection import Residuals
from linform.linalg.triangular import row_norms

# Up to this much cancellation between columns, plain float64 keeps twelve digits.
_MILD_CANCELLATION = 1e3
# A dependency that holds in a new row is met to this share of its terms in a typical fitted row.
_NULL_SHARE = 1e-9
_ABSORBED_SLACK = 1e4


def residuals_at(
    layout: Layout, least_squares: LeastSquares | None, centred_coef: Floats
) -> Residuals:
    """y - Xb, as the least-squares residuals plus X(b* - b), so a tiny one keeps its digits."""
    coding = layout.coding
    if least_squares is None:
        return Residuals(Conditioner.identity(coding), coding @ layout.with_response(-centred_coef))
    coef = least_squares.residual_coef[:, 0].copy()
    shortfall = least_squares.centred_coef[:, 0] - centred_coef
    difference = np.abs(shortfall) - np.abs(centred_coef)
    if shortfall.any() and row_norms(least_squares.centred_r.T) @ difference > 0:
        # Σ‖xⱼ‖|b*ⱼ - bⱼ| > Σ‖xⱼ‖|bⱼ|, as under a heavy penalty, so y - Xb itself cancels less.
        coef[:] = 0
        coef[: layout.n_features] = coding @ layout.with_response(-centred_coef)
    else:
        coef[: layout.n_features] += coding @ layout.padded(shortfall)
    return Residuals(least_squares.conditioner, coef)


@dataclass(frozen=True, eq=False)
class Predictor:
    """Gives xᵀb for any rows. It holds none, so it can travel to workers.

    Attributes
    ----------
    coef
        On the features of `blocks`; they give the mean less the response's offset.
    plain
        Whether the mean needs none of the conditioner's extra features.
    null
        What must vanish in a row for the data to determine its mean. None if they always do.
    checks_levels
        Whether the mean is NaN where the data do not determine the sum of the absorbed effects.
    """

    layout: Layout
    conditioner: Conditioner
    coef: Floats
    plain: bool
    null: NullVectors | None = None
    checks_levels: bool = False

    @classmethod
    def of(
        cls, layout: Layout, least_squares: LeastSquares | None, centred_coef: Floats
    ) -> "Predictor":
        coef = layout.coding @ layout.padded(centred_coef)
        if least_squares is None:
            return cls(layout, Conditioner.identity(layout.coding), coef, plain=True)
        conditioner = least_squares.conditioner
        if _cancellation(least_squares) > _MILD_CANCELLATION:
            # The response less the residual: the response cancels, whatever it holds.
            coef = -residuals_at(layout, least_squares, centred_coef).residual_coef
            coef[layout.response_feature()] += 1
            return cls(layout, conditioner, coef, plain=False)
        if len(conditioner.replaced):
            responses = layout.n_columns + np.arange(layout.n_responses)
            conditioner = replace(conditioner.without_replacing(responses), precise=False)
        coef = np.append(coef, np.zeros(len(conditioner.replaced)))
        return cls(layout, conditioner, coef, plain=True)

    def where_determined(
        self, least_squares: LeastSquares, nobs: int, total_weight: float
    ) -> "Predictor":
        """The same, but NaN in a row that breaks a dependency among the fitted columns."""
        floors = _NULL_SHARE * least_squares.null_uncancelled / total_weight**0.5
        # A column that absorbed effects explain has no size left to go by but its rounding.
        slack = _ABSORBED_SLACK if self.checks_levels else 1
        floors += slack * least_squares.null_rounding * (nobs / total_weight) ** 0.5
        # A column of exact zeros has no size to go by, and any value in it is new.
        floors[floors == 0] = 1e-30
        null = self.layout.coding @ self.layout.padded(least_squares.centred_null)
        null = np.pad(null, ((0, len(self.conditioner.replaced)), (0, 0)))
        return replace(self, null=NullVectors.of(null, floors))

    def orthogonal_to(self, null_vector: Floats) -> "Predictor":
        """`where_determined` for a design too wide to factor, from `random_null_vector`."""
        null = self.layout.coding @ self.layout.padded(null_vector[:, None])
        return replace(self, null=NullVectors(null))

    @property
    def may_be_undetermined(self) -> bool:
        return self.null is not None or self.checks_levels

    def blocks(self, part: Partition) -> Iterator[Block]:
        return self.conditioner.blocks(part)

    def mean_blocks(self, part: Partition) -> Iterator[Block]:
        """Blocks that serve `mean` and `error` only, and are quicker to fill."""
        return part.blocks() if self.plain else self.blocks(part)

    def mean(self, block: Block) -> Floats:
        """(rows,): NaN for a row that the fit cannot determine."""
        mean = self._centred_mean(block)
        if block.absorbed:
            mean += block.absorbed.fitted(self.layout.response_feature())
        mean += self.layout.offsets[0]
        return mean

    def error(self, block: Block) -> Floats:
        """The response less `mean`."""
        errors: Floats = block.feature(self.layout.response_feature()) - self._centred_mean(block)
        return errors

    def directions(self, least_squares: LeastSquares) -> Floats:
        """(features, p): gives the direction of each row's mean, on `blocks`."""
        return self.conditioner.coding @ self.layout.padded(least_squares.inverse)

    def _centred_mean(self, block: Block) -> Floats:
        mean = block.times(self.coef[: block.n_features])
        if self.null is not None:
            mean[~self.null.vanish(block)] = np.nan
        if self.checks_levels and block.absorbed:
            mean[~block.absorbed.are_determined()] = np.nan
        return mean


def _cancellation(least_squares: LeastSquares) -> float:
    """The most by which a replaced column's terms exceed its remainder."""
    conditioner, r = least_squares.conditioner, least_squares.r
    replaced = conditioner.among_first(len(r))
    if not len(replaced):
        return 1.0
    norms = least_squares.layout.padded(row_norms(least_squares.centred_r.T))
    return float((conditioner.uncancelled(norms)[replaced] / r.diagonal()[replaced]).max())
