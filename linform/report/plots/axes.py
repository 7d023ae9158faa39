"""What all plots share: their axes, their colours, and text that stays text."""

from collections.abc import Iterable, Sequence
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Floats
from linform.design.labels import level_label
from linform.errors import LinformError
from linform.extras import require
from linform.printing.sections import typeset

# Told apart by readers with any kind of colour vision, and visible on white and on black.
DATA, MODEL, GUIDE = "#3b7cb8", "#d55e00", "#8a8a8a"
LEVELS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f", "#8c564b")

# A mean stands above the dots, in a white ring.
MEAN_STYLE = {"marker": "D", "markersize": 6.5, "markeredgecolor": "white", "zorder": 5}

_LONGEST_NAME = 48


class Panels(np.ndarray[Any, Any]):
    """An array of axes. A notebook shows their figure, and need not list them too."""

    def _ipython_display_(self) -> None:
        pass


def matplotlib(module: str) -> Any:
    return require(f"matplotlib.{module}", "plot")


def axes(ax: Any, size: tuple[float, float] | None = None, **options: Any) -> Any:
    """The caller's axes, or those of a new figure."""
    if ax is None:
        figure = matplotlib("pyplot").figure(figsize=size, layout="constrained")
        return _tidied(figure.add_subplot(**options))
    if not isinstance(ax, matplotlib("axes").Axes):
        raise LinformError(
            f"ax must be one matplotlib Axes, as from plt.subplots(), not a {type(ax).__name__}."
        )
    return ax


def several_axes(ax: Any, rows: int, columns: int, **options: Any) -> Any:
    """The caller's array of axes, or that of a new figure."""
    if ax is None:
        _, grid = matplotlib("pyplot").subplots(rows, columns, layout="constrained", **options)
        for panel in grid.flat:
            _tidied(panel)
        return grid.view(Panels)
    panels = np.asarray(ax, object).ravel()
    are_axes = all(isinstance(one, matplotlib("axes").Axes) for one in panels)
    if len(panels) != rows * columns or not are_axes:
        raise LinformError(
            f"ax must hold {rows * columns} matplotlib Axes, as from "
            f"plt.subplots({rows}, {columns})."
        )
    return ax


def literal(text: object, longest: int | None = _LONGEST_NAME) -> str:
    """The user's text, shortened in the middle if long, with no ``$`` left to start mathematics."""
    plain = typeset(text)
    if longest is not None and len(plain) > longest:
        plain = f"{plain[: longest // 2]}…{plain[1 - longest // 2 :]}"
    return plain.replace("$", r"\$")


def value_label(value: object) -> str:
    """A level, a row's label or a held value as the reports give it, but a time to the second."""
    if isinstance(value, pd.Timestamp):
        value = value.tz_localize(None).floor("s")
    return level_label(value)


def add_legend(ax: Any, handles: Sequence[Any], names: Iterable[str], **options: Any) -> None:
    """The names are the user's text."""
    # Before matplotlib 3.10, a label that starts with an underscore is dropped.
    labels = [" " + literal(name, 28) for name in names]
    ax.legend(handles, labels, fontsize="small", frameon=False, **options)


def set_title(ax: Any, *lines: str) -> None:
    """The lines must be ``literal`` already."""
    wrapped = (fill(line, 68, break_long_words=False, break_on_hyphens=False) for line in lines)
    ax.set_title("\n".join(filter(None, wrapped)).replace("\xa0", " "), fontsize="medium")


def show_dates(axis: Any) -> None:
    """Dates are drawn as days since 1970, which is how matplotlib counts them too."""
    dates = matplotlib("dates")
    axis.set_major_locator(locator := dates.AutoDateLocator(maxticks=8, minticks=3))
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))


def span(values: Floats, margin: float = 0.0) -> tuple[float, float]:
    """The range of the values with a margin. It has some width even if they are all the same."""
    low, high = float(values.min()), float(values.max())
    size = max(abs(low), abs(high))
    padding = (high - low) * margin if high - low > 1e-13 * size else size / 20 or 1.0
    return low - padding, high + padding


def _tidied(ax: Any) -> Any:
    ax.spines[["top", "right"]].set_visible(False)
    return ax
