"""Scatter plots of any size: dots, a density where they crowd, a trend line and row labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from linform.arrays import Floats, Indices
from linform.report.plots.axes import DATA, MODEL, literal, matplotlib, span, value_label

MOST_DOTS = 4_000

_CELLS = (130, 90)
# A cell with no more rows than this shows them as dots.
_SPARSE = 2
_TREND_BINS = 200


def draw_points(ax: Any, x: Floats, y: Floats, within: Sequence[float] = ()) -> None:
    """No row is hidden: lone rows stay dots, and only crowds are drawn as shades.

    The cells also cover the x values ``within``, so that they are not too narrow to see there.
    """
    if len(x) <= MOST_DOTS:
        draw_dots(ax, x, y)
        return
    (column, x_edges), (row, y_edges) = _binned(x, _CELLS[0], within), _binned(y, _CELLS[1])
    cells = row * _CELLS[0] + column
    counts = np.bincount(cells, minlength=_CELLS[0] * _CELLS[1])
    colors = matplotlib("colors")
    shades = colors.LinearSegmentedColormap.from_list("rows", ["#a9cbe8", DATA, "#14365c"])
    density = np.ma.masked_less_equal(counts.reshape(_CELLS[::-1]), _SPARSE)
    scale = colors.LogNorm(_SPARSE + 1, max(counts.max(), 10 * _SPARSE))
    mesh = ax.pcolormesh(x_edges, y_edges, density, cmap=shades, norm=scale, rasterized=True)
    mesh.sticky_edges.x.clear()
    mesh.sticky_edges.y.clear()
    lone = (counts <= _SPARSE)[cells]
    ax.scatter(x[lone], y[lone], s=7, color=DATA, alpha=0.7, linewidths=0, rasterized=True)


def draw_dots(ax: Any, *coordinates: Floats, color: str = DATA, total: int | None = None) -> None:
    """The more dots the axes get in ``total``, the smaller and fainter each is."""
    total = max(total or len(coordinates[0]), 1)
    size, alpha = np.clip(220 / total**0.5, 7, 24), np.clip(12 / total**0.5, 0.5, 0.8)
    ax.scatter(*coordinates, s=size, color=color, alpha=alpha, linewidths=0)


def some_rows(y: Floats, most: int = MOST_DOTS) -> Indices:
    """The positions of a random few rows, with the lowest and the highest."""
    if len(y) <= most:
        return np.arange(len(y))
    drawn = np.random.default_rng(0).choice(len(y), most, replace=False)
    return np.union1d(drawn, [y.argmin(), y.argmax()])


def draw_trend(
    ax: Any, x: Floats, y: Floats, weights: Floats, within: Sequence[float] = ()
) -> None:
    """Local linear regression with tricube weights, on the means of narrow bins."""
    if len(x) < 8:
        return
    x, y, mass = bin_means(_binned(x, _TREND_BINS, within)[0], x, y, weights)
    if len(x) > 2:
        # R's span of two thirds suits a few dozen rows. More rows can show finer detail.
        y = local_linear(x, y, mass, share=float(np.clip(1.7 * mass.sum() ** -0.2, 0.1, 2 / 3)))
    ax.plot(x, y, color=MODEL, linewidth=1.6)


def bin_means(bins: Indices, x: Floats, y: Floats, weights: Floats) -> tuple[Floats, ...]:
    """For each bin that has any weight: the weighted means of x and y, and that weight."""
    mass, x_sums, y_sums = (np.bincount(bins, each) for each in (weights, weights * x, weights * y))
    filled = mass > 0
    return x_sums[filled] / mass[filled], y_sums[filled] / mass[filled], mass[filled]


def local_linear(x: Floats, y: Floats, mass: Floats, share: float) -> Floats:
    """At each x, the line through the nearest points that hold this share of the mass."""
    offsets = (x - x[:, None]) / (x[-1] - x[0])
    distances = np.abs(offsets)
    order = distances.argsort(axis=1)
    needed = (mass[order].cumsum(axis=1) < share * mass.sum()).sum(axis=1)
    radius = np.sort(distances, axis=1)[np.arange(len(x)), np.maximum(needed, 1)]
    kernel = mass * np.clip(1 - (distances / radius[:, None]) ** 3, 0, None) ** 3
    kernel /= kernel.sum(axis=1, keepdims=True)
    centre = (kernel * offsets).sum(axis=1)
    offsets -= centre[:, None]
    slopes = (kernel * offsets) @ y / ((kernel * offsets**2).sum(axis=1) + 1e-12)
    smooth: Floats = kernel @ y - slopes * centre
    return smooth


def label_worst(ax: Any, x: Floats, y: Floats, severity: Floats, labels: Any, count: int) -> None:
    """Name the worst rows by their index labels, each on the side that has room."""
    count = min(count, len(x))
    if not count:
        return
    worst = np.argpartition(-severity, count - 1)[:count]
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    taken: list[tuple[float, float]] = []
    for row in worst[np.argsort(-y[worst])]:
        across, up = (x[row] - left) / (right - left), (y[row] - bottom) / (top - bottom)
        height, direction = up, -1 if up > 0.3 else 1
        while any(abs(across - a) < 0.2 and abs(height - h) < 0.049 for a, h in taken):
            height += 0.025 * direction
        taken.append((across, height))
        side = -1 if across > 0.6 else 1
        parts = labels[row] if isinstance(labels[row], tuple) else [labels[row]]
        ax.annotate(
            literal(", ".join(map(value_label, parts)), 24),
            (x[row], y[row]),
            xytext=(across + side * (0.015 if height == up else 0.05), height),
            textcoords="axes fraction",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize="small",
            arrowprops=None if height == up else {"arrowstyle": "-", "lw": 0.5, "color": "gray"},
        )


def _binned(values: Floats, count: int, within: Sequence[float] = ()) -> tuple[Indices, Floats]:
    low, high = span(np.array([values.min(), values.max(), *within]))
    bins = ((values - low) * (count / (high - low))).astype(np.intp)
    return np.minimum(bins, count - 1, out=bins), np.linspace(low, high, count + 1)
