"""Heteroskedasticity-consistent covariances, HC0 to HC3."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import Any, Self

import numpy as np

from linform.arrays import Floats, Indices
from linform.errors import counted
from linform.inference.covariance.covariance import Covariance, is_undefined, listed_coefficients
from linform.inference.covariance.level_meat import LevelMeat, LevelScores
from linform.inference.covariance.sandwich import Meat, Sandwich, Scores, register
from linform.inference.estimate import Estimate
from linform.inference.leverage import CANCELLED, ExtremeRows, HatRows, hat_rows, leave_out
from linform.linalg.blocks import Block
from linform.linalg.partitions import Partition, add_each
from linform.linalg.projection import Projection
from linform.linalg.triangular import mirror_lower

# Each squared residual is divided by this power of 1 - leverage.
_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


@register("HC0", "HC1", "HC2", "HC3")
class Heteroskedastic(Sandwich):
    """For independent errors of unequal variance."""

    @property
    def power(self) -> int:
        return _POWERS[self.kind]

    @property
    def uses_leverage(self) -> bool:
        return self.power > 0

    def uncorrected(self) -> Self:
        return type(self)("HC0", {})

    def meat(self, estimate: Estimate, scores: Scores) -> Meat:
        """M = Σ sᵢsᵢᵀ / (1 - hᵢ)^power, (p, p). HC1 is HC0 times N / (N - k).

        White (1980), Econometrica 48; MacKinnon and White (1985), J. Econometrics 29.
        """
        summarise = partial(_part_sums, scores=scores, sandwich=self)
        products, set_aside = estimate.rows.sum(summarise, add_each, scores.size**2)
        meat = scores.to_basis(mirror_lower(products))
        meat *= self.correction(estimate.nobs, estimate.df_resid)
        undefined = None
        if set_aside:
            extreme = leave_out(estimate.rows, scores.projection, set_aside)
            alone = extreme.gaps == 0
            adjusted = extreme.directions * self._adjusted_residuals(extreme)[:, None]
            meat += adjusted.T @ adjusted
            undefined = extreme.directions[alone] if alone.any() else None
        return Meat(meat, f"heteroskedasticity-robust ({self.kind})", undefined=undefined)

    def level_meat(self, estimate: Estimate, scores: LevelScores) -> LevelMeat:
        summarise = partial(_part_level_meat, scores=scores, sandwich=self)
        meat, set_aside = estimate.rows.reduce(summarise, add_each)
        if set_aside:
            extreme = leave_out(estimate.rows, scores.projection, set_aside)
            directions, roots = extreme.directions / extreme.roots[:, None], extreme.roots
            scaled_by = partial(scores.of_rows, directions, list(extreme.levels.T))
            meat += scores.meat(scaled_by(roots * self._adjusted_residuals(extreme)))
            meat = replace(meat, undefined=scores.meat(scaled_by(roots * (extreme.gaps == 0))))
        return meat * float(self.correction(estimate.nobs, estimate.df_resid))

    def _adjusted_residuals(self, extreme: ExtremeRows) -> Floats:
        """√w·e / √(1 - h)^power, and zero at a leverage of 1."""
        return np.where(
            extreme.gaps == 0, 0, extreme.deleted * extreme.gaps ** (1 - self.power / 2)
        )

    def correction(self, nobs: Any, df_resid: Any) -> Any:
        """The small-sample factor, for one fit or for an array of groups."""
        return nobs / df_resid if self.kind == "HC1" else 1.0

    def variances(self, weighted_residuals: Floats, leverage: Floats) -> Floats:
        """(w·e)² / (1 - h)^power for each row. NaN where 1 - h has cancelled."""
        squares: Floats = np.square(weighted_residuals)
        if self.power:
            gaps = 1 - leverage
            gaps[gaps < CANCELLED] = np.nan
            squares /= gaps**self.power
        return squares

    def notes(self, estimate: Estimate, covariance: Covariance) -> Iterator[str]:
        if covariance.undefined is None:
            return
        unknown = is_undefined(covariance, estimate.least_squares.root)
        if names := listed_coefficients(estimate, unknown):
            yield (
                f"The fit has {counted(len(covariance.undefined), 'row')} with leverage 1 (such as "
                f"the only row of a level), whose noise {self.kind} cannot measure. The "
                f"coefficients that depend on such a row have NaN standard errors: {names}. "
                "get_influence().hat_matrix_diag shows the rows; merge the rare levels or drop "
                "them."
            )


def _part_sums(
    part: Partition, scores: Scores, sandwich: Heteroskedastic
) -> tuple[Floats, list[HatRows]]:
    """The lower triangle of the sum, less the rows whose leverage is too near 1; and those."""
    total = np.zeros((scores.size, scores.size))
    set_aside: list[Indices] = []
    for block in scores.blocks(part):
        residuals = scores.weighted_residuals(block)
        squares = _variances(block, residuals, scores.projection, sandwich, set_aside)
        scores.regressors(block).add_gram(total, squares)
    return total, hat_rows(part, scores.projection, set_aside)


def _part_level_meat(
    part: Partition, scores: LevelScores, sandwich: Heteroskedastic
) -> tuple[LevelMeat, list[HatRows]]:
    set_aside: list[Indices] = []

    def of_block(block: Block) -> LevelMeat:
        residuals = scores.weighted_residuals(block)
        squares = _variances(block, residuals, scores.projection, sandwich, set_aside)
        return scores.meat(scores.of(block, np.sqrt(squares)))

    meat = reduce(add, map(of_block, scores.projection.blocks(part)))
    return meat, hat_rows(part, scores.projection, set_aside)


def _variances(
    block: Block,
    weighted_residuals: Floats,
    projection: Projection,
    sandwich: Heteroskedastic,
    set_aside: list[Indices],
) -> Floats:
    """`Heteroskedastic.variances`, with zeros in the rows that it adds to ``set_aside``."""
    leverage = projection.leverage(block) if sandwich.power else np.zeros(0)
    squares = sandwich.variances(weighted_residuals, leverage)
    if len(leverage) and (extreme := np.isnan(squares)).any():
        set_aside.append(block.positions[extreme])
        squares[extreme] = 0
    return squares
