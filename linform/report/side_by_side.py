"""Several fits in one table, a column each."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linform.design.design import Design
from linform.design.labels import interaction_label, level_label
from linform.errors import check_choice, listing
from linform.inference import few_rows, statistics
from linform.inference.covariance.covariance import Covariance
from linform.inference.estimate import Estimate
from linform.printing.numbers import (
    Number,
    count,
    degrees_of_freedom,
    fixed,
    p_value,
    share,
    significant,
)
from linform.printing.report import Report
from linform.printing.sections import Cell, Grid, Notes, Row
from linform.report.labels import Labeller
from linform.report.notes import (
    ADJUSTED_R_SQUARED,
    R_SQUARED,
    WITHIN_R_SQUARED,
    baselines,
    errors_in_words,
    remarks,
)
from linform.report.table_body import Result, control_rows, table_body
from linform.report.table_options import TableOptions


class _Statistic(NamedTuple):
    """A statistic's row. ``shown`` rounds it, unless ``digits`` is given and it is not a count."""

    label: str
    of: Callable[[Estimate, Covariance], float]
    shown: Callable[[float], Number] = significant
    needs_rank: bool = True


def _three_decimals(value: float) -> Number:
    return share(value) if 0.9995 <= value < 1 else fixed(value, 3)


def _one_decimal(value: float) -> Number:
    return fixed(value, 1)


def _condition_number(estimate: Estimate) -> float:
    """A two-stage fit has none."""
    if estimate.design.instruments:
        return np.nan
    return few_rows.least_squares(estimate).condition_number()


_STATISTICS = {
    "nobs": _Statistic("N", lambda e, _: e.nobs, count, False),
    "rsquared": _Statistic(R_SQUARED, lambda e, _: statistics.rsquared(e), _three_decimals, False),
    "rsquared_adj": _Statistic(
        ADJUSTED_R_SQUARED, lambda e, _: statistics.rsquared_adj(e), _three_decimals
    ),
    "rsquared_within": _Statistic(
        WITHIN_R_SQUARED, lambda e, _: statistics.rsquared_within(e), _three_decimals, False
    ),
    "e_in": _Statistic("E_in", lambda e, _: statistics.e_in(e), needs_rank=False),
    "ssr": _Statistic("SSR", lambda e, _: e.ssr, needs_rank=False),
    "ess": _Statistic("Explained SS", lambda e, _: statistics.ess(e)),
    "centered_tss": _Statistic("Total SS", lambda e, _: e.response.centered, needs_rank=False),
    "scale": _Statistic("Residual variance", lambda e, _: e.scale),
    "mse_resid": _Statistic("Residual variance", lambda e, _: e.scale),
    "rank": _Statistic("Rank", lambda e, _: few_rows.rank(e), count),
    "df_model": _Statistic("Model df", lambda e, _: e.df_model, degrees_of_freedom),
    "df_resid": _Statistic("Residual df", lambda e, _: e.df_resid, degrees_of_freedom),
    "condition_number": _Statistic("Condition number", lambda e, _: _condition_number(e)),
    "fvalue": _Statistic("F", statistics.fvalue, lambda value: fixed(value, 2)),
    "f_pvalue": _Statistic("p-value of F", statistics.f_pvalue, p_value),
    "llf": _Statistic("Log-likelihood", lambda e, _: statistics.llf(e), _one_decimal, False),
    "aic": _Statistic("AIC", lambda e, _: statistics.aic(e), _one_decimal),
    "bic": _Statistic("BIC", lambda e, _: statistics.bic(e), _one_decimal),
}


def side_by_side(fits: Sequence[Result], titles: Sequence[str], options: TableOptions) -> Report:
    labeller, estimates = options.labeller, [estimate for estimate, _ in fits]
    designs = [estimate.design for estimate in estimates]
    within = ["rsquared_within"] if any(design.absorbed for design in designs) else []
    stats = ["nobs", "rsquared", *within, "e_in"] if options.stats is None else options.stats
    body = table_body(fits, options)
    footer = control_rows(designs, labeller, options.drop) + _method_rows(estimates, labeller)
    for label, entries in options.rows.items():
        footer.append([label, *(_footer_cell(entry, options.digits) for entry in entries)])
    footer += [_statistic_row(name, fits, options) for name in stats]

    if options.stats is None and any(design.instruments for design in designs):
        footer.append(
            ["First-stage F", *(_first_stage_cell(each, options.digits) for _, each in fits)]
        )

    responses = [labeller.variable(design.response) for design in designs]
    differ = len(set(responses)) > 1
    subheader = ["", *responses] if differ and responses != titles else []
    notes = options.notes
    if notes is None:
        notes = [] if differ else [f"Response: {responses[0]}."]
        notes += _legend(fits, titles, options.stars)
        notes += _by_fit([remarks(estimate) for estimate in estimates], titles)
        notes += _differing_baselines(estimates, body.columns, titles, labeller)
        if len({estimate.nobs for estimate in estimates}) > 1 and not differ:
            notes.append(
                "The fits use different rows, so their statistics do not compare directly."
            )
    grid = Grid(["", *titles], body.rows, footer, subheader)
    return Report("", [grid, Notes([*notes, *body.notes])])


def _method_rows(estimates: Sequence[Estimate], labeller: Labeller) -> list[Row]:
    """How the fits were made, where any is not plain least squares."""
    rows: list[Row] = []
    if any(estimate.weighted for estimate in estimates):
        rows.append(["Weighted", *(_footer_cell(each.weighted, None) for each in estimates)])
    if any(estimate.design.instruments for estimate in estimates):
        rows.append(["Instrumented", *(_endogenous(each.design, labeller) for each in estimates)])
    if any(estimate.solution.alpha is not None for estimate in estimates):
        # The settings in a solver's brackets would stretch its column.
        rows.append(["Solver", *(each.method.partition("(")[0] for each in estimates)])
        rows.append(["alpha", *(_footer_cell(each.solution.alpha, None) for each in estimates)])
    return rows


def _endogenous(design: Design, labeller: Labeller) -> str:
    terms = design.instruments.endogenous if design.instruments else ()
    labels = ([labeller.variable(design.variables[code]) for code in codes] for codes in terms)
    return listing(map(interaction_label, labels), 3)


def _first_stage_cell(covariance: Covariance, digits: int | None) -> Cell:
    return _footer_cell(covariance.first_stage_f and covariance.first_stage_f.statistic, digits)


def _footer_cell(entry: Any, digits: int | None) -> Cell:
    """An entry of the footer, of any type: the caller's own rows go through here too."""
    if isinstance(entry, bool | np.bool_):
        return "yes" if entry else "no"
    if pd.isna(entry) is True:
        return ""
    if not isinstance(entry, Real):
        return str(entry)
    if isinstance(entry, Integral):
        return Number(float(entry), str(entry))
    return significant(float(entry)) if digits is None else fixed(float(entry), digits)


def _statistic_row(name: str, fits: Sequence[Result], options: TableOptions) -> Row:
    check_choice("Each of stats", name, _STATISTICS)
    statistic = _STATISTICS[name]
    row: list[Cell] = []
    for estimate, covariance in fits:
        unknown = statistic.needs_rank and not estimate.has_df
        value = np.nan if unknown else statistic.of(estimate, covariance)
        if np.isnan(value):
            row.append("")
        elif options.digits is None or statistic.shown in (count, degrees_of_freedom):
            row.append(statistic.shown(value))
        else:
            row.append(fixed(value, options.digits))
    return [options.labeller.given(name) or statistic.label, *row]


def _legend(fits: Sequence[Result], titles: Sequence[str], levels: Sequence[float]) -> list[str]:
    """What the parentheses and the stars mean."""
    kinds: dict[str, list[str]] = defaultdict(list)
    for title, (estimate, covariance) in zip(titles, fits, strict=True):
        if not estimate.withheld:
            kinds[errors_in_words(covariance)].append(title)
    if not kinds:
        return []
    errors = f"Standard errors in parentheses: {_alternatives(kinds)}."
    stars = ", ".join(f"{'*' * number} p < {level:g}" for number, level in enumerate(levels, 1))
    return [errors, stars] if stars else [errors]


def _by_fit(texts: Sequence[Sequence[str]], titles: Sequence[str]) -> list[str]:
    """Each text once, with the titles of its fits unless it holds for all."""
    concerned: dict[str, list[str]] = defaultdict(list)
    for title, own in zip(titles, texts, strict=True):
        for text in own:
            concerned[text].append(title)
    return [
        text if len(some) == len(titles) else f"{', '.join(some)}: {text}"
        for text, some in concerned.items()
    ]


def _differing_baselines(
    estimates: Sequence[Estimate],
    shown: Sequence[set[int]],
    titles: Sequence[str],
    labeller: Labeller,
) -> list[str]:
    """A level's row holds different comparisons if the fits measure from different levels."""
    found: dict[tuple[str, frozenset[str]], dict[str, list[str]]] = {}
    for title, estimate, columns in zip(titles, estimates, shown, strict=True):
        design = estimate.design
        for term in design.terms:
            if columns.isdisjoint(range(term.span.start, term.span.stop)):
                continue
            labels = {code: labeller.variable(design.variables[code]) for code in term.codes}
            for code, levels in baselines(estimate, term).items():
                by_baseline = found.setdefault((labels[code], frozenset(labels.values())), {})
                baseline = listing(map(level_label, levels)) or "none"
                by_baseline.setdefault(baseline, []).append(title)
    notes = (
        f"The baseline of {factor} differs: {_alternatives(by_baseline)}."
        for (factor, _), by_baseline in found.items()
        if len(by_baseline) > 1
    )
    return list(dict.fromkeys(notes))


def _alternatives(titles: dict[str, list[str]]) -> str:
    """``a in (1), (2); b in (3)``, or just ``a`` if there is no other."""
    if len(titles) == 1:
        return next(iter(titles))
    return "; ".join(f"{text} in {', '.join(some)}" for text, some in titles.items())
