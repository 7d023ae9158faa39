"""A fit beside statsmodels': the digits on which they agree, and why they differ.

A cause is named only if it applies and something that it can move differs.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from math import isnan
from typing import Any

import numpy as np

from linform.arrays import EPS
from linform.errors import LinformWarning, counted, listing, warn
from linform.inference.comparison.agreement import (
    AGREEING_DIGITS,
    Agreement,
    Pair,
    is_exact,
    measure_agreement,
)
from linform.inference.comparison.reference import STATISTICS
from linform.inference.covariance.choice import CovarianceChoice
from linform.inference.covariance.cluster import Clustered
from linform.inference.covariance.covariance import Covariance
from linform.inference.estimate import Estimate
from linform.printing.numbers import Number, count, significant
from linform.printing.report import Report
from linform.printing.sections import Facts, Grid, Notes, Row, Section
from linform.report.notes import ADJUSTED_R_SQUARED, R_SQUARED

_SHOWN_DIGITS = 10
_LABELS = {
    "coef": "coefficients",
    "errors": "standard errors",
    "nobs": "Rows",
    "df_model": "Model df",
    "df_resid": "Residual df",
    "ssr": "SSR",
    "rsquared": R_SQUARED,
    "rsquared_adj": ADJUSTED_R_SQUARED,
    "fvalue": "F",
    "llf": "Log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
}
_COUNTS = {_LABELS[name] for name in ("nobs", "df_model", "df_resid")}
_EVERYTHING = frozenset(_LABELS) - {"nobs"}
_INFERENCE = frozenset({"errors", "fvalue"})
_LIKELIHOOD = frozenset({"llf", "aic", "bic"})
_FROM_SSR = _INFERENCE | _LIKELIHOOD | {"ssr", "rsquared", "rsquared_adj"}
_F_PLACE = STATISTICS.index("fvalue")

# If rounding errors grow by this factor, float64 may fall short of the digits of agreement.
_SERIOUS_GROWTH = 10.0**-AGREEING_DIGITS / EPS / 100


@dataclass(frozen=True)
class _Cause:
    """``affects`` holds what this cause can move: keys of ``_LABELS``, or "p_values"."""

    topic: str
    affects: frozenset[str]
    text: str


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
        found = _causes(agreement)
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


def to_statsmodels(estimate: Estimate, covariance: Covariance) -> Any:
    agreement = measure_agreement(estimate, covariance, defaults=False)
    if agreement.digits < AGREEING_DIGITS:
        verdict = _verdict(agreement, _causes(agreement))
        warn(LinformWarning(f"{verdict} fit.compare_statsmodels() shows both, and explains."))
    return agreement.reference.results


def _verdict(agreement: Agreement, found: list[_Cause]) -> str:
    given = "linform's design matrix" if agreement.reference.obstacle else "the same formula"
    topics = ", ".join(cause.topic for cause in found)
    if agreement.digits < AGREEING_DIGITS:
        return f"On {given}, statsmodels disagrees with linform ({topics})."
    verdict = f"On {given}, statsmodels agrees with linform to {agreement.digits} digits"
    if found:
        verdict += f" in the coefficients and standard errors, but not in all else ({topics})"
    return verdict + "."


def _sections(agreement: Agreement, verdict: str, found: list[_Cause]) -> list[Section]:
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
    sections.append(
        _grid("Statistic", [_LABELS[name] for name in STATISTICS], agreement.statistics)
    )
    notes = [verdict]
    if obstacle:
        notes.append(f"statsmodels was given linform's design matrix, because {obstacle}.")
    notes += [f"{cause.topic[0].upper()}{cause.topic[1:]}: {cause.text}" for cause in found]
    if agreement.coef.differs.any():
        notes.append(_judgement(agreement))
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


def _causes(agreement: Agreement) -> list[_Cause]:
    differing = {name for name in ("coef", "errors") if getattr(agreement, name).differs.any()}
    if agreement.reference.use_t != agreement.covariance.use_t and agreement.p_values.differs.any():
        differing.add("p_values")
    differing |= {STATISTICS[place] for place in np.flatnonzero(agreement.statistics.differs)}
    candidates = (*_conventions(agreement), *_covariances(agreement), *_numerics(agreement))
    found = [cause for cause in candidates if cause.affects & differing]
    left = differing.difference(*(cause.affects for cause in found))
    if left:
        labels = ", ".join(label for name, label in _LABELS.items() if name in left)
        text = f"none of the usual reasons accounts for the difference in: {labels}."
        found.append(_Cause("cause unknown", frozenset(left), text))
    return found


def _judgement(agreement: Agreement) -> str:
    """Which coefficients are the least-squares ones, as far as their SSR can tell."""
    ssr = agreement.ssr
    sums = (
        f"Evidence: recomputed in extended precision, the SSR is {ssr.ours:.12g} for linform "
        f"and {ssr.theirs:.12g} for statsmodels."
    )
    if not ssr.is_decisive:
        return f"{sums} These are equal to within rounding, so they favour neither side."
    estimate = agreement.estimate
    if ssr.gap < 0 and estimate.solution.exact and agreement.reference.rank > estimate.rank:
        return (
            f"{sums} statsmodels gets the smaller one from columns that linform finds to differ "
            "from others only by rounding, so it favours neither side."
        )
    better, worse = ("linform", "statsmodels") if ssr.gap > 0 else ("statsmodels", "linform")
    return (
        f"{sums} {better} has the smaller SSR, by {abs(ssr.gap):.3g}, so the coefficients "
        f"from {worse} are not the least-squares solution."
    )


def _conventions(agreement: Agreement) -> Iterator[_Cause]:
    """Where the two tools estimate or count different things."""
    estimate, reference = agreement.estimate, agreement.reference
    names = estimate.design.names
    if not estimate.solution.has_inference:
        yield _Cause(
            "shrinkage",
            _EVERYTHING,
            f"linform used {estimate.method}, which by design is not least squares and reports no "
            "standard errors. statsmodels ran plain least squares.",
        )
    elif not estimate.solution.exact and _is_off_the_minimum(agreement):
        yield _Cause(
            "solver",
            _FROM_SSR | {"coef"},
            f"linform used {estimate.method}, which stopped short of the least-squares solution. "
            + (estimate.withheld or 'method="qr" solves it directly.'),
        )
    if len(dependent := estimate.least_squares.dependent):
        handling = (
            "linform leaves such a column out and gives it NaN, as R does. statsmodels shares the "
            'effect among the dependent columns, as method="pinv" does'
            if estimate.leaves_out
            else "linform gives no standard error to a coefficient that the data do not determine. "
            "statsmodels gives one to each"
        )
        yield _Cause(
            "aliased columns",
            _INFERENCE | {"coef"},
            f"the earlier columns already determine {listing(names[j] for j in dependent)}, so "
            f"many sets of coefficients fit equally well. {handling}.",
        )
    if estimate.design.absorbed:
        yield _Cause(
            "absorbed effects",
            frozenset({"df_model", "fvalue"}),
            "statsmodels counts their dummies in the model's degrees of freedom, and tests them in "
            "F. linform tests the slopes alone.",
        )
    if zeros := len(estimate.rows) - estimate.nobs:
        yield _Cause(
            "zero weights",
            _INFERENCE | _LIKELIHOOD | {"nobs", "df_resid", "rsquared_adj"},
            f"statsmodels counts the {counted(zeros, 'row')} of zero weight in the degrees of "
            "freedom and the likelihood. linform, like R, treats such rows as absent.",
        )
    if reference.has_constant != estimate.has_constant:
        finder = "linform" if estimate.has_constant else "statsmodels"
        yield _Cause(
            "implicit intercept",
            frozenset({"df_model", "rsquared", "rsquared_adj", "fvalue"}),
            f"only {finder} finds that the columns span a constant, and so measures R-squared "
            "and F about the mean.",
        )


def _covariances(agreement: Agreement) -> Iterator[_Cause]:
    """Where they treat a robust covariance differently."""
    covariance = agreement.covariance
    if covariance.use_t and not agreement.reference.use_t:
        yield _Cause(
            "Student's t against z",
            frozenset({"p_values"}),
            f"linform takes p-values and intervals from Student's t with {covariance.df:,.0f} "
            "degrees of freedom. Under a robust covariance statsmodels takes them from the normal "
            "distribution, as use_t=False does here.",
        )
    if factor := _nested_effects_factor(agreement):
        yield _Cause(
            "effects nested in the clusters",
            frozenset({"errors"}),
            "statsmodels counts every dummy in the k of (N - 1)/(N - k), which makes its standard "
            f"errors {factor:.6g} times linform's. linform, like fixest, does not count effects "
            "that are nested in the clusters, since G - 1 allows for those.",
        )
    if covariance.undefined is not None and len(covariance.undefined):
        yield _Cause(
            "leverage 1",
            _INFERENCE,
            f"{covariance.kind} divides zero by zero in a row that the model fits exactly. linform "
            "gives NaN to what depends on such a row, and computes the rest as if it were absent. "
            "In statsmodels, rounding decides the result.",
        )
    elif covariance.cancelled is not None:
        yield _Cause(
            "clusters with their own dummies",
            _INFERENCE,
            "the residuals cancel in a level that lies within one cluster, which hides its noise. "
            "linform gives NaN to what rests on such a level, and statsmodels too small an error.",
        )
    elif covariance.meat is not None and np.isnan(agreement.statistics.ours[_F_PLACE]):
        yield _Cause(
            "singular covariance",
            frozenset({"fvalue"}),
            "this covariance cannot support a joint test of all the coefficients, as happens with "
            "too few clusters, so linform gives no F. statsmodels tests as many as it can.",
        )


def _nested_effects_factor(agreement: Agreement) -> float | None:
    """The ratio of statsmodels' standard errors to linform's that the two counts of k imply."""
    estimate, sandwich = agreement.estimate, CovarianceChoice.behind(agreement.covariance).sandwich
    if not (estimate.design.absorbed and isinstance(sandwich, Clustered) and sandwich.corrected):
        return None
    rows, groupings = sandwich.on_rows(estimate.rows)
    df = estimate.df_resid_given(rows, [each.labels for each in groupings])
    return (df / estimate.df_resid) ** 0.5 if df > estimate.df_resid > 0 else None


def _numerics(agreement: Agreement) -> Iterator[_Cause]:
    """Where rounding or overflow sets them apart."""
    estimate, reference = agreement.estimate, agreement.reference
    if reference.miscomputed:
        yield _Cause(
            "arithmetic in the data's dtypes",
            _EVERYTHING,
            f"statsmodels gets other values for {listing(reference.miscomputed)}, because integers "
            "overflow, float32 rounds and booleans add as a logical or. Given the data as float64, "
            "it builds the same columns as linform.",
        )
    elif reference.rank > estimate.rank:
        yield _Cause(
            "rank",
            _EVERYTHING,
            f"statsmodels finds rank {reference.rank} and linform {estimate.rank}. linform counts "
            "a column as dependent if all that sets it apart is the rounding of the stored values.",
        )
    elif reference.rank < estimate.rank:
        yield _Cause(
            "conditioning",
            _EVERYTHING,
            f"statsmodels finds rank {reference.rank} and linform {estimate.rank}. statsmodels "
            f"judges the columns in their own units, where the condition number is "
            f"{reference.condition_number:.2g}. linform first centres and scales them.",
        )
    elif estimate.rank == len(estimate.coef) and _is_ill_conditioned(agreement):
        yield _Cause(
            "conditioning",
            _FROM_SSR | {"coef"},
            f"in their own units the columns have a condition number of "
            f"{reference.condition_number:.2g}, which can cost statsmodels many of float64's 16 "
            "digits. linform centres and scales them, and refines its answer.",
        )
    if is_exact(estimate):
        yield _Cause(
            "exact fit",
            _FROM_SSR,
            "the residuals are zero to within rounding, so whatever is computed from them is "
            "rounding too.",
        )
    elif estimate.response.uncentered > _SERIOUS_GROWTH**2 * estimate.least_ssr:
        yield _Cause(
            "cancellation",
            _FROM_SSR | {"coef"},
            "the residuals are tiny beside the response itself, so in plain float64 most of their "
            "digits cancel. linform centres the response, and refines its answer.",
        )


def _is_off_the_minimum(agreement: Agreement) -> bool:
    """Whether the solver's answer differs from linform's own direct one."""
    estimate = agreement.estimate
    least_squares = estimate.least_squares
    known = estimate.identified & ~least_squares.null_space.any(axis=1)
    apart = Pair(estimate.coef, least_squares.coef[:, 0], agreement.coef.floor).differs & known
    return bool(apart.any() or (estimate.withheld and estimate.df_resid > 0))


def _is_ill_conditioned(agreement: Agreement) -> bool:
    growth = agreement.reference.condition_number
    # A robust F inverts the coefficients' covariance, which squares the condition number.
    only_f = not (agreement.coef.differs.any() or agreement.errors.differs.any())
    squares = only_f and agreement.covariance.meat is not None
    # Written so that a condition number of NaN counts as large.
    return not (growth**2 if squares else growth) < _SERIOUS_GROWTH
