"""The four panels of R's ``plot(lm)``.

The trend is a local linear regression with tricube weights. Residuals are weighted. Rows of zero
weight are left out, and so are rows of leverage 1, which the last title counts.
"""

from collections.abc import Sequence
from functools import partial
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from linform.arrays import Floats, Indices
from linform.design.part import Part
from linform.errors import LinformError, counted
from linform.inference.diagnostics.influence import RowInfluence
from linform.inference.estimate import Estimate
from linform.inference.sampling import sample_rows
from linform.report.plots.axes import GUIDE, set_title, several_axes
from linform.report.plots.scatter import MOST_DOTS, draw_dots, draw_points, draw_trend, label_worst

_MEASURES = ("fitted", "residual", "standard", "leverage", "cook")
_STANDARD = "Standardised residual"


def draw_diagnostics(estimate: Estimate, ax: Any, labelled: int) -> Any:
    if not isinstance(labelled, Integral) or labelled < 0:
        raise LinformError(f"labelled must be a number of rows, 0 or more, not {labelled!r}.")
    if estimate.withheld:
        raise LinformError(f"The diagnostic plots need a least-squares fit. {estimate.withheld}")
    if not estimate.least_ssr:
        raise LinformError("The fit is exact: every residual is zero, so there is none to plot.")
    measure = partial(_measure, influence=RowInfluence.of(estimate))
    sample = sample_rows(estimate.rows, measure, _MEASURES)
    has_residual = sample.frame["standard"].notna().to_numpy()
    frame, weights = sample.frame[has_residual], sample.stands_for[has_residual]
    fitted, residual, standard, leverage, cook = (frame[name].to_numpy() for name in _MEASURES)
    label = partial(label_worst, labels=frame.index, count=labelled)
    size = np.abs(standard)

    grid = several_axes(ax, 2, 2, figsize=(9, 7))
    first, second, third, fourth = np.ravel(grid)
    kind = "Weighted residual" if estimate.weighted else "Residual"
    _panel(first, fitted, residual, weights, "Residuals vs fitted", "Fitted value", kind)
    first.axhline(0, color=GUIDE, linewidth=0.8, linestyle=":")
    label(first, fitted, residual, np.abs(residual))

    _normal_quantiles(second, standard, weights, frame.index, labelled)

    root = np.sqrt(size)
    _panel(third, fitted, root, weights, "Scale-location", "Fitted value", f"√|{_STANDARD}|")
    third.set_ylim(bottom=0)
    label(third, fitted, root, size)

    title = "Residuals vs leverage"
    if left_out := len(has_residual) - len(frame):
        title += f" (without {counted(left_out, 'row')} of leverage 1)"
    _panel(fourth, leverage, standard, weights, title, "Leverage", _STANDARD, within=[0])
    fourth.axhline(0, color=GUIDE, linewidth=0.8, linestyle=":")
    fourth.set_xlim(0, 1.05 * leverage.max() or 1)
    _cook_contours(fourth, estimate.n_parameters)
    label(fourth, leverage, standard, cook)
    return grid


def _measure(part: Part, influence: RowInfluence) -> dict[str, Floats]:
    values = np.empty((len(_MEASURES), len(part)))
    response = part.response()
    for block in influence.blocks(part):
        found = influence.measure(part, block)
        values[:, block.rows] = (
            response[block.rows] - found.resid,
            block.whiten(found.resid),
            found.standard_resid,
            found.hat_diag,
            found.cooks_d,
        )
    return dict(zip(_MEASURES, values, strict=True))


def _panel(
    ax: Any, x: Floats, y: Floats, weights: Floats, *texts: str, within: Sequence[float] = ()
) -> None:
    """The points with their trend. ``texts`` are the title and the two axes' labels."""
    draw_points(ax, x, y, within)
    draw_trend(ax, x, y, weights, within)
    _name(ax, *texts)


def _name(ax: Any, title: str, x_label: str, y_label: str) -> None:
    set_title(ax, title)
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.locator_params(nbins=6)
    ax.ticklabel_format(scilimits=(-3, 6))


def _normal_quantiles(ax: Any, standard: Floats, weights: Floats, labels: Any, count: int) -> None:
    order = standard.argsort()
    weights = weights[order]
    total = weights.sum()
    # The plotting positions of R's ppoints.
    spare = 0.125 if total <= 10 else 0.0
    shares = (weights.cumsum() - weights / 2 + spare) / (total + 2 * spare)
    shown = np.arange(len(order))
    if len(order) > MOST_DOTS:
        shown = _thinned(shares, max(count, MOST_DOTS // 8))
    x, y = ndtri(shares[shown]), standard[order[shown]]
    draw_dots(ax, x, y)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    quartiles = np.interp([0.25, 0.75], shares[shown], y)
    ax.axline(*zip(ndtri([0.25, 0.75]), quartiles, strict=True), color=GUIDE, linewidth=1, ls="--")
    _name(ax, "Normal Q-Q", "Theoretical quantile", _STANDARD)
    label_worst(ax, x, y, np.abs(y), labels[order[shown]], count)


def _thinned(shares: Floats, tail: int) -> Indices:
    """Positions that are evenly spaced on the normal scale, and the ``tail`` at either end."""
    body = shares[:-1].searchsorted(ndtr(np.linspace(-5, 5, MOST_DOTS // 2)))
    ends = np.arange(min(tail, len(shares)))
    return np.unique(np.concatenate([ends, body, len(shares) - 1 - ends]))


def _cook_contours(ax: Any, rank: float) -> None:
    """Where Cook's distance is 0.5 and 1, if that is within view."""
    bottom, top = ax.get_ylim()
    ax.set_ylim(bottom, top)
    leverage = np.linspace(0, min(ax.get_xlim()[1], 1), 200)[1:]
    for distance, sign in product((0.5, 1.0), (1, -1)):
        contour = sign * np.sqrt(distance * rank * (1 - leverage) / leverage)
        if rank and bottom < contour[-1] < top:
            ax.plot(leverage, contour, "--", color=GUIDE, linewidth=0.9)
            # Near leverage 1 all contours meet, and so would their names.
            named = np.abs(contour) >= min(0.3 * top, -0.3 * bottom)
            place = max(int(named.sum()) - 1, 0)
            ax.annotate(
                f"Cook {distance:g}",
                (leverage[place], contour[place]),
                ha="right",
                va="top" if sign > 0 else "bottom",
                color=GUIDE,
                fontsize="x-small",
            )
