"""A fit's `Covariance`, and the standard errors, p-values and intervals that follow from it.

Everything is worked out in the orthonormal basis Q, where nothing cancels. A *direction* is a
linear function of ``Qᵀy``: the coefficients are the rows of ``least_squares.root``, combinations
L of them are ``L @ root``, and the fitted value of a row is its row of Q.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import compress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from linform.arrays import Floats, Mask
from linform.errors import LinformError, LinformWarning, listing
from linform.inference.covariance.satterthwaite import Satterthwaite, hotelling_f
from linform.inference.estimate import Estimate
from linform.linalg.null_space import NEGLIGIBLE
from linform.linalg.triangular import quadratic_forms, row_norms

TIDY_COLUMNS = ("estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high")
#: A robust standard error under this share of the classical one is zero but for rounding.
NO_ERROR = 1e-11


class InstrumentTest(NamedTuple):
    """A test after two stages. ``df`` counts its constraints, and ``column`` is the weakest."""

    name: str
    statistic: float
    p_value: float
    df: int
    column: str = ""


@dataclass(eq=False)
class Covariance:
    """How uncertain ``Qᵀy`` is, and which distribution tests refer to.

    Attributes
    ----------
    kind, description
        The ``cov_type``, and the same in words for the summary.
    meat
        (p, p), so that the coefficients' covariance is ``root @ meat @ rootᵀ``. None stands for
        the residual variance times the identity.
    df
        The degrees of freedom of the fit as a whole. A test asks `df_along` or `f_test`.
    undefined
        (m, p): directions of unit length whose variance is unknown.
    cancelled
        (1, p): a direction in which each cluster's scores cancel (`own_dummies`). What leans on it
        gets no test and no interval, unless it is a mean over all the clusters.
    principal
        Orthogonal axes and the meat on them, where ``meat`` loses digits in its small directions.
    settings
        The ``cov_kwds`` that give the same covariance again. A loaded fit has none.
    satterthwaite
        Under CR2, each test's own degrees of freedom.
    pickles_settings
        They may hold a label for every row of the data, so a pickle has them only after
        `for_pickle`.
    first_stage_f, specification_tests, first_stages
        After two stages, what depends on the covariance: the instruments' strength and, once they
        are asked for, the tests of endogeneity and over-identification and the first stages' fits.
    errors
        Kept by ``standard_errors``, since robust ones cost a product of p by p matrices.
    """

    kind: str
    description: str
    meat: Floats | None
    df: float
    use_t: bool
    undefined: Floats | None = None
    cancelled: Floats | None = None
    notes: tuple[LinformWarning, ...] = ()
    principal: tuple[Floats, Floats] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    satterthwaite: Satterthwaite | None = None
    first_stage_f: InstrumentTest | None = None
    specification_tests: tuple[InstrumentTest, InstrumentTest] | None = None
    first_stages: Mapping[str, tuple[Estimate, "Covariance"]] | None = None
    pickles_settings: bool = False
    errors: Floats | None = field(default=None, init=False)

    def __getstate__(self) -> dict[str, Any]:
        if self.pickles_settings or not self.settings:
            return vars(self)
        return vars(self) | {"settings": {}, "first_stages": None}

    def df_along(self, directions: Floats | None) -> Floats | float:
        """The degrees of freedom of t for each of these directions (m, p), or one number for all.

        None stands for directions without a standard error.
        """
        if self.satterthwaite is None or directions is None:
            return self.df
        return self.satterthwaite.each(directions)

    def f_test(self, wald: float, directions: Floats) -> tuple[float, float]:
        """F and its denominator's degrees of freedom, from Wald's F along directions (m, p)."""
        if self.satterthwaite is None or np.isnan(wald):
            return wald, self.df
        return hotelling_f(wald, len(directions), self.satterthwaite.joint(directions))

    def on_best_axes(self, directions: Floats) -> tuple[Floats, Floats]:
        """The directions and the meat, on the axes where the meat has most digits."""
        if self.principal is not None:
            return directions @ self.principal[0], self.principal[1]
        assert self.meat is not None
        return directions, self.meat


def standard_errors(estimate: Estimate, covariance: Covariance) -> Floats:
    """NaN for a coefficient that is not identified, and for all if inference is withheld."""
    if estimate.is_wide and estimate.has_df:
        return np.full(len(estimate.coef), np.nan)
    if covariance.errors is None:
        covariance.errors = errors_along(estimate, covariance, estimate.least_squares.root)
    return np.where(estimate.identified, covariance.errors, np.nan)


def covariance_matrix(estimate: Estimate, covariance: Covariance) -> Floats:
    with np.errstate(over="ignore"):
        matrix = covariance_along(estimate, covariance, estimate.least_squares.root)
    matrix[~estimate.identified] = matrix[:, ~estimate.identified] = np.nan
    return matrix


def errors_along(estimate: Estimate, covariance: Covariance, directions: Floats) -> Floats:
    """The standard error of each row of ``directions``."""
    if estimate.withheld:
        return np.full(len(directions), np.nan)
    if covariance.meat is None:
        errors: Floats = row_norms(directions) * estimate.scale**0.5
        return errors
    turned, meat = covariance.on_best_axes(directions)
    variances = quadratic_forms(turned, meat)
    # Two-way clustering can give a variance that is negative by more than rounding.
    uncancelled = np.square(turned) @ np.abs(meat.diagonal())
    unknown = is_undefined(covariance, directions) | (variances < -NEGLIGIBLE * uncancelled)
    return np.where(unknown, np.nan, np.sqrt(np.maximum(variances, 0)))


def covariance_along(estimate: Estimate, covariance: Covariance, directions: Floats) -> Floats:
    """The covariance matrix of the rows of ``directions``."""
    if estimate.withheld:
        return np.full((len(directions),) * 2, np.nan)
    if covariance.meat is None:
        plain: Floats = estimate.scale * (directions @ directions.T)
        return plain
    turned, meat = covariance.on_best_axes(directions)
    half = turned @ meat @ turned.T / 2
    matrix: Floats = half + half.T
    unknown = is_undefined(covariance, directions)
    matrix[unknown] = matrix[:, unknown] = np.nan
    return matrix


def is_undefined(covariance: Covariance, directions: Floats) -> Mask:
    """Which directions lean on one whose variance is unknown."""
    unknown = [each for each in (covariance.undefined, covariance.cancelled) if each is not None]
    if not unknown:
        return np.zeros(len(directions), bool)
    return row_norms(directions @ np.vstack(unknown).T) > NEGLIGIBLE * row_norms(directions)


def listed_coefficients(estimate: Estimate, chosen: Mask) -> str:
    """For a message: the names of those chosen coefficients that are identified."""
    return listing(compress(estimate.design.names, chosen & estimate.identified))


def t_statistics(values: Floats, errors: Floats) -> Floats:
    """Infinite or NaN where a perfect fit leaves no error."""
    with np.errstate(all="ignore"):
        return values / errors


def p_values(
    statistics: Floats, covariance: Covariance, directions: Floats | None = None
) -> Floats:
    """Two-sided, for the estimates along these directions."""
    tail = -np.abs(statistics)
    half: Floats = (
        special.stdtr(covariance.df_along(directions), tail)
        if covariance.use_t
        else special.ndtr(tail)
    )
    return 2 * half


def f_p_value(statistic: float, df_num: float, df_denom: float) -> float:
    return float(special.fdtrc(df_num, df_denom, statistic))


def check_alpha(alpha: Any) -> None:
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise LinformError(
            f"alpha must be a number between 0 and 1, not {alpha!r}. For 95% intervals use 0.05."
        )


def critical_value(
    alpha: float, covariance: Covariance, directions: Floats | None = None
) -> Floats | float:
    """How many standard errors a two-sided interval reaches to each side, along each direction."""
    check_alpha(alpha)
    tail = float(alpha) / 2
    if not covariance.use_t:
        return -float(special.ndtri(tail))
    critical: Floats | float = -special.stdtrit(covariance.df_along(directions), tail)
    return critical


def tidy_values(
    values: Floats,
    errors: Floats,
    covariance: Covariance,
    alpha: float,
    directions: Floats | None = None,
) -> Floats:
    """(m, 6): the ``TIDY_COLUMNS`` for these estimates."""
    reach = critical_value(alpha, covariance, directions) * errors
    statistics = t_statistics(values, errors)
    p = p_values(statistics, covariance, directions)
    return np.array([values, errors, statistics, p, values - reach, values + reach]).T


def tidy_table(
    values: Floats,
    errors: Floats,
    covariance: Covariance,
    index: Any,
    alpha: float = 0.05,
    directions: Floats | None = None,
) -> pd.DataFrame:
    """The ``TIDY_COLUMNS``, and ``df`` where each row has its own."""
    numbers = tidy_values(values, errors, covariance, alpha, directions)
    table = pd.DataFrame(numbers, index, list(TIDY_COLUMNS))
    if covariance.satterthwaite is not None:
        table["df"] = np.where(np.isnan(errors), np.nan, covariance.df_along(directions))
    return table


def coefficient_df(estimate: Estimate, covariance: Covariance) -> Floats:
    """(p,): the degrees of freedom of each coefficient's t test. NaN where it has none."""
    if estimate.withheld:
        return np.full(len(estimate.coef), np.nan)
    df = covariance.df_along(estimate.least_squares.root)
    return np.where(np.isnan(standard_errors(estimate, covariance)), np.nan, df)


def coefficient_values(estimate: Estimate, covariance: Covariance, alpha: float) -> Floats:
    """(p, ``TIDY_COLUMNS``). A design too wide to factor has only its estimates there."""
    if estimate.is_wide:
        errors = np.full(len(estimate.coef), np.nan)
    else:
        errors = standard_errors(estimate, covariance)
    return tidy_values(estimate.coef, errors, covariance, alpha, coefficient_directions(estimate))


def coefficient_directions(estimate: Estimate) -> Floats | None:
    """(p, p), or None where there is no factor, and so no standard error."""
    return None if estimate.is_wide else estimate.least_squares.root


def intervals(estimate: Estimate, covariance: Covariance, alpha: float) -> pd.DataFrame:
    """The bounds for each coefficient. Unlike `tidy`, it refuses a design too wide to factor."""
    errors, root = standard_errors(estimate, covariance), coefficient_directions(estimate)
    table = tidy_values(estimate.coef, errors, covariance, alpha, root)
    return pd.DataFrame(table[:, -2:], estimate.labels())


def tidy(estimate: Estimate, covariance: Covariance, alpha: float = 0.05) -> pd.DataFrame:
    """The coefficient table."""
    numbers = coefficient_values(estimate, covariance, alpha)
    table = pd.DataFrame(numbers, estimate.labels().rename("term"), list(TIDY_COLUMNS))
    if covariance.satterthwaite is not None:
        table["df"] = coefficient_df(estimate, covariance)
    return table
