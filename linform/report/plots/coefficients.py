"""The coefficients as dots with intervals: in a list, or along one factor's numbers or dates.

The figures at the right give each effect and its margin of error. Of more than 40 that
were not asked for by name, those with the largest test statistics are shown.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from linform.arrays import Floats
from linform.design.design import Design
from linform.design.labels import constituents, level_label, variable_label
from linform.errors import LinformError, listing
from linform.inference.covariance.covariance import Covariance, tidy
from linform.inference.estimate import Estimate
from linform.printing.numbers import decimals_to_resolve, fixed, significant
from linform.report.labels import Labeller, unspaced
from linform.report.notes import baselines
from linform.report.plots.axes import DATA, GUIDE, axes, literal, matplotlib, set_title, show_dates
from linform.report.selection import Selector, as_texts, names_of_absorbed

_MOST_TICKS = 12
_MOST_SHOWN = 40
# An interval that ends this many times nearer to zero than another is too small to read beside it.
_UNREADABLE = 10
_FIGURE_STYLE = {"va": "center", "fontsize": "small"}
_BOUNDED = ["estimate", "conf_low", "conf_high"]


@dataclass(frozen=True)
class EventStudy:
    """``levels`` has one entry for each coefficient. The ``reference`` levels' effect is zero."""

    factor: str
    levels: list[Any]
    reference: list[Any]

    @classmethod
    def of(cls, estimate: Estimate, columns: Sequence[int]) -> Self | None:
        """None unless the columns are of one term, and differ only in the level of one factor."""
        design = estimate.design
        term = next(term for term in design.terms if columns[0] < term.span.stop)
        if not all(term.subterms[-1].start <= column < term.span.stop for column in columns):
            return None
        by_variable = zip(*(constituents(design, column) for column in columns), strict=True)
        varying = [parts for parts in by_variable if len({part.number for part in parts}) > 1]
        if len(varying) != 1 or not varying[0][0].is_dummy:
            return None
        variable = varying[0][0].variable
        if not all(isinstance(level, Real | date | pd.Period) for level in variable.levels or ()):
            return None
        reference = baselines(estimate, term).get(variable.code, [])
        return cls(variable_label(variable), [part.level for part in varying[0]], reference)

    @property
    def caption(self) -> str:
        levels = listing(map(level_label, self.reference))
        return literal(f"relative to {self.factor} = {levels}", None) if levels else ""

    def draw(self, ax: Any, table: pd.DataFrame) -> Any:
        """``table`` has the coefficients' tidy rows."""
        ax = axes(ax, (7, 4.2))
        known = table["estimate"].notna().to_numpy()
        places, table = _places(self.levels)[known], table[known]
        ax.axhline(0, color=GUIDE, linewidth=0.8, linestyle=":")
        ax.vlines(places, table["conf_low"], table["conf_high"], color=DATA, linewidth=1.8)
        ax.scatter(places, table["estimate"], s=28, color=DATA, zorder=3)
        zeros = _places(self.reference)
        if len(zeros):
            ax.plot(zeros, np.zeros(len(zeros)), "o", color=DATA, mfc=ax.get_facecolor())
        if not isinstance(self.levels[0], Real):
            show_dates(ax.xaxis)
        else:
            ax.locator_params(axis="x", nbins=_MOST_TICKS, integer=True, steps=[1, 2, 5, 10])
        ax.set_xlabel(literal(self.factor))
        return ax


def _places(levels: Sequence[Any]) -> Any:
    """Where the levels stand on matplotlib's axis."""
    if all(isinstance(level, Real) for level in levels):
        return np.array(levels, float)
    days = [level.start_time if isinstance(level, pd.Period) else level for level in levels]
    return matplotlib("dates").date2num(days)


def draw_coefficients(
    estimate: Estimate, covariance: Covariance, ax: Any, terms: Any, alpha: float
) -> Any:
    design, table = estimate.design, tidy(estimate, covariance, alpha).reset_index(drop=True)
    title = f"Coefficients with {100 * (1 - alpha):g}% intervals"
    if estimate.withheld:
        title = "Coefficients (this fit has no standard errors)"
    elif covariance.meat is not None:
        title += f" ({covariance.kind})"
    if terms is None:
        strength = table["estimate" if estimate.withheld else "statistic"].abs()
        columns, caption = _default_columns(design, strength)
        units = _units(estimate, table.loc[columns])
    else:
        columns, caption = _named_columns(design, terms), ""
        units = np.ones(len(columns))
    effect = f"Effect on {literal(variable_label(design.response))}"
    if terms is not None and (study := EventStudy.of(estimate, columns)):
        ax, caption = study.draw(ax, table.loc[columns]), study.caption
        ax.set_ylabel(effect)
    else:
        ax = _draw_rows(ax, design, table.loc[columns, _BOUNDED], units)
        ax.set_xlabel(effect)
    set_title(ax, title, caption)
    return ax


def _default_columns(design: Design, strength: pd.Series) -> tuple[list[int], str]:
    """The regressors, then the factors' dummies, and a caption if only the strongest have room.

    The intercept is left out: its size would dwarf the others.
    """
    terms = [term for term in design.terms if term.codes] or design.terms
    if not terms:
        raise LinformError("The fit has no coefficient to draw. See fit.fixed_effects.")
    regressors: list[int] = []
    dummies: list[int] = []
    for term in terms:
        own = range(term.span.start, term.span.stop)
        has_factor = any(design.variables[code].contrast for code in term.codes)
        (dummies if has_factor and len(own) > 1 else regressors).extend(own)
    columns = regressors + dummies
    if len(columns) <= _MOST_SHOWN:
        return columns, ""
    by_strength = (
        strength[own].sort_values(ascending=False).index for own in (regressors, dummies)
    )
    shown = set([column for own in by_strength for column in own][:_MOST_SHOWN])
    first = "regressors first, then " if 0 < len(regressors) < _MOST_SHOWN else ""
    caption = f"{_MOST_SHOWN} of {len(columns):,}: {first}those with the largest |{strength.name}|"
    return [column for column in columns if column in shown], caption


def _named_columns(design: Design, terms: Any) -> list[int]:
    selector, names = Selector(design), as_texts(terms, "terms")
    known = listing((term.name for term in design.terms), 12)
    if not names:
        raise LinformError(f"terms is empty. Name some of: {known}.")
    columns = []
    for name in names:
        found = selector.columns(name)
        if not found and any(unspaced(name) in names_of_absorbed(each) for each in design.absorbed):
            raise LinformError(
                f"{name} is absorbed, so it has no coefficients. Draw fit.fixed_effects, or write "
                "it before the bar as a factor."
            )
        if not found:
            raise LinformError(
                f"The fit has no coefficient, term or variable {name!r}. Its terms are: {known}."
            )
        columns += found
    return list(dict.fromkeys(columns))


def _units(estimate: Estimate, table: pd.DataFrame) -> Floats:
    """For how large a change in its column each effect is drawn: 1, if they can be read together.

    Otherwise it is the power of ten nearest to the column's standard deviation given the others,
    which makes the intervals alike in width. A dummy, or a column of like spread, keeps 1.
    """
    units, extent = np.ones(len(table)), table[_BOUNDED].abs().max(axis=1)
    if estimate.is_wide or not extent.max() > _UNREADABLE * extent.min():
        return units
    design, unit_errors = estimate.design, estimate.least_squares.unit_errors
    for place, column in enumerate(table.index):
        has_units = any(not part.variable.contrast for part in constituents(design, column))
        if has_units and 0 < unit_errors[column] < np.inf:
            power = -round(np.log10(unit_errors[column] * estimate.response.weight**0.5))
            units[place] = 1 if power == -1 else 10.0**power
    return units


def _draw_rows(ax: Any, design: Design, table: pd.DataFrame, units: Floats) -> Any:
    table = table.mul(units, axis=0)
    ax = axes(ax, (7.5, 1.4 + 0.26 * min(len(table), 4 * _MOST_SHOWN)))
    places = np.arange(len(table))
    ax.axvline(0, color=GUIDE, linewidth=0.8, linestyle=":")
    ax.hlines(places, table["conf_low"], table["conf_high"], color=DATA, linewidth=1.8)
    ax.scatter(table["estimate"], places, s=28, color=DATA, zorder=3)
    names, labeller = [], Labeller()
    for place, (row, unit) in enumerate(zip(table.itertuples(), units, strict=True)):
        name = literal(labeller.coefficient(design, row.Index))
        if np.isnan(row.estimate):
            names.append(f"{name} (aliased)")
            continue
        names.append(name if unit == 1 else f"{name} (per {unit:,g})")
        ax.text(1.02, place, _figures(row), transform=ax.get_yaxis_transform(), **_FIGURE_STYLE)
    ax.set_yticks(places, names)
    ax.set_ylim(len(table) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.locator_params(axis="x", nbins=6)
    return ax


def _figures(row: Any) -> str:
    """The estimate ± its margin of error."""
    margin = row.conf_high - row.estimate
    if (decimals := decimals_to_resolve(margin)) is not None:
        return f"{fixed(row.estimate, decimals)} ± {fixed(margin, decimals)}"
    estimate = significant(row.estimate)
    return f"{estimate} ± {significant(margin, 2)}" if np.isfinite(margin) else str(estimate)
