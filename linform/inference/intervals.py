"""Standard errors and intervals of predictions, for the mean and for a new observation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from linform.arrays import Floats, Indices, Mask
from linform.design.learning import open_new_rows
from linform.design.model_frame import ModelFrame
from linform.design.part import Part
from linform.design.rows import Rows
from linform.errors import (
    DataError,
    LinformError,
    LinformWarning,
    warn,
)
from linform.expressions.evaluation import States
from linform.inference.covariance.choice import CovarianceChoice
from linform.inference.covariance.covariance import Covariance, critical_value
from linform.inference.covariance.level_meat import LevelMeat, LevelScores
from linform.inference.covariance.sandwich import scaled_projection
from linform.inference.estimate import Estimate
from linform.inference.prediction import (
    needs_weights,
    rows_to_predict,
    warn_if_undetermined,
    weights_of_new_rows,
)
from linform.inference.retransformation import Retransformation
from linform.linalg.absorbed_effects import DummyBasis
from linform.linalg.blocks import Block
from linform.linalg.linear_functions import MeanRow
from linform.linalg.null_space import NEGLIGIBLE, NullVectors
from linform.linalg.predictor import Predictor
from linform.linalg.triangular import row_norms

# A mean that leans on a row of leverage 1 owes it more than this share of its variance.
_LEANING_SHARE = 1e-12


@dataclass(frozen=True, eq=False)
class _OwnDummies:
    """Finds the rows whose mean rests on a cluster's own dummy: see `Covariance.cancelled`.

    ``combination`` (features,) is a sum of those dummies. It is zero in a row that has none, and
    ``average`` in one that averages over the clusters, in both cases to within ``rounding``.
    """

    combination: Floats
    average: float
    rounding: float

    def carry(self, block: Block) -> Mask:
        values = block.times(self.combination[: block.n_features])
        return np.asarray(np.minimum(abs(values), abs(values - self.average)) > self.rounding)


@dataclass(frozen=True, eq=False)
class MeanVariance:
    """The variance xᵀVx of the fitted mean, on a predictor's ``blocks``."""

    matrix: Floats | None
    # Kept apart, since the product may overflow where the variance does not.
    unit: float = 1.0
    floor: float = 0.0
    undefined: NullVectors | None = None
    own_dummies: _OwnDummies | None = None

    @classmethod
    def of(cls, estimate: Estimate, covariance: Covariance) -> "Variance":
        least_squares = estimate.least_squares
        if estimate.withheld:
            return cls(None)
        dummies = estimate.design.effects and estimate.design.effects.require_basis()
        basis = estimate.predictor.directions(least_squares)
        if covariance.meat is None:
            return cls(basis @ basis.T, estimate.scale)
        if dummies:
            return AbsorbedMeanVariance.of(estimate, covariance, dummies)
        mean_leverage = max(estimate.rank, 1) / estimate.response.weight
        undefined, own_dummies, floor = None, None, NEGLIGIBLE * mean_leverage**0.5
        if covariance.undefined is not None and len(covariance.undefined):
            undefined = NullVectors.of(basis @ covariance.undefined.T, floor)
        if covariance.cancelled is not None:
            (cancelled,) = covariance.cancelled
            average = MeanRow(least_squares, estimate.response.weight).direction @ cancelled
            own_dummies = _OwnDummies(basis @ cancelled, float(average), floor)
        unit = float(np.abs(covariance.meat).max()) or 1.0
        matrix = basis @ (covariance.meat / unit) @ basis.T
        return cls(matrix, unit, NEGLIGIBLE * mean_leverage, undefined, own_dummies)

    @property
    def has_own_dummies(self) -> bool:
        return self.own_dummies is not None

    def at(self, block: Block) -> Floats:
        if self.matrix is None:
            return np.full(len(block), np.nan)
        variance = block.quadratic(self.matrix)
        if block.absorbed:
            variance += block.absorbed.squares()
        # Two-way clustering can give a variance that is negative by more than rounding.
        variance[variance < -self.floor] = np.nan
        if self.undefined is not None:
            variance[~self.undefined.vanish(block)] = np.nan
        if self.own_dummies is not None:
            variance[self.own_dummies.carry(block)] = np.nan
        return self.unit * np.maximum(variance, 0)


@dataclass(frozen=True, eq=False)
class AbsorbedMeanVariance:
    """`MeanVariance` where a sandwich meets absorbed effects. It takes one more pass.

    ``directions`` (features, p) gives a block's rows of Q, and the ``meat`` is in ``unit``.
    ``cancelled`` is the covariance's, for clusters that have their own dummies before the bar.
    """

    directions: Floats
    basis: DummyBasis
    meat: LevelMeat
    unit: float
    cancelled: Floats | None

    @classmethod
    def of(
        cls, estimate: Estimate, covariance: Covariance, basis: DummyBasis
    ) -> "AbsorbedMeanVariance":
        if estimate.origin is None:
            raise LinformError(
                "With absorbed effects, robust intervals for the mean need the fitted rows, and a "
                "loaded fit has none. Fit the model again, or use predict() for the means alone."
            )
        sandwich = CovarianceChoice.behind(covariance).sandwich
        assert sandwich
        projection, unit = scaled_projection(estimate)
        scored = estimate.on_joint_rows() if estimate.stages else estimate
        meat = sandwich.level_meat(scored, LevelScores(projection, basis))
        directions = estimate.predictor.directions(estimate.least_squares)
        return cls(directions, basis, meat, unit**2, covariance.cancelled)

    @property
    def has_own_dummies(self) -> bool:
        return self.cancelled is not None or any(map(np.any, self.meat.cancelled.values()))

    def at(self, block: Block) -> Floats:
        assert block.absorbed
        return self.along(block.times(self.directions).T, block.absorbed.codes)

    def along(self, rows: Floats, codes: Sequence[Indices]) -> Floats:
        """For these rows of Q (m, p), in these absorbed levels."""
        variance = self.meat.variances(self.basis, rows, codes)
        classical = np.einsum("ij,ij->i", rows, rows) + self.basis.squares(codes)
        unknown = variance < -NEGLIGIBLE * classical
        if alone := self.meat.undefined:
            unknown |= alone.variances(self.basis, rows, codes) > _LEANING_SHARE * classical
        for factor, is_cancelled in self.meat.cancelled.items():
            unknown |= is_cancelled[codes[factor]]
        if self.cancelled is not None:
            unknown |= row_norms(rows @ self.cancelled.T) > NEGLIGIBLE * np.sqrt(classical)
        return np.where(unknown, np.nan, self.unit * np.maximum(variance, 0))


Variance: TypeAlias = MeanVariance | AbsorbedMeanVariance

#: How many standard errors each of a part's intervals reaches, or one number for them all.
CriticalValues: TypeAlias = Callable[[Part], Floats | float]


def critical_values(estimate: Estimate, covariance: Covariance, alpha: float) -> CriticalValues:
    """Under CR2, each row's mean has its own degrees of freedom."""
    common = critical_value(alpha, covariance)
    if covariance.satterthwaite is None or not covariance.use_t:
        return partial(_common_critical_value, common)
    basis = estimate.predictor.directions(estimate.least_squares)
    return partial(_own_critical_values, estimate.predictor, basis, covariance, alpha)


def _common_critical_value(value: Floats | float, part: Part) -> Floats | float:
    return value


def _own_critical_values(
    predictor: Predictor, basis: Floats, covariance: Covariance, alpha: float, part: Part
) -> Floats:
    def of_block(block: Block) -> Floats:
        own = critical_value(alpha, covariance, block.times(basis).T)
        # A mean without error has no degrees of freedom, but a new observation there needs some.
        return np.where(np.isnan(own), critical_value(alpha, covariance), own)

    return part.collect(of_block, predictor.blocks)


@dataclass(frozen=True, eq=False)
class Intervals:
    """Each row's mean, with the standard errors of that and of a new observation.

    Attributes
    ----------
    noise, weights
        A new observation's variance is ``noise`` over its value in the column ``weights``, if any.
    lacking
        Why ``noise`` is NaN, if that is for want of the new rows' weights.
    back
        The way to the response's own units, if results are wanted in those.
    """

    predictor: Predictor
    variance: Variance
    noise: float
    weights: str | None = None
    lacking: str | None = None
    back: Retransformation | None = None

    def noise_in(self, part: Part) -> Floats | float:
        if self.weights is None:
            return self.noise
        # Read apart from the predictors, so that a row with no weight still has its mean.
        weights = ModelFrame(part.table, States({}), (), self.weights).weights
        with np.errstate(all="ignore"):
            noise: Floats = self.noise / part.on_usable(weights)
        return noise

    def moment(self, name: str, part: Part) -> Floats:
        """The mean, its standard error, or that of a new observation."""
        mean, mean_se, obs_se = self._on_model_scale(part)
        if name != "mean":
            self._warn_of_own_dummies(mean, mean_se)
        if back := self.back:
            slope = back.slope(mean)
            mean, mean_se, obs_se = back.mean(mean), slope * mean_se, slope * obs_se
        return {"mean": mean, "mean_se": mean_se, "obs_se": obs_se}[name]

    def columns(self, part: Part, critical_in: CriticalValues) -> dict[str, Floats]:
        (mean, mean_se, obs_se), critical = self._on_model_scale(part), critical_in(part)
        self._warn_of_own_dummies(mean, mean_se)
        mean_ci = mean - critical * mean_se, mean + critical * mean_se
        obs_ci = mean - critical * obs_se, mean + critical * obs_se
        if back := self.back:
            mean, mean_se = back.mean(mean), back.slope(mean) * mean_se
            mean_ci = back.mean(mean_ci[0]), back.mean(mean_ci[1])
            obs_ci = back.quantile(obs_ci[0]), back.quantile(obs_ci[1])
        return {
            "mean": mean,
            "mean_se": mean_se,
            "mean_ci_lower": mean_ci[0],
            "mean_ci_upper": mean_ci[1],
            "obs_ci_lower": obs_ci[0],
            "obs_ci_upper": obs_ci[1],
        }

    def warn_if_lacking(self) -> None:
        if self.lacking:
            warn(LinformWarning(f"obs_ci_lower and obs_ci_upper are NaN. {self.lacking}"))

    def _warn_of_own_dummies(self, mean: Floats, mean_se: Floats) -> None:
        if self.variance.has_own_dummies and (np.isnan(mean_se) & ~np.isnan(mean)).any():
            warn(
                LinformWarning(
                    "Standard errors and intervals are NaN for a row in a level that lies within "
                    "one cluster or period, where the residuals cancel and hide its noise. The "
                    "means hold, and predict() gives them alone. Changes within a level keep "
                    "their intervals: see slopes() and t_test()."
                )
            )

    def _on_model_scale(self, part: Part) -> tuple[Floats, Floats, Floats]:
        with np.errstate(all="ignore"):
            mean, variance = part.collect(self._of_block, self.predictor.blocks)
        if warn_if_undetermined(part, self.predictor, mean):
            variance[np.isnan(mean)] = np.nan
        return mean, np.sqrt(variance), np.sqrt(variance + self.noise_in(part))

    def _of_block(self, block: Block) -> Floats:
        return np.array([self.predictor.mean(block), self.variance.at(block)])


def rows_and_intervals(
    estimate: Estimate, covariance: Covariance, new: Any, weights: Any, unseen: str, scale: str
) -> tuple[Rows, Intervals]:
    """What it takes to give intervals for new rows or, if None, for the fitted ones."""
    variance, back = MeanVariance.of(estimate, covariance), Retransformation.of(estimate, scale)
    intervals = partial(Intervals, estimate.predictor, variance, back=back)
    if new is None:
        if weights is not None:
            raise DataError(
                "weights= belongs to new rows, and the fitted rows keep their own. "
                "To use others, pass the rows too: get_prediction(data, weights=...)."
            )
        return estimate.rows, intervals(estimate.scale, estimate.weights)
    new = open_new_rows(new)
    rows = rows_to_predict(estimate, new, unseen)
    weights, common = weights_of_new_rows(estimate, new, weights)
    if common is None:
        lacking = needs_weights(estimate, "the interval for a new observation")
        return rows, intervals(np.nan, lacking=lacking)
    if weights is not None:
        rows, weights = rows.with_column("weights", weights)
    return rows, intervals(estimate.scale / common, weights)


class Prediction:
    """Predictions with their standard errors and intervals, from ``Fit.get_prediction``.

    Examples
    --------
    >>> fit = lf.ols("price ~ size + bedrooms", houses).fit()
    >>> fit.get_prediction({"size": [1650], "bedrooms": [3]}).predicted_mean.round(2)
    array([293081.46])
    """

    def __init__(
        self,
        estimate: Estimate,
        covariance: Covariance,
        new: Any,
        weights: Any,
        unseen: str,
        scale: str,
    ) -> None:
        self._rows, self._intervals = rows_and_intervals(
            estimate, covariance, new, weights, unseen, scale
        )
        self._critical_values = partial(critical_values, estimate, covariance)
        self._pad = new is not None
        if self._rows.source.in_memory:
            # Refuse bad rows and weights now, at the call that passed them.
            self._rows.reduce(self._intervals.noise_in)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The mean, its standard error and interval, and the interval for a new observation.

        Examples
        --------
        >>> fit = lf.ols("price ~ size", houses).fit()
        >>> list(fit.get_prediction(houses.head()).summary_frame())
        ['mean', 'mean_se', 'mean_ci_lower', 'mean_ci_upper', 'obs_ci_lower', 'obs_ci_upper']
        """
        self._intervals.warn_if_lacking()
        return self._table(alpha)

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Floats:
        """Rows by 2: the interval for the mean or, if ``obs``, for a new observation."""
        if obs:
            self._require_weights()
        kind = "obs" if obs else "mean"
        return np.array(self._table(alpha)[[f"{kind}_ci_lower", f"{kind}_ci_upper"]])

    @property
    def predicted_mean(self) -> Floats:
        """The predictions, as an array."""
        return self._moment("mean")

    @property
    def se_mean(self) -> Floats:
        """The standard error of each prediction, as an array."""
        return self._moment("mean_se")

    @property
    def var_pred_mean(self) -> Floats:
        """The square of ``se_mean``."""
        return np.square(self.se_mean)

    @property
    def se_obs(self) -> Floats:
        """The standard error of a new observation in each row, as an array."""
        self._require_weights()
        return self._moment("obs_se")

    def __repr__(self) -> str:
        return f"<Prediction from {self._rows.design.formula}: see summary_frame()>"

    def _require_weights(self) -> None:
        if self._intervals.lacking:
            raise DataError(self._intervals.lacking)

    def _table(self, alpha: float) -> Any:
        compute = partial(self._intervals.columns, critical_in=self._critical_values(alpha))
        return self._rows.per_row(compute, pad=self._pad)

    def _moment(self, name: str) -> Floats:
        return np.array(self._rows.per_row(partial(self._intervals.moment, name), pad=self._pad))
