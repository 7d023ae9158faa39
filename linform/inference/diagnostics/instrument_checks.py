"""``check`` after two stages: are the instruments strong, needed, and in agreement?"""

from math import isnan

import pandas as pd

from linform.data.changes import compared_once
from linform.errors import LinformError
from linform.inference.covariance.choice import CovarianceChoice
from linform.inference.covariance.covariance import Covariance, InstrumentTest
from linform.inference.covariance.instrument_tests import (
    WEAK_F,
    WEAK_REMEDY,
    over_identification,
    weak_finding,
    wu_hausman,
)
from linform.inference.diagnostics.checks import (
    ALLOWED_FOR,
    OK,
    PROBLEM,
    CheckResult,
    check_table,
)
from linform.inference.diagnostics.residual_tests import leaves_noise
from linform.inference.estimate import Estimate

#: The level at which these tests are customarily read.
_LEVEL = 0.05
_UNMEASURED = (
    "The fit cannot measure this: it has too few rows or clusters for its instruments, or leaves "
    "no residuals."
)


@compared_once()
def check_instruments(estimate: Estimate, covariance: Covariance) -> pd.DataFrame:
    if covariance.first_stage_f is None:
        raise LinformError(f"check() needs a fit with inference. {estimate.withheld}")
    endogeneity, spare = specification_tests(estimate, covariance)
    results = {
        "weak instruments": _strength(covariance.first_stage_f),
        "endogeneity": _endogeneity(endogeneity),
        "over-identification": _agreement(spare),
    }
    return check_table(results)


def specification_tests(
    estimate: Estimate, covariance: Covariance
) -> tuple[InstrumentTest, InstrumentTest]:
    """Of endogeneity and over-identification. The covariance keeps them, as each takes a pass."""
    if covariance.specification_tests is None:
        sandwich = CovarianceChoice.behind(covariance).sandwich if estimate.stages else None
        tests = [test(estimate, sandwich) for test in (wu_hausman, over_identification)]
        if not leaves_noise(estimate):
            tests = [test._replace(statistic=float("nan"), p_value=float("nan")) for test in tests]
        covariance.specification_tests = tests[0], tests[1]
    return covariance.specification_tests


def _result(test: InstrumentTest, verdict: str, finding: str, remedy: str) -> CheckResult:
    if isnan(test.statistic):
        return CheckResult(finding=_UNMEASURED, test=test.name)
    return CheckResult(test.statistic, test.p_value, verdict, finding, remedy, test.name)


def _strength(test: InstrumentTest) -> CheckResult:
    if test.statistic < WEAK_F:
        return _result(test, PROBLEM, weak_finding(test), WEAK_REMEDY)
    return _result(test, OK, f"The {test.name} is at least {WEAK_F}.", WEAK_REMEDY)


def _endogeneity(test: InstrumentTest) -> CheckResult:
    if not test.df:
        finding = "The instruments reproduce the endogenous columns, so this is least squares."
        return CheckResult(finding=finding, test=test.name)
    if test.p_value < _LEVEL:
        finding = "Least squares differs by more than chance. The two stages allow for that."
        return _result(test, ALLOWED_FOR, finding, "Keep the instruments.")
    finding = "No sign that least squares differs by more than chance."
    return _result(test, OK, finding, "Compare with lf.ols, which is more precise if it is valid.")


def _agreement(test: InstrumentTest) -> CheckResult:
    if not test.df:
        finding = "There are just as many instruments as endogenous columns, so none can be tested."
        return CheckResult(finding=finding, test=test.name)
    remedy = "Fit with one instrument at a time, and keep those that you can defend."
    if test.p_value < _LEVEL:
        finding = (
            "The instruments lead to different estimates: some are related to the error, or the "
            "effect differs between the rows that each of them moves."
        )
        return _result(test, PROBLEM, finding, remedy)
    return _result(test, OK, "No sign that the instruments disagree.", remedy)
