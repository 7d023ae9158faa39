"""Tests of the instruments' strength, of endogeneity and of over-identification.

Each is a Wald test in an auxiliary regression, by the fit's own sandwich on the joint rows.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import inf, isnan, nan

import numpy as np
from scipy import special

from linform.arrays import Floats
from linform.errors import LinformError, LinformWarning
from linform.inference.covariance.covariance import InstrumentTest, f_p_value
from linform.inference.covariance.sandwich import Sandwich, Scores
from linform.inference.estimate import Estimate
from linform.linalg.triangular import mirror_lower
from linform.linalg.two_stage import AuxiliaryRegression, TwoStages

#: Staiger and Stock's (1997) rule of thumb for the first-stage F.
WEAK_F = 10
FIRST_STAGE_F = "first-stage F"
WEAK_REMEDY = "Use stronger instruments, or drop the weakest of several."
# Below this share of the largest, a variance is rounding.
_NO_VARIANCE = 1e-12


def check_sandwich(sandwich: Sandwich | None) -> None:
    if sandwich is not None and sandwich.uses_leverage:
        instead = "cluster" if "groups" in sandwich.keywords else "HC1"
        raise LinformError(
            f"{sandwich.kind} corrects for the leverages of least squares, which two-stage least "
            f'squares does not have. Use cov_type="{instead}".'
        )


def first_stage_f(estimate: Estimate, sandwich: Sandwich | None) -> InstrumentTest:
    """The excluded instruments' F. Of several endogenous columns, the least conditional F.

    With m instruments and q such columns, it has m - q + 1 degrees of freedom.
    """
    stages = _stages(estimate)
    df = stages.n_instruments - len(stages.endogenous) + 1
    walds = [_wald(estimate, sandwich, each) for each in stages.conditional_first_stages()]
    weakest = int(np.argmin([wald for wald, _ in walds]))
    wald, df_denom = walds[weakest]
    name = FIRST_STAGE_F if len(walds) == 1 else "least conditional F"
    column = estimate.design.names[stages.estimated[weakest]]
    return InstrumentTest(name, wald / df, f_p_value(wald / df, df, df_denom), df, column)


def wu_hausman(estimate: Estimate, sandwich: Sandwich | None) -> InstrumentTest:
    """The F test of the first stages' residuals, added to the least-squares regression.

    Wooldridge, Econometric Analysis of Cross Section and Panel Data (2010), section 6.3.1.
    """
    regression = _stages(estimate).control_function()
    df = len(regression.effects)
    wald, df_denom = _wald(estimate, sandwich, regression)
    f = wald / df if df else nan
    return InstrumentTest("Wu-Hausman F", f, f_p_value(f, df, df_denom), df)


def over_identification(estimate: Estimate, sandwich: Sandwich | None) -> InstrumentTest:
    """Sargan's N·R² of the residuals on the instruments or, under a sandwich, Hansen's J.

    J is the minimum of two-step GMM. That equals the Wald statistic of the spare instruments'
    moments (Wooldridge 2010, section 6.3.2). Neither has a small-sample factor.
    """
    regression = _stages(estimate).spare_instruments()
    df = len(regression.effects)
    if sandwich is None:
        name = "Sargan"
        statistic = _wald(estimate, None, regression)[0] * estimate.nobs / estimate.df_resid
    else:
        name, statistic = "Hansen's J", _wald(estimate, sandwich.uncorrected(), regression)[0]
    return InstrumentTest(name, statistic, float(special.chdtrc(df, statistic)), df)


def weak_finding(test: InstrumentTest) -> str:
    return (
        f"The instruments are weak: the {test.name} is {test.statistic:.3g} for {test.column}, "
        f"below {WEAK_F}. The estimates lean towards those of least squares, and the tests and "
        "intervals are unreliable."
    )


def strength_notes(test: InstrumentTest) -> Iterator[LinformWarning]:
    if test.statistic < WEAK_F:
        yield LinformWarning(f"{weak_finding(test)} {WEAK_REMEDY}")
    elif isnan(test.statistic):
        yield LinformWarning(
            f"The {test.name} is NaN, so the instruments may be weak: there are too few rows or "
            "clusters to measure them all. Use fewer instruments."
        )
    elif test.statistic == inf:
        yield LinformWarning(
            f"The instruments reproduce {test.column} exactly, so the estimates are those of least "
            "squares. See that no instrument is a copy of it."
        )


def _stages(estimate: Estimate) -> TwoStages:
    _ = estimate.rows  # a loaded fit is refused
    assert estimate.stages
    return estimate.stages


def _wald(
    estimate: Estimate, sandwich: Sandwich | None, regression: AuxiliaryRegression
) -> tuple[float, float]:
    """Wald's chi-squared, and the denominator's degrees of freedom for its F form."""
    solution = replace(estimate.solution, effective_df=regression.rank)
    auxiliary = replace(estimate.on_joint_rows(), solution=solution, ssr=regression.ssr)
    effects, df = regression.effects, auxiliary.df_resid
    if df <= 0 or not len(effects):
        return nan, df
    if not regression.ssr:
        return inf, df
    unit = auxiliary.scale**0.5
    if sandwich is None:
        return float(np.square(effects / unit).sum()), df
    meat = sandwich.meat(auxiliary, Scores(regression.projection.in_units_of(unit)))
    wald = _quadratic_form(effects / unit, mirror_lower(meat.matrix))
    return wald, df if meat.df is None else meat.df


def _quadratic_form(effects: Floats, covariance: Floats) -> float:
    """vᵀC⁺v, or NaN if v has a part without variance, as with fewer clusters than instruments.

    C is singular but harmless in ``d:g ~ z:g``, where one level's column is zero in the others.
    """
    variances, axes = np.linalg.eigh(covariance)
    squares, varies = np.square(effects @ axes), variances > _NO_VARIANCE * variances[-1]
    if squares[~varies].sum() > _NO_VARIANCE * squares.sum():
        return nan
    return float((squares[varies] / variances[varies]).sum())
