"""The data, with what a fit says of each row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from linform.arrays import Floats, Mask
from linform.data.changes import compared_once
from linform.data.columns import Values, as_floats, kind_of
from linform.design.part import Part
from linform.errors import LinformWarning, warn
from linform.inference.covariance.covariance import Covariance
from linform.inference.diagnostics.influence import RowInfluence
from linform.inference.estimate import Estimate
from linform.inference.intervals import (
    CriticalValues,
    Intervals,
    critical_values,
    rows_and_intervals,
)
from linform.inference.prediction import fitted_means, residuals_of
from linform.inference.retransformation import Retransformation
from linform.linalg.null_space import NEGLIGIBLE
from linform.linalg.predictor import Predictor
from linform.linalg.projection import Residuals

_ALPHA = 0.05
_PerRow = Callable[[Part], Floats]


@dataclass(frozen=True, eq=False)
class _Region:
    """Where some rows lie: the range of each ordered column, and the largest leverage."""

    ranges: dict[str, tuple[float, float]]
    leverage: float

    def __add__(self, other: "_Region") -> "_Region":
        ranges = self.ranges | other.ranges
        for name in self.ranges.keys() & other.ranges.keys():
            ends = (*self.ranges[name], *other.ranges[name])
            ranges[name] = min(ends), max(ends)
        return _Region(ranges, max(self.leverage, other.leverage))

    def excludes(self, part: Part, is_far: Mask) -> Mask:
        """For every row of the table, with a prediction or not. ``is_far`` is for the usable."""
        outside = np.zeros(len(part.table), bool)
        outside[part.in_table(slice(None))] = is_far
        for name, (low, high) in self.ranges.items():
            if (values := _ordered(part.table.values(name))) is not None:
                outside |= (values < low) | (values > high)
        return outside


@compared_once()
def augment(
    estimate: Estimate,
    covariance: Covariance,
    new: Any,
    weights: Any,
    unseen: str,
    scale: str,
) -> Any:
    if new is None and weights is None:
        return _with_fitted_columns(estimate, scale)
    rows, intervals = rows_and_intervals(estimate, covariance, new, weights, unseen, scale)
    intervals.warn_if_lacking()
    predicted = partial(
        _predicted, intervals=intervals, critical=critical_values(estimate, covariance, _ALPHA)
    )
    if estimate.origin is None:
        warn(
            LinformWarning(
                "A loaded fit does not know where its rows lay, so there is no extrapolation "
                "column. get_prediction(new).summary_frame() gives the rest without this warning."
            )
        )
        return rows.augmented(predicted)
    leverages, region = _leverages_under(estimate), estimate.once(_fitted_region)
    return rows.augmented(
        partial(_flagged, predicted=predicted, leverages=leverages, region=region)
    )


def _with_fitted_columns(estimate: Estimate, scale: str) -> Any:
    """There are no leverages after two stages, or with too many absorbed levels."""
    rows, effects = estimate.rows, estimate.design.effects
    lacks_leverages = estimate.design.instruments or (effects and effects.space.basis is None)
    influence = None if lacks_leverages else RowInfluence.of(estimate)
    fitted_columns = partial(
        _fitted_columns,
        predictor=estimate.predictor,
        residuals=estimate.residuals,
        influence=influence,
        back=Retransformation.of(estimate, scale),
    )
    return rows.augmented(fitted_columns, placed=bool(influence and influence.extreme is not None))


def _fitted_columns(
    part: Part,
    predictor: Predictor,
    residuals: Residuals,
    influence: RowInfluence | None,
    back: Retransformation | None,
) -> dict[str, Floats]:
    fitted = fitted_means(part, predictor)
    if back is None:
        resid = residuals_of(part, residuals, predictor)
    else:
        fitted = back.mean(fitted)
        resid = back.observed(part) - fitted
    if influence is None:
        return {"fitted": fitted, "resid": resid}
    leverage, cooks_d = influence.collect(part, ["hat_diag", "cooks_d"])
    return {"fitted": fitted, "resid": resid, "leverage": leverage, "cooks_d": cooks_d}


def _predicted(part: Part, intervals: Intervals, critical: CriticalValues) -> dict[str, Floats]:
    columns = intervals.columns(part, critical)
    return {"fitted": columns.pop("mean"), **columns}


def _flagged(
    part: Part,
    predicted: Callable[[Part], dict[str, Floats]],
    leverages: _PerRow,
    region: _Region,
) -> dict[str, Any]:
    columns = predicted(part)
    is_far = (leverages(part) > region.leverage * (1 + NEGLIGIBLE)) | np.isnan(columns["fitted"])
    return {**columns, "extrapolation": region.excludes(part, is_far)}


def _fitted_region(estimate: Estimate) -> _Region:
    leverages = _leverages_under(estimate)
    return estimate.rows.reduce(
        partial(_region, leverages=leverages, names=estimate.design.columns)
    )


def _region(part: Part, leverages: _PerRow, names: list[str]) -> _Region:
    counts = slice(None) if part.weights is None else part.weights > 0
    ranges = {}
    for name in names:
        if (values := _ordered(part.column(name))) is not None:
            present = values[counts][~np.isnan(values[counts])]
            if len(present):
                ranges[name] = float(present.min()), float(present.max())
    return _Region(ranges, float(leverages(part)[counts].max(initial=0)))


def _ordered(values: Values) -> Floats | None:
    """A column's values, if it has an order and one value to a row."""
    return as_floats(values) if kind_of(values) != "label" and values.ndim == 1 else None


def _leverages_under(estimate: Estimate) -> _PerRow:
    predictor = estimate.predictor
    basis = predictor.directions(estimate.least_squares)
    return partial(_leverages, predictor=predictor, hat=basis @ basis.T)


def _leverages(part: Part, predictor: Predictor, hat: Floats) -> Floats:
    """As at a weight of 1, so that they measure only where a row lies."""
    return part.collect(lambda block: block.quadratic(hat), predictor.blocks)
