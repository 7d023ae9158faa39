"""The error of a fit on rows that it has not seen."""

from dataclasses import dataclass
from functools import partial
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Floats
from linform.design.learning import open_new_rows
from linform.design.model_frame import ROWS_LISTED
from linform.design.part import Part
from linform.errors import DataError, warn
from linform.inference.estimate import Estimate
from linform.inference.prediction import (
    fitted_means,
    needs_weights,
    rows_to_predict,
    undetermined_note,
    weights_of_new_rows,
)
from linform.inference.retransformation import Retransformation
from linform.linalg.moments import Moments
from linform.linalg.predictor import Predictor


@dataclass(frozen=True)
class UndeterminedRows:
    """Rows whose mean the fitted rows do not determine: their count, and the first few labels."""

    count: int = 0
    labels: tuple[Any, ...] = ()

    def __add__(self, other: "UndeterminedRows") -> "UndeterminedRows":
        labels = (self.labels + other.labels)[:ROWS_LISTED]
        return UndeterminedRows(self.count + other.count, labels)


@dataclass(frozen=True)
class _ErrorSums:
    """Weighted sums over some rows. ``misclassified`` is NaN unless the response is 0 or 1."""

    response: Moments
    squared: float
    absolute: float
    misclassified: float
    nobs: int
    undetermined: UndeterminedRows

    def __add__(self, other: "_ErrorSums") -> "_ErrorSums":
        return _ErrorSums(
            self.response + other.response,
            self.squared + other.squared,
            self.absolute + other.absolute,
            self.misclassified + other.misclassified,
            self.nobs + other.nobs,
            self.undetermined + other.undetermined,
        )


def score(estimate: Estimate, new: Any, weights: Any, unseen: str, scale: str) -> pd.Series:
    new, back = open_new_rows(new), Retransformation.of(estimate, scale)
    weights, common = weights_of_new_rows(estimate, new, weights)
    if common is None:
        raise DataError(needs_weights(estimate, "its score"))
    rows = rows_to_predict(estimate, new, unseen, response=True, weights=weights)
    with np.errstate(over="ignore"):
        sums = rows.reduce(partial(_error_sums, predictor=estimate.predictor, back=back))
    if sums.undetermined.count:
        outcome = "the score goes by the other rows"
        warn(undetermined_note(sums.undetermined.count, sums.undetermined.labels, outcome))
    if not sums.nobs:
        raise DataError(
            "No row can be scored: each lacks a value, has zero weight, or lies where the fit "
            "determines nothing. Pass rows that hold the response and every predictor."
        )
    weight = sums.response.weight
    tss = sums.response.centered if estimate.has_constant else sums.response.uncentered
    scores = {
        "e_out": sums.squared / weight,
        "rmse": (sums.squared / weight) ** 0.5,
        "mae": sums.absolute / weight,
        "rsquared": 1 - sums.squared / tss if tss else nan,
        "nobs": sums.nobs,
    }
    if not np.isnan(sums.misclassified):
        scores["binary_error"] = sums.misclassified / weight
    return pd.Series(scores, dtype=np.float64)


def _error_sums(part: Part, predictor: Predictor, back: Retransformation | None) -> _ErrorSums:
    if back is None:
        response = part.response()
        errors = part.collect(predictor.error, predictor.mean_blocks)
    else:
        response = back.observed(part)
        errors = response - back.mean(fitted_means(part, predictor))
    weights = part.weights
    undetermined = np.isnan(errors)
    labels: tuple[Any, ...] = ()
    if undetermined.any():
        labels = tuple(part.index[undetermined][:ROWS_LISTED])
        weights = np.where(undetermined, 0.0, 1.0 if weights is None else weights)
        errors[undetermined] = 0
    misclassified = nan
    if ((response == 0) | (response == 1)).all():
        predicted = fitted_means(part, predictor) if back is None else response - errors
        misclassified = _total((predicted >= 0.5) != response, weights)
    return _ErrorSums(
        response=Moments.of(response, weights),
        squared=_total(np.square(errors), weights),
        absolute=_total(np.abs(errors), weights),
        misclassified=misclassified,
        nobs=len(errors) if weights is None else int(np.count_nonzero(weights)),
        undetermined=UndeterminedRows(int(np.count_nonzero(undetermined)), labels),
    )


def _total(values: Floats, weights: Floats | None) -> float:
    return float(values.sum() if weights is None else values @ weights)
