"""The effect of one column through every term that uses it."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linform.data.columns import as_floats
from linform.design.design import Design
from linform.design.part import Part
from linform.errors import LinformError, listing
from linform.expressions.nodes import Column, PythonCall, columns_of
from linform.inference.covariance.covariance import Covariance
from linform.inference.estimate import Estimate
from linform.inference.margins.averages import FeatureSlopes, average
from linform.inference.margins.estimates import Margins, check_size
from linform.inference.margins.means import cells_of, differences, levels_of
from linform.inference.margins.points import (
    check_column,
    column_kind,
    factor_of,
    point_labels,
    points,
)
from linform.linalg.linear_functions import FeatureFunctions
from linform.printing.frame import ResultFrame


def slopes(estimate: Estimate, covariance: Covariance, variable: str, at: Any) -> pd.DataFrame:
    check_column(estimate.design, variable)
    given = points(estimate, at)
    if levels_of(estimate, variable) is not None:
        return ResultFrame.of(_contrasts(estimate, covariance, variable, given))
    check_size(estimate, len(given))
    derivative = _feature_slopes(estimate, variable)
    features = average(estimate, derivative, given)
    # Only its values can show that a caller's function is a staircase.
    if derivative.fitted and not len(given.columns) and not features.any():
        raise _steps_error(estimate.design, variable)
    index = point_labels(given if len(given.columns) else pd.DataFrame({"term": [variable]}))
    functions = FeatureFunctions.of(estimate.design.layout, features)
    found = Margins.of(estimate, covariance, functions, [variable])
    return ResultFrame.of(found.table(covariance, index, f"the effect of {variable}"))


def _feature_slopes(estimate: Estimate, name: str) -> FeatureSlopes:
    design = estimate.design
    users = [v for v in design.variables.values() if name in columns_of(v.node)]
    if any(isinstance(v.node, Column) and v.width > 1 for v in users):
        raise LinformError(f"{name} is a matrix of several columns. Pass them one by one.")
    derivative = FeatureSlopes(design, name)
    if not derivative.grids or column_kind(estimate, name) == "label":
        raise _steps_error(design, name)
    unknown = any(isinstance(node, PythonCall) for node in derivative.nodes)
    if unknown and estimate.origin is not None and column_kind(estimate, name) == "number":
        ends = estimate.rows.reduce(partial(_ends, name=name))
        derivative.fitted = np.nanmin(ends), np.nanmax(ends)
    return derivative


def _steps_error(design: Design, name: str) -> LinformError:
    users = listing(code for code, v in design.variables.items() if name in columns_of(v.node))
    return LinformError(
        f"{name} enters the model only in steps, through {users}, so it has no slope. Compare "
        f"predict() at two values of {name}, or add the stepped value to the data as a column, "
        "fit on that, and ask for its effect."
    )


def _ends(part: Part, name: str) -> list[float]:
    values = as_floats(part.column(name))
    return [np.fmin.reduce(values), np.fmax.reduce(values)] if len(values) else []


def _contrasts(
    estimate: Estimate, covariance: Covariance, name: str, given: pd.DataFrame
) -> pd.DataFrame:
    """At each point, the change from the reference to each other level."""
    cells, factor = cells_of(estimate, [name], given), factor_of(estimate.design, name)
    reference = factor.reference if factor else 0
    others = np.delete(np.arange(len(cells)), reference)
    earlier = np.full(len(others), reference)
    return differences(estimate, covariance, cells, given, earlier, others)[1]
