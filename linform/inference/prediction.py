"""Residuals and predictions, on the rows' own index."""

from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from linform.arrays import Floats
from linform.data.source import Source
from linform.design.learning import new_rows
from linform.design.part import Part
from linform.design.rows import Rows
from linform.design.unseen import LevelWeights, Unseen
from linform.errors import (
    DataError,
    RankDeficiencyWarning,
    check_choice,
    counted,
    listing,
    warn,
)
from linform.inference.estimate import Estimate
from linform.inference.retransformation import Retransformation
from linform.linalg.predictor import Predictor
from linform.linalg.projection import Residuals
from linform.linalg.response import column_sums


def resid(estimate: Estimate) -> Any:
    predictor = estimate.predictor if estimate.weighted else None
    compute = partial(residuals_of, residuals=estimate.residuals, predictor=predictor)
    return estimate.rows.per_row(compute)


def fittedvalues(estimate: Estimate) -> Any:
    return estimate.rows.per_row(partial(fitted_means, predictor=estimate.predictor))


def predict(estimate: Estimate, new: Any, unseen: str, scale: str) -> Any:
    """For new rows or, if None, for the fitted ones."""
    back = Retransformation.of(estimate, scale)
    if new is None and back is None:
        return estimate.once(fittedvalues).copy()
    rows = estimate.rows if new is None else rows_to_predict(estimate, new, unseen)
    compute = partial(_predictions, predictor=estimate.predictor, back=back)
    return rows.per_row(compute, pad=new is not None)


def rows_to_predict(estimate: Estimate, new: Any, unseen: str, **options: Any) -> Rows:
    """`new_rows`, under the caller's rule for a level that the fit has not seen."""
    check_choice("unseen", unseen, ("raise", "nan", "mean"))
    rule: Unseen = estimate.once(level_weights) if unseen == "mean" else unseen
    return new_rows(estimate.design, new, unseen=rule, **options)


def level_weights(estimate: Estimate) -> LevelWeights:
    """The fitted rows' weight in each level, as far as this fit can tell."""
    design = estimate.design
    if estimate.origin is not None and design.feature_map.cells:
        return estimate.rows.reduce(Part.level_weights)
    if estimate.saved_level_weights is not None:
        return estimate.saved_level_weights
    if estimate.is_wide or design.absorbed or not design.feature_map.cells:
        return LevelWeights({})
    sums, total = column_sums(estimate.least_squares), estimate.response.weight
    return LevelWeights.from_column_sums(design.terms, design.variables, sums, total)


def fitted_means(part: Part, predictor: Predictor) -> Floats:
    with np.errstate(all="ignore"):
        return part.collect(predictor.mean, predictor.mean_blocks)


def residuals_of(part: Part, residuals: Residuals, predictor: Predictor | None) -> Floats:
    values = part.collect(residuals.residuals, residuals.blocks)
    # Only a row of zero weight can lie where the fit determines nothing.
    if part.weights is not None and predictor is not None and predictor.may_be_undetermined:
        values[np.isnan(fitted_means(part, predictor))] = np.nan
    return values


def weights_of_new_rows(estimate: Estimate, new: Source, weights: Any) -> tuple[Any, float | None]:
    """Each row's weight, if any, and a weight common to all: None if the fit's are lacking."""
    if isinstance(weights, Real):
        return None, _common_weight(weights)
    if weights is not None or estimate.weights is None:
        return weights, 1.0
    return (estimate.weights, 1.0) if estimate.weights in new.columns else (None, None)


def needs_weights(estimate: Estimate, purpose: str) -> str:
    name = estimate.weight_column
    column = "" if name is None else f"add the column {name!r} or "
    return (
        f"The fit is weighted, so {purpose} needs the new rows' weights: {column}pass "
        "weights= (a column name, a Series, an array, or one number for all rows)."
    )


def undetermined_note(count: int, labels: Any, outcome: str) -> RankDeficiencyWarning:
    return RankDeficiencyWarning(
        f"The fit cannot determine the mean of {counted(count, 'row')} (index {listing(labels)}), "
        f"so {outcome}. A dependency among the fitted columns does not hold there, as in a "
        "combination of levels that the data lacked, or absorbed levels that no chain of rows "
        "connects. See fit.aliased, and simplify the model or add such rows to the data."
    )


def _predictions(part: Part, predictor: Predictor, back: Retransformation | None) -> Floats:
    mean = fitted_means(part, predictor)
    warn_if_undetermined(part, predictor, mean)
    return mean if back is None else back.mean(mean)


def warn_if_undetermined(part: Part, predictor: Predictor, mean: Floats) -> bool:
    if not predictor.may_be_undetermined or not np.isnan(mean).any():
        return False
    labels = part.index[np.isnan(mean)]
    warn(undetermined_note(len(labels), labels, "the prediction is NaN"))
    return True


def _common_weight(weight: Real) -> float:
    if not 0 < float(weight) < np.inf:
        raise DataError(f"One weight for all rows must be positive and finite, not {weight!r}.")
    return float(weight)
