"""A fit beside statsmodels', with the digits on which they agree."""

import sys
from collections.abc import Sequence
from importlib import import_module
from math import isnan

from linform.inference.comparison.agreement import (
    AGREEING_DIGITS,
    Agreement,
    Pair,
    measure_agreement,
)
from linform.inference.comparison.reference import STATISTICS
from linform.inference.estimate import Estimate
from linform.inference.uncertainty import Covariance
from linform.report.comparison_causes import LABELS, Cause, causes, judgement
from linform.report.model import Facts, Grid, Notes, Row, Section
from linform.report.numbers import Number, count, significant
from linform.report.report import Report

_SHOWN_DIGITS = 10
_COUNTS = {LABELS[name] for name in ("nobs", "df_model", "df_resid")}


class Comparison(Report):
    """What ``Fit.compare_statsmodels`` returns.

    That call has shown the tables already, so this object prints as its verdict alone. The
    ``as_*`` methods give the whole report.

    Attributes
    ----------
    agrees : bool
        Whether all coefficients and standard errors share 6 digits.

    Examples
    --------
    >>> comparison = lf.ols("price ~ size", houses).fit().compare_statsmodels()
    linform beside statsmodels...
    >>> comparison
    On the same formula, statsmodels agrees with linform to ... digits.
    """

    def __init__(self, agreement: Agreement) -> None:
        found = causes(agreement)
        self.agrees = agreement.digits >= AGREEING_DIGITS
        self._verdict = _verdict(agreement, found)
        title = f"linform beside statsmodels {agreement.reference.version}"
        super().__init__(title, _sections(agreement, self._verdict, found))

    def __repr__(self) -> str:
        return Report("", [Notes([self._verdict])]).as_text()

    def _repr_html_(self) -> None:  # type: ignore[override]
        """None makes a notebook fall back on the verdict."""


def compare_statsmodels(estimate: Estimate, covariance: Covariance) -> Comparison:
    comparison = Comparison(measure_agreement(estimate, covariance))
    ipython = sys.modules.get("IPython")
    if ipython and ipython.get_ipython():
        formats = {"text/plain": comparison.as_text(), "text/html": comparison.as_html()}
        import_module("IPython.display").display(formats, raw=True)
    else:
        print(comparison.as_text())
    return comparison


def _verdict(agreement: Agreement, found: list[Cause]) -> str:
    given = "linform's design matrix" if agreement.reference.obstacle else "the same formula"
    topics = ", ".join(cause.topic for cause in found)
    if agreement.digits < AGREEING_DIGITS:
        return f"On {given}, statsmodels disagrees with linform ({topics})."
    verdict = f"On {given}, statsmodels agrees with linform to {agreement.digits} digits"
    if found:
        verdict += f" in the coefficients and standard errors, but not in all else ({topics})"
    return verdict + "."


def _sections(agreement: Agreement, verdict: str, found: list[Cause]) -> list[Section]:
    estimate, obstacle = agreement.estimate, agreement.reference.obstacle
    names = estimate.design.names
    facts = [
        ("Formula", estimate.design.formula),
        ("Solver", estimate.method),
        ("Covariance", agreement.covariance.description),
    ]
    sections: list[Section] = [
        Facts(facts),
        _grid("Coefficient", names, agreement.coef),
        _grid("Standard error", names, agreement.errors),
    ]
    if agreement.reference.use_t != agreement.covariance.use_t:
        sections.append(_grid("p-value", names, agreement.p_values))
    sections.append(_grid("Statistic", [LABELS[name] for name in STATISTICS], agreement.statistics))
    notes = [verdict]
    if obstacle:
        notes.append(f"statsmodels was given linform's design matrix, because {obstacle}.")
    notes += [f"{cause.topic[0].upper()}{cause.topic[1:]}: {cause.text}" for cause in found]
    if agreement.coef.differs.any():
        notes.append(judgement(agreement))
    return [*sections, Notes(notes, "Findings")]


def _grid(heading: str, labels: Sequence[str], pair: Pair) -> Grid:
    rows: list[Row] = []
    for label, ours, theirs, digits in zip(
        labels, pair.ours, pair.theirs, pair.digits, strict=True
    ):
        show = count if heading == "Statistic" and label in _COUNTS else _number
        mark = "differs" if digits < AGREEING_DIGITS else ""
        rows.append([label, show(ours), show(theirs), "" if isnan(digits) else count(digits), mark])
    return Grid([heading, "linform", "statsmodels", "Digits", ""], rows)


def _number(value: float) -> Number:
    return significant(value, _SHOWN_DIGITS)
