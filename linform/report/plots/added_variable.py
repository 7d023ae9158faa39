"""The added-variable plot: the response against one column, both net of all other columns."""

from functools import partial
from typing import Any

import numpy as np

from linform.arrays import Floats
from linform.design.labels import variable_label
from linform.design.part import Part
from linform.errors import LinformError
from linform.inference.covariance.covariance import Covariance, standard_errors
from linform.inference.estimate import Estimate
from linform.inference.sampling import sample_rows
from linform.linalg.projection import Projection
from linform.printing.numbers import digits_to_resolve, significant
from linform.report.labels import Labeller
from linform.report.plots.axes import MEAN_STYLE, MODEL, axes, literal, set_title
from linform.report.plots.scatter import bin_means, draw_points
from linform.report.selection import one_column

# With more rows than this, the eye no longer finds the mean in the cloud.
_MANY_ROWS = 1000
_BINS = 20


def draw_partial(estimate: Estimate, covariance: Covariance, name: Any, ax: Any) -> Any:
    """By Frisch, Waugh and Lovell, the line through the origin has the column's coefficient as its
    slope, and the fit's residuals as its own."""
    if estimate.withheld:
        raise LinformError(f"The partial plot needs a least-squares fit. {estimate.withheld}")
    design, least_squares = estimate.design, estimate.least_squares
    column = one_column(design, name)
    label = Labeller().coefficient(design, column)
    if not estimate.identified[column]:
        raise LinformError(
            f"The other columns determine {label}, so nothing of it is left to draw. Remove the "
            "terms in fit.aliased."
        )
    # The coefficient is direction @ Qᵀy, and also x̃ᵀy / x̃ᵀx̃ for the column's residual x̃.
    direction, size = least_squares.root[column], least_squares.unit_errors[column]
    projection = least_squares.projection()
    measure = partial(_measure, projection=projection, direction=direction / size / size)
    sample = sample_rows(estimate.rows, measure, ["x", "residual"])
    x, residual, weights = (sample.frame[key].to_numpy() for key in ("x", "residual", "weight"))
    slope, error = least_squares.coef[column, 0], standard_errors(estimate, covariance)[column]
    y = slope * x + residual

    ax = axes(ax)
    draw_points(ax, x, y)
    ends = np.array([x.min(), x.max()])
    ax.plot(ends, slope * ends, color=MODEL, linewidth=2)
    if len(x) > _MANY_ROWS:
        bins = np.quantile(x, np.arange(1, _BINS) / _BINS).searchsorted(x)
        *means, _ = bin_means(bins, x, y, weights * sample.stands_for)
        ax.plot(*means, linestyle="", color=MODEL, label="Binned means", **MEAN_STYLE)
        ax.legend(loc="upper left" if slope > 0 else "upper right", fontsize="small", frameon=False)
    response = literal(variable_label(design.response))
    ax.set_xlabel(f"{literal(label)}, net of the other terms")
    ax.set_ylabel(f"{response}, net of the other terms")
    shown = significant(slope, digits_to_resolve(slope, error))
    set_title(ax, f"Slope {shown} (standard error {significant(error, 3)})")
    return ax


def _measure(part: Part, projection: Projection, direction: Floats) -> dict[str, Floats]:
    x, residual = np.empty((2, len(part)))
    for block in projection.blocks(part):
        x[block.rows] = block.times(projection.basis @ direction)
        residual[block.rows] = projection.residuals(block)
    weights = part.weights_or_ones()
    return {"x": x, "residual": residual, "weight": weights}
