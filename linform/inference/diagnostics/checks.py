"""``check``: for each assumption of least squares, a statistic, a verdict and a remedy.

Collinearity is the largest ``se_factor`` of `vif`, squared. Clusters of sizes or total weights n
are worth (Σn)² / Σn² equal ones.
"""

from functools import partial
from itertools import compress
from math import isnan, nan
from typing import NamedTuple

import numpy as np
import pandas as pd

from linform.arrays import Floats
from linform.data.changes import compared_once
from linform.design.labels import coefficient_label, term_labels
from linform.design.part import Part
from linform.design.rows import Rows
from linform.errors import LinformError, counted, listing
from linform.expressions.nodes import columns_of
from linform.expressions.syntax import quote
from linform.inference.covariance.choice import CovarianceChoice
from linform.inference.covariance.cluster import Clustered
from linform.inference.covariance.covariance import Covariance
from linform.inference.diagnostics.residual_tests import (
    COOKS_LIMIT,
    ResidualTests,
    TestResult,
    leaves_noise,
)
from linform.inference.diagnostics.vif import inflation_by_term
from linform.inference.estimate import Estimate
from linform.linalg.batches import Split
from linform.linalg.blocks import add_by_code
from linform.linalg.null_space import NEGLIGIBLE
from linform.linalg.projection import Projection

#: Four tests are made, so at this level a sound model passes them all 24 times in 25.
LEVEL = 0.01
VIF_LIMIT = 10
FEWEST_CLUSTERS = 30
LARGEST_CLUSTER_SHARE = 0.75

OK, PROBLEM, ALLOWED_FOR, NOT_CHECKED = "ok", "problem", "allowed for", "not checked"

_TESTS = {
    "non-linearity": "RESET F",
    "unequal variance": "Breusch-Pagan",
    "non-normal residuals": "Jarque-Bera",
    "autocorrelation": "Durbin-Watson",
    "collinearity": "largest VIF",
    "influential rows": "largest Cook's D",
}


class CheckResult(NamedTuple):
    statistic: float = nan
    p_value: float = nan
    verdict: str = NOT_CHECKED
    finding: str = "The fit leaves no residuals to judge by."
    remedy: str = ""
    #: In place of the check's usual one.
    test: str = ""


class _ResponseValues(NamedTuple):
    """What advice on the response depends on: its three smallest distinct values, or all it has."""

    smallest: Floats

    @classmethod
    def of(cls, part: Part) -> "_ResponseValues":
        values = part.response() if part.weights is None else part.response()[part.weights > 0]
        smallest: list[float] = []
        while len(values) and len(smallest) < 3:
            smallest.append(values.min())
            values = values[values > smallest[-1]]
        return cls(np.array(smallest))

    def merged(self, other: "_ResponseValues") -> "_ResponseValues":
        return _ResponseValues(np.union1d(self.smallest, other.smallest)[:3])

    @property
    def is_binary(self) -> bool:
        return len(self.smallest) == 2


_TOO_MANY_LEVELS = CheckResult(
    finding="This needs leverages, and too many levels are absorbed for those."
)


@compared_once()
def check(estimate: Estimate, covariance: Covariance) -> pd.DataFrame:
    """One row per check, in a few passes over the rows. A clustered fit has one on its clusters."""
    if estimate.withheld:
        raise LinformError(f"check() needs a least-squares fit with inference. {estimate.withheld}")
    curve = spread = shape = order = influence = CheckResult()
    if leaves_noise(estimate):
        tests = ResidualTests(estimate)
        response = estimate.rows.reduce(_ResponseValues.of, _ResponseValues.merged)
        curve = _non_linearity(estimate, tests, response)
        spread = _unequal_variance(estimate, tests, covariance)
        shape = _non_normality(estimate, tests, covariance, response)
        order = _autocorrelation(estimate, tests, covariance)
        influence = _influence(tests)
    outcomes = [curve, spread, shape, order, _collinearity(estimate), influence]
    results = dict(zip(_TESTS, outcomes, strict=True))
    if isinstance(sandwich := CovarianceChoice.behind(covariance).sandwich, Clustered):
        results["few clusters"] = _few_clusters(estimate, sandwich)
    return check_table(results)


def check_table(results: dict[str, CheckResult]) -> pd.DataFrame:
    rows = [(result.test or _TESTS[name], *result[:-1]) for name, result in results.items()]
    columns = ["test", *CheckResult._fields[:-1]]
    return pd.DataFrame(rows, pd.Index(list(results), name="check"), columns)


def _judged(
    test: TestResult, fine: str, fault: str, remedy: str, allowed_by: str = ""
) -> CheckResult:
    """``allowed_by`` names the fit's covariance if that covers the fault."""
    if allowed_by:
        remedy = f"Keep the {allowed_by} standard errors."
    if test.p_value >= LEVEL:
        return CheckResult(*test, OK, fine, remedy)
    if allowed_by:
        finding = f"{fault} The {allowed_by} standard errors allow for it."
        return CheckResult(*test, ALLOWED_FOR, finding, remedy)
    return CheckResult(*test, PROBLEM, fault, remedy)


def _robust_kind(covariance: Covariance) -> str:
    return "" if covariance.kind == "nonrobust" else covariance.kind


def _non_linearity(
    estimate: Estimate, tests: ResidualTests, response: _ResponseValues
) -> CheckResult:
    test = tests.reset()
    if isnan(test.p_value):
        if estimate.df_resid <= 2:
            return CheckResult(finding="Too few rows are left over to fit a curve as well.")
        return CheckResult(
            finding="The model already spans every curve in its fitted values, as when each group "
            "has its own mean. So RESET has nothing to add."
        )
    fault = "The residuals follow a curve that the model misses"
    if variable := tests.curved_variable():
        fault += f", most clearly along {variable}"
        remedy = f"Add I({variable}**2) to the formula, or replace {variable} by bs({variable}, 5)."
    else:
        logarithm = _or_logarithm(estimate, response)
        remedy = f"Add a curve such as bs(x, 5) or an interaction a:b{logarithm}."
    return _judged(test, "No sign of a missed curve.", f"{fault}.", remedy)


def _unequal_variance(
    estimate: Estimate, tests: ResidualTests, covariance: Covariance
) -> CheckResult:
    test = tests.breusch_pagan()
    if isnan(test.p_value):
        if not estimate.df_model:
            return CheckResult(finding="The model has no predictors for the spread to vary with.")
        return CheckResult(finding="All residuals have the same size, so there is nothing to test.")
    return _judged(
        test,
        "No sign that the residuals' spread varies.",
        "The residuals' spread varies with the predictors, which biases plain standard errors.",
        'fit.get_robustcov_results("HC3")',
        allowed_by=_robust_kind(covariance),
    )


def _non_normality(
    estimate: Estimate, tests: ResidualTests, covariance: Covariance, response: _ResponseValues
) -> CheckResult:
    test, fine = tests.jarque_bera(), "The residuals look normal."
    if isnan(test.p_value):
        return CheckResult(finding="All residuals are equal, so they have no shape to test.")
    if response.is_binary:
        fault = (
            "The response has only two values, so the residuals cannot be normal: prediction "
            "intervals do not apply, and the spread varies with the mean."
        )
        return _judged(
            test, fine, fault, 'fit.get_robustcov_results("HC3")', _robust_kind(covariance)
        )
    skewness, kurtosis = tests.shape()
    reshape = _or_logarithm(estimate, response) if skewness > 0 else ""
    affected = "prediction intervals"
    affected += ", and with so few rows the tests too" if estimate.df_resid < 100 else " above all"
    return _judged(
        test,
        fine,
        f"The residuals have skewness {skewness:z.2f} and kurtosis {kurtosis:.2f}, where normal "
        f"ones have 0 and 3. That affects {affected}.",
        f"Look for outliers with fit.plot.diagnostics(){reshape}.",
    )


def _autocorrelation(
    estimate: Estimate, tests: ResidualTests, covariance: Covariance
) -> CheckResult:
    if not tests.knows_leverages:
        return _TOO_MANY_LEVELS
    test = tests.durbin_watson()
    sandwich = CovarianceChoice.behind(covariance).sandwich
    # Newey and West's (1994) rule of thumb.
    lags = max(int(4 * (estimate.nobs / 100) ** (2 / 9)), 1)
    return _judged(
        test,
        "No sign that neighbouring rows' residuals are related.",
        f"Neighbouring rows' residuals are correlated (about {1 - test.statistic / 2:z.2f}), as in "
        "a time series or in data sorted by group. That biases plain standard errors.",
        f'fit.get_robustcov_results("HAC", maxlags={lags}), or for groups '
        'fit.get_robustcov_results("cluster", groups=...)',
        allowed_by=covariance.kind if sandwich and sandwich.allows_for_autocorrelation else "",
    )


def _collinearity(estimate: Estimate) -> CheckResult:
    design = estimate.design
    if dependent := [coefficient_label(design, int(j)) for j in estimate.least_squares.left_out]:
        finding = f"Some columns follow exactly from the others: {listing(dependent)}."
        remedy = "Remove the terms that fit.aliased lists."
        return CheckResult(float("inf"), nan, PROBLEM, finding, remedy)
    names, inflation = inflation_by_term(estimate, own_overlap=False)
    if not names:
        return CheckResult(finding="The model has no predictors.")
    worst = inflation[:, 2].argmax()
    name, factor = term_labels(design)[names[worst]], inflation[worst, 2]
    remedy = f'Remove {name} or a term that it repeats (see fit.vif()), or use method="ridge".'
    if factor**2 <= VIF_LIMIT:
        remedy = "None is needed."
        return CheckResult(factor**2, nan, OK, "No variable nearly repeats the others.", remedy)
    finding = (
        f"{name} nearly repeats other terms, which makes its standard error {factor:,.1f} times "
        "as large. Predictions do not suffer."
    )
    return CheckResult(factor**2, nan, PROBLEM, finding, remedy)


def _influence(tests: ResidualTests) -> CheckResult:
    if not tests.knows_leverages:
        return _TOO_MANY_LEVELS
    sums = tests.sums
    finding = "No single row moves the fit much."
    if sums.influential:
        labels = listing(label for distance, label in sums.worst if distance > COOKS_LIMIT)
        which = "The worst are" if sums.influential > 1 else "Its label is"
        finding = (
            f"Cook's distance is above {COOKS_LIMIT} in {counted(sums.influential, 'row')}, which "
            f"would move the fit if left out. {which} {labels}."
        )
    if sums.alone:
        alone = (
            f"The leverage is 1 in {counted(sums.alone, 'row')}, as for a level with one row: "
            "some coefficient rests on such a row alone."
        )
        if not sums.influential:
            remedy = (
                "Find the rows with leverage 1 in fit.augment(). Merge their levels with others, "
                "or leave them out with subset=."
            )
            return CheckResult(1.0, nan, PROBLEM, alone, remedy, test="largest leverage")
        finding += f" {alone}"
    remedy = "Find the rows with fit.augment(), check them, and compare a refit with subset=."
    return CheckResult(sums.worst[0][0], nan, PROBLEM if sums.influential else OK, finding, remedy)


def _few_clusters(estimate: Estimate, sandwich: Clustered) -> CheckResult:
    """Clusters of sizes n count as (Σ n)² / Σ n² equal ones. Of two groupings, the worse counts."""
    rows, groupings = sandwich.on_rows(estimate.rows)
    splits = [grouping.numbered(rows)[0] for grouping in groupings]
    sizes = [rows.reduce(partial(_sizes, clusters)) for clusters in splits]
    counts = [float(1 / np.square(each / each.sum()).sum()) for each in sizes]
    worst = int(np.argmin(counts))
    count, given = counts[worst], sandwich.groupings[worst]
    finding = f"The {len(sizes[worst]):,} clusters count as {count:,.1f} of equal size"
    groups = repr(given) if isinstance(given, str) and not given.startswith("<") else "..."
    remedy = (
        f'fit.get_robustcov_results(cov_type="CR2", groups={groups}), or test with '
        "fit.wild_bootstrap()"
    )
    if carried := _carried_by_one_cluster(estimate, rows, splits):
        verdict = PROBLEM
        finding += (
            f", but the estimate for {listing(carried)} rests almost wholly on one, as when a "
            "single cluster is treated. That cluster's own noise cannot be measured, so no "
            "clustered test of it holds, nor does CR2 or the bootstrap."
        )
        remedy = "Compare the estimate with those from treating each other cluster in its place."
    elif count >= FEWEST_CLUSTERS * (1 - NEGLIGIBLE):
        verdict, finding = OK, f"{finding}, which is enough."
    elif sandwich.uses_leverage:
        verdict, finding = ALLOWED_FOR, f"{finding}. The {sandwich.kind} tests allow for so few."
        remedy = f"Keep the {sandwich.kind} standard errors."
    else:
        verdict, finding = PROBLEM, f"{finding}. With so few, clustered tests reject too often."
    return CheckResult(count, nan, verdict, finding, remedy, test="effective clusters")


def _sizes(clusters: Split, part: Part) -> Floats:
    """Each cluster's total weight. A row in none has the code -1."""
    codes = clusters.codes(part).astype(np.intp)
    return np.bincount(codes + 1, part.weights, len(clusters) + 1)[1:].astype(np.float64)


def _carried_by_one_cluster(estimate: Estimate, rows: Rows, splits: list[Split]) -> list[str]:
    """The terms of one column whose coefficient owes most of its variance to a single cluster.

    A cluster's share is its partial leverage: its part of the column's sum of squares, net of the
    other columns. One treated cluster among G equal ones has 1 - 1/G. See MacKinnon, Nielsen and
    Webb (2023), Stata Journal 23.
    """
    design, least_squares = estimate.design, estimate.least_squares
    alone = (term.span for term in design.terms if term.codes)
    columns = [s.start for s in alone if s.stop - s.start == 1 and estimate.identified[s.start]]
    if not columns:
        return []
    directions = least_squares.root[columns] / least_squares.unit_errors[columns, None]
    projection = least_squares.projection().rotated(directions.T)
    shares = [rows.reduce(partial(_partial_leverages, each, projection)) for each in splits]
    is_carried = np.hstack(shares).max(axis=1) > LARGEST_CLUSTER_SHARE
    return [coefficient_label(design, column) for column in compress(columns, is_carried)]


def _partial_leverages(clusters: Split, projection: Projection, part: Part) -> Floats:
    """(m, clusters): the weighted sums of squares of the projection's m columns of unit length."""
    codes = clusters.codes(part).astype(np.intp) + 1
    totals = np.zeros((projection.basis.shape[1], len(clusters) + 1))
    for block in projection.blocks(part):
        for total, column in zip(totals, projection.orthonormal_rows(block), strict=True):
            add_by_code(total, codes[block.rows], block.weigh(column**2))
    return totals[:, 1:]


def _or_logarithm(estimate: Estimate, values: _ResponseValues) -> str:
    """Only for a plain column whose logarithm exists, and would change the model."""
    response = estimate.design.response
    is_plain = response.code == quote(next(iter(columns_of(response.node)), ""))
    if not is_plain or values.is_binary or values.smallest[0] <= 0:
        return ""
    return f", or fit log({response.code})"
