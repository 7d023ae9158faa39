"""How ridge or the lasso chose its penalty: the slopes and the held-out error against alpha."""

from typing import Any

import numpy as np

from linform.design.design import Design
from linform.errors import LinformError
from linform.inference.estimate import Estimate
from linform.inference.regression import problem_of
from linform.report.labels import Labeller
from linform.report.plots.axes import (
    DATA,
    GUIDE,
    LEVELS,
    add_legend,
    literal,
    set_title,
    several_axes,
)
from linform.solvers import PenaltyPath

_MOST_NAMED, _MOST_DRAWN = 6, 300


def draw_path(estimate: Estimate, ax: Any) -> Any:
    path, alpha = estimate.solution.penalty_path, estimate.solution.alpha
    search = estimate.solution.penalty_search
    if search is not None:
        path = search.solve(problem_of(estimate.rows, estimate.factored)).penalty_path
    if path is None or alpha is None:
        raise LinformError(
            f"This fit ({estimate.method}) tried no penalties, so it has no path to plot. Fit a "
            'model that has slopes with method="ridge" or "lasso". A saved fit keeps its path only '
            "if it chose alpha itself."
        )
    ax = several_axes(ax, 2, 1, figsize=(7.5, 5.6), sharex=True, height_ratios=(3, 2))
    upper, lower = np.ravel(ax)
    _draw_slopes(upper, path, alpha, estimate.design)
    lower.plot(path.alphas, path.errors, color=DATA)
    best = path.alphas[path.errors.argmin()]
    lower.plot(best, path.errors.min(), "o", color=DATA)
    if 0 < 30 * path.errors.min() < path.errors.max():
        lower.set_yscale("log")
    lower.set(xlabel="alpha", ylabel="Held-out MSE")
    for panel in (upper, lower):
        panel.set_xscale("log")
        panel.axvline(alpha, color=GUIDE, linewidth=0.9, linestyle="--", zorder=1)
    choice = f"alpha = {best:.4g} by {path.criterion}"
    if search is not None:
        choice = f"{path.criterion} would pick {best:.4g}"
    set_title(upper, literal(f"{estimate.method}: {choice}", None))
    return ax


def _draw_slopes(ax: Any, path: PenaltyPath, alpha: float, design: Design) -> None:
    """Those that are largest near the fit's alpha have a colour and a name."""
    sizes = np.abs(path.slopes)
    order = np.lexsort((-sizes.max(axis=0), -sizes[np.abs(path.alphas - alpha).argmin()]))
    named, others = order[:_MOST_NAMED], order[_MOST_NAMED:_MOST_DRAWN]
    ax.plot(path.alphas, path.slopes[:, others], color=GUIDE, linewidth=0.6, alpha=0.4)
    lines = [
        ax.plot(path.alphas, path.slopes[:, column], color=color)[0]
        for column, color in zip(named, LEVELS, strict=False)
    ]
    names = (Labeller().coefficient(design, design.intercept + slope) for slope in named.tolist())
    add_legend(ax, lines, names, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set_ylabel("Standardised slope")
