"""The fitted function, its variance and its residuals, block by block."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from linform.arrays import Floats, Mask
from linform.inference.estimate import Estimate
from linform.inference.uncertainty import NEGLIGIBLE, Covariance
from linform.linalg.blocks import Block
from linform.linalg.conditioner import Conditioner
from linform.linalg.factorization import Factorization, row_norms, with_response_row
from linform.linalg.rows import Part

# Up to this much cancellation between columns, plain float64 keeps twelve digits.
_MILD_CANCELLATION = 1e3
# A dependency that holds in a new row is met to this share of its terms.
_NULL_SHARE = 1e-9
_MOST_PROBES = 4


@dataclass(frozen=True, eq=False)
class Residuals:
    """Unweighted, and of the solver's own answer, which may fall short of least squares."""

    conditioner: Conditioner
    coef: Floats

    @classmethod
    def of(cls, estimate: Estimate) -> "Residuals":
        coding, factors = estimate.design.layout.coding, estimate.factors
        if factors is None:
            return cls(Conditioner.identity(coding), coding @ np.append(-estimate.working, 1.0))
        coef = factors.residual_coef
        if not estimate.solution.exact:
            coef = coef.copy()
            coef[: coding.shape[0]] += coding @ np.append(factors.working - estimate.working, 0.0)
        return cls(factors.conditioner, coef)

    def at(self, block: Block) -> Floats:
        return block.times(self.coef)


@dataclass(frozen=True, eq=False)
class Probe:
    """Finds the rows in which some combinations of the features do not vanish."""

    combinations: Floats

    @classmethod
    def of(cls, combinations: Floats, tolerances: Floats | float) -> "Probe":
        scaled = combinations / tolerances
        count = scaled.shape[1]
        if count > _MOST_PROBES:
            # What fails does so by many orders of magnitude, so a few random mixtures show it.
            mixtures = np.random.default_rng(0).normal(size=(count, _MOST_PROBES))
            scaled = scaled @ (mixtures / count**0.5)
        return cls(scaled)

    def finds(self, block: Block) -> Mask:
        combinations = self.combinations[: block.n_features]
        sizes = np.abs(block.times(combinations))
        if (sizes > 1).any():
            # Far from the fitted rows the terms are larger, and so is their rounding.
            sizes -= _NULL_SHARE * _magnitudes(block).times(np.abs(combinations))
        return np.asarray((sizes > 1).any(axis=0))


@dataclass(frozen=True, eq=False)
class Predictor:
    """Evaluates a fit in the well-conditioned basis. It holds no rows, so it can travel.

    Attributes
    ----------
    coef
        On the features of ``blocks``; they give the mean less ``offset``.
    plain
        Whether the mean needs none of the conditioner's extra features.
    null
        Finds the rows that a rank-deficient fit cannot determine.
    """

    conditioner: Conditioner
    coef: Floats
    offset: float
    plain: bool
    null: Probe | None = None

    @classmethod
    def of(cls, estimate: Estimate) -> "Predictor":
        return estimate.once(_predictor)

    def blocks(self, part: Part) -> Iterator[Block]:
        return self.conditioner.blocks(part)

    def mean_blocks(self, part: Part) -> Iterator[Block]:
        """Blocks that serve ``mean`` and ``error`` only, and are quicker to fill."""
        return part.blocks() if self.plain else self.blocks(part)

    def mean(self, block: Block) -> Floats:
        """NaN for a row that the fit cannot determine."""
        mean = self._centred_mean(block)
        mean += self.offset
        return mean

    def error(self, block: Block) -> Floats:
        """The response less ``mean``."""
        response = block.dense[self.conditioner.working_coding.shape[0] - 1 - block.dense_start]
        errors: Floats = response - self._centred_mean(block)
        return errors

    def basis(self, factors: Factorization) -> Floats:
        """Features by p: gives the rows of Q on ``blocks``."""
        return self.conditioner.coding @ with_response_row(factors.inverse)

    def _centred_mean(self, block: Block) -> Floats:
        mean = block.times(self.coef[: block.n_features])
        if self.null is not None:
            mean[self.null.finds(block)] = np.nan
        return mean


@dataclass(frozen=True, eq=False)
class MeanVariance:
    """The variance of the fitted mean, on a predictor's ``blocks``."""

    matrix: Floats | None
    # Kept apart, since the product may overflow where the variance does not.
    unit: float = 1.0
    floor: float = 0.0
    undefined: Probe | None = None

    @classmethod
    def of(cls, estimate: Estimate, covariance: Covariance) -> "MeanVariance":
        factors = estimate.factorization
        if estimate.withheld:
            return cls(None)
        basis = Predictor.of(estimate).basis(factors)
        if covariance.meat is None:
            return cls(basis @ basis.T, estimate.scale)
        mean_leverage = max(factors.rank, 1) / estimate.totals.weight
        undefined = None
        if covariance.undefined is not None and len(covariance.undefined):
            undefined = Probe.of(basis @ covariance.undefined.T, NEGLIGIBLE * mean_leverage**0.5)
        unit = float(np.abs(covariance.meat).max()) or 1.0
        matrix = basis @ (covariance.meat / unit) @ basis.T
        return cls(matrix, unit, NEGLIGIBLE * mean_leverage, undefined)

    def at(self, block: Block) -> Floats:
        if self.matrix is None:
            return np.full(len(block), np.nan)
        variance = block.quadratic(self.matrix)
        # Two-way clustering can give a variance that is negative by more than rounding.
        variance[variance < -self.floor] = np.nan
        if self.undefined is not None:
            variance[self.undefined.finds(block)] = np.nan
        return self.unit * np.maximum(variance, 0)


def _predictor(estimate: Estimate) -> Predictor:
    layout, factors = estimate.design.layout, estimate.factors
    coef = layout.coding @ np.append(estimate.working, 0.0)
    if factors is None:
        return Predictor(Conditioner.identity(layout.coding), coef, layout.offset, plain=True)
    conditioner = factors.conditioner
    plain = _cancellation(factors) <= _MILD_CANCELLATION
    if plain:
        columns = np.arange(layout.n_columns + 1) < layout.n_columns
        conditioner = replace(conditioner.restricted(columns), precise=False)
        coef = np.append(coef, np.zeros(len(conditioner.weak)))
    else:
        # The response less the residual: the response cancels, whatever it holds.
        coef = -Residuals.of(estimate).coef
        coef[layout.n_features - 1] += 1
    null = None
    if len(factors.dependent) and not estimate.solution.predicts_everywhere:
        null = _null_probe(estimate, len(conditioner.weak))
    return Predictor(conditioner, coef, layout.offset, plain, null)


def _cancellation(factors: Factorization) -> float:
    """The most by which a weak column's terms exceed what is left of them."""
    weak = factors.conditioner.weak
    weak = weak[weak < len(factors.r)]
    if not len(weak):
        return 1.0
    bulk = factors.conditioner.bulk(np.append(row_norms(factors.working_r.T), 0.0))
    return float((bulk[weak] / factors.r.diagonal()[weak]).max())


def _null_probe(estimate: Estimate, extra_features: int) -> Probe:
    factors, weight = estimate.factorization, estimate.totals.weight
    typical = factors.null_bulk / weight**0.5
    tolerances = _NULL_SHARE * typical + factors.null_floors * (estimate.nobs / weight) ** 0.5
    # A column of exact zeros has no size to go by, and any value in it is new.
    tolerances[tolerances == 0] = 1e-30
    null = factors.layout.coding @ with_response_row(factors.null)
    return Probe.of(np.pad(null, ((0, extra_features), (0, 0))), tolerances)


def _magnitudes(block: Block) -> Block:
    panels = [
        panel if panel.values is None else replace(panel, values=np.abs(panel.values))
        for panel in block.panels
    ]
    return replace(block, panels=panels, dense=np.abs(block.dense))
