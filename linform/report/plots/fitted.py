"""The data with the fitted curve and its band, or with the fitted surface.

Medians and most common levels come from at most 100,000 rows. The vertical axis is the response as
the formula has it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linform.arrays import Floats, Indices
from linform.data.columns import as_floats, kind_of
from linform.design.labels import variable_label
from linform.errors import LinformError, check_choice
from linform.expressions.nodes import columns_of
from linform.inference.covariance.covariance import Covariance, check_alpha, critical_value
from linform.inference.estimate import Estimate
from linform.inference.margins.curves import Curves
from linform.inference.margins.points import check_column
from linform.report.plots.axes import (
    LEVELS,
    MEAN_STYLE,
    MODEL,
    add_legend,
    axes,
    literal,
    matplotlib,
    set_title,
    show_dates,
    value_label,
)
from linform.report.plots.descent import at_steps
from linform.report.plots.scatter import MOST_DOTS, draw_dots, draw_points, some_rows

_CURVE_STEPS, _SURFACE_STEPS = 200, 40
_MOST_LEVELS = 60
_MOST_HELD = 6


def draw_fit(
    estimate: Estimate,
    covariance: Covariance,
    x: Any,
    y: Any,
    at: Any,
    alpha: float,
    ax: Any,
    steps: Any,
    interval: str,
) -> Any:
    check_alpha(alpha)
    check_choice("interval", interval, ["confidence", "prediction"])
    design = estimate.design
    named = [name for name in (x, y) if name is not None]
    # With no column named, the check only refuses a formula that has none.
    for name in named or [next(iter(design.columns), None)]:
        check_column(design, name)
    if len(set(named)) < len(named):
        raise LinformError(f"Name two different columns, not {x!r} twice.")
    curves = Curves.of(estimate, covariance)
    regressors = columns_of(*(variable.node for variable in design.variables.values()))
    # Continuous columns come first.
    varied = sorted(
        named or regressors or design.columns, key=lambda name: _levels(curves, name) is not None
    )
    varied = varied[: len(named) or 1]
    plot = _FitPlot(curves, varied, curves.held(varied, at), alpha, interval)
    if steps is not None:
        if len(varied) == 2 or _levels(curves, varied[0]) is not None:
            raise LinformError("steps draws curves along one continuous column. Name one as x.")
        return plot.by_step(ax, varied[0], at_steps(estimate, steps))
    if len(varied) == 2 and _levels(curves, varied[1]) is None:
        return plot.surface(ax, *varied)
    return plot.along(ax, *varied)


def _levels(curves: Curves, name: str) -> list[Any] | None:
    """None for a continuous column. A 0/1 dummy is not one: nothing lies between its values."""
    column = curves.data[name]
    if (levels := curves.levels(name)) is not None or kind_of(column) != "number":
        return levels
    is_dummy = (column.min(), column.max()) == (0, 1) and column.dropna().isin([0, 1]).all()
    return [0, 1] if is_dummy else None


def _setting(name: str, value: object) -> str:
    """``name = value``, with no-break spaces that keep it on one line."""
    if isinstance(value, float | np.floating) and not float(value).is_integer():
        value = f"{value:.6g}"
    return f"{literal(name, 24)} = {literal(value_label(value), 24)}".replace(" ", "\xa0")


class _Line(NamedTuple):
    """One group's fitted mean and its margin of error, at each step or level."""

    mean: Floats
    margin: Floats
    color: str


@dataclass(frozen=True, eq=False)
class _FitPlot:
    """The fit with some columns held fixed."""

    curves: Curves
    varied: list[str]
    held: dict[str, Any]
    alpha: float
    interval: str

    def along(self, ax: Any, x: str, by: str | None = None) -> Any:
        """A curve, or a mean per level of a factor. With ``by``, one for each of its levels."""
        curves, levels = self.curves, self._few_levels(x, _MOST_LEVELS)
        groups = {} if by is None else {by: self._few_levels(by, len(LEVELS))}
        group = np.zeros(len(curves.data), int) if by is None else self._codes(by, groups[by])
        steps = self._steps(x, group) if levels is None else levels
        grid = curves.on_grid(groups | {x: steps}, self.held, self.alpha)
        means, margins = grid.reshape(2, -1, len(steps))
        if self.interval == "prediction":
            margins = np.hypot(margins, self._noise_margin())
            if np.isnan(margins).all():
                reason = curves.estimate.withheld or "get_prediction says why."
                raise LinformError(
                    f"This fit has no prediction intervals. {reason} Leave out interval= for the "
                    "curve alone."
                )

        ax = axes(ax)
        fitted = list(map(_Line, means, margins, LEVELS if by else [MODEL]))
        if levels is None:
            marks = self._draw_curves(
                ax, as_floats(curves.data[x]), as_floats(steps), group, fitted
            )
        else:
            marks = self._draw_means(ax, self._codes(x, levels), group, fitted)
        if by is not None:
            add_legend(ax, marks, map(value_label, groups[by] or ()), title=literal(by))
        if levels is not None:
            names = [literal(value_label(level), 24) for level in levels]
            ax.set_xticks(
                range(len(levels)), names, rotation=90 if sum(map(len, names)) > 50 else 0
            )
        ax.set_xlabel(self._axis_name(ax.xaxis, x))
        ax.set_ylabel(self._response)
        title = "Fitted mean"
        if np.isfinite(margins).any():
            title += f" with its {100 * (1 - self.alpha):g}% {self.interval} interval"
            if self.interval == "prediction" and curves.estimate.weighted:
                title += " (at the average weight)"
        set_title(ax, title, self._caption)
        return ax

    def by_step(self, ax: Any, x: str, estimates: dict[float, Estimate]) -> Any:
        """A curve for each of some steps of a descent. Later ones are darker."""
        curves, ax = self.curves, axes(ax)
        places, grid = as_floats(curves.data[x]), curves.steps(x, _CURVE_STEPS, follow_data=True)
        draw_points(ax, places[np.isfinite(places)], curves.response[np.isfinite(places)])
        shades = matplotlib("pyplot").colormaps["Oranges"](np.linspace(1, 0.35, len(estimates)))
        lines = []
        for (step, estimate), shade in zip(estimates.items(), shades[::-1], strict=True):
            mean = replace(curves, estimate=estimate).on_grid({x: grid}, self.held, self.alpha)[0]
            lines += ax.plot(as_floats(grid), mean, color=shade, lw=2, label=f"Step {step:,.6g}")
        ax.legend(handles=lines, fontsize="small", frameon=False)
        ax.set(xlabel=self._axis_name(ax.xaxis, x), ylabel=self._response)
        set_title(ax, "Fitted mean, step by step", self._caption)
        return ax

    def surface(self, ax: Any, x: str, y: str) -> Any:
        """In three dimensions, or as a map if the caller's axes are flat."""
        curves = self.curves
        steps = {name: curves.steps(name, _SURFACE_STEPS) for name in (x, y)}
        mean = curves.on_grid(steps, self.held, self.alpha)[0]
        mesh = np.meshgrid(*map(as_floats, steps.values()), indexing="ij")
        rows = some_rows(curves.response, MOST_DOTS // 2)
        places = [as_floats(curves.data[name].iloc[rows]) for name in steps]
        response = curves.response[rows]
        ax = axes(ax, (7, 5.6), projection="3d", computed_zorder=False)
        if ax.name == "3d":
            ax.plot_surface(*mesh, mean, cmap="Oranges", alpha=0.6, linewidth=0)
            draw_dots(ax, *places, response)
            ax.set_zlabel(self._response, labelpad=22)
            ax.tick_params(axis="z", pad=9)
            ax.xaxis.labelpad = ax.yaxis.labelpad = 10
            ax.set_box_aspect(None, zoom=0.88)
            ax.locator_params(nbins=5)
        else:
            filled = ax.contourf(*mesh, mean, 14, cmap="viridis")
            style = {"edgecolors": "white", "linewidths": 0.5, "clip_on": False}
            ax.scatter(*places, 20, response, cmap=filled.cmap, norm=filled.norm, **style)
            ax.figure.colorbar(filled, ax=ax, label=self._response)
        ax.set(xlabel=self._axis_name(ax.xaxis, x), ylabel=self._axis_name(ax.yaxis, y))
        set_title(ax, "Fitted mean", self._caption)
        return ax

    @property
    def _response(self) -> str:
        return literal(variable_label(self.curves.estimate.design.response))

    @property
    def _caption(self) -> str:
        settings = [_setting(*pair) for pair in islice(self.held.items(), _MOST_HELD)]
        if len(self.held) > _MOST_HELD:
            settings.append("…")
        if len(self.held) + len(self.varied) < self.curves.data.shape[1]:
            settings.append("the average absorbed effect")
        return f"at {', '.join(settings)}" if settings else ""

    def _steps(self, name: str, group: Indices) -> pd.Series:
        """With each group's first and last value, where its curve ends."""
        steps = self.curves.steps(name, _CURVE_STEPS, follow_data=True)
        if not group.any():
            return steps
        by_group = self.curves.data[name].groupby(group)
        ends = pd.concat([by_group.min(), by_group.max()]).dropna()
        return pd.concat([steps, ends]).drop_duplicates().sort_values(ignore_index=True)

    def _noise_margin(self) -> float:
        """The margin of error that a new row's own noise would need."""
        estimate = self.curves.estimate
        if estimate.withheld:
            return np.nan
        noise = estimate.scale * estimate.nobs / estimate.response.weight
        return float(critical_value(self.alpha, self.curves.covariance) * noise**0.5)

    def _draw_curves(
        self, ax: Any, x: Floats, steps: Floats, group: Indices, lines: Sequence[_Line]
    ) -> list[Any]:
        """Of several groups, each is drawn only over the range of its own rows."""
        self._draw_rows(ax, x, group, lines)
        marks = []
        for number, (mean, margin, color) in enumerate(lines):
            own = x[(group == number) & np.isfinite(x)] if len(lines) > 1 else steps
            seen = (own.min(initial=np.inf) <= steps) & (steps <= own.max(initial=-np.inf))
            across, mean, margin = steps[seen], mean[seen], margin[seen]
            ax.fill_between(across, mean - margin, mean + margin, color=color, alpha=0.2, lw=0)
            style = MEAN_STYLE if len(across) == 1 else {}
            marks += ax.plot(across, mean, color=color, linewidth=2, **style)
        return marks

    def _draw_means(
        self, ax: Any, level: Indices, group: Indices, lines: Sequence[_Line]
    ) -> list[Any]:
        """Each mean stands to the right of its dots. A cell with no rows has none."""
        width = 0.7 / len(lines)
        shifts = (np.arange(len(lines)) - (len(lines) - 1) / 2) * width
        jitter = np.random.default_rng(0).uniform(-0.35, 0.05, len(group)) * width
        self._draw_rows(ax, level + shifts[group] + jitter, group, lines)
        marks = []
        for number, (mean, margin, color) in enumerate(lines):
            seen = np.unique(level[(group == number) & (level >= 0)])
            across = seen + shifts[number] + 0.25 * width
            style = {"color": color, "linestyle": "", "elinewidth": 2, **MEAN_STYLE}
            marks.append(ax.errorbar(across, mean[seen], margin[seen], **style))
        return marks

    def _draw_rows(self, ax: Any, x: Floats, group: Indices, lines: Sequence[_Line]) -> None:
        present = np.isfinite(x)
        x, y, group = x[present], self.curves.response[present], group[present]
        if len(lines) == 1:
            draw_points(ax, x, y)
            return
        rows = some_rows(y)
        for number, line in enumerate(lines):
            own = rows[group[rows] == number]
            draw_dots(ax, x[own], y[own], color=line.color, total=len(rows))

    def _few_levels(self, name: str, most: int) -> list[Any] | None:
        levels = _levels(self.curves, name)
        if levels is not None and len(levels) > most:
            raise LinformError(
                f"{name} has {len(levels):,} levels, and this plot can tell {most} apart. Hold it "
                "at one level with at=, or see its effects with plot.coefficients()."
            )
        return levels

    def _codes(self, name: str, levels: Any) -> Indices:
        codes, distinct = pd.factorize(self.curves.data[name])
        places: Indices = pd.Index(levels, object).get_indexer(distinct.astype(object))[codes]
        return places

    def _axis_name(self, axis: Any, name: str) -> str:
        kind = kind_of(self.curves.data[name]) if self.curves.levels(name) is None else "label"
        if kind == "date":
            show_dates(axis)
        return f"{literal(name)} (days)" if kind == "duration" else literal(name)
