"""How far rounding may have moved a solution, and how far it is allowed to.

An estimate has two parts. The *shift* is the error of a coefficient over its standard error at a
residual variance of 1. The other is the *relative* error of the standard errors. The formulas
take the numbers of one problem, or arrays with an entry for each of a stack of problems.
"""

from math import hypot, inf, log10
from typing import Any, NamedTuple

import numpy as np

from linform.arrays import EPS, Floats, Mask
from linform.linalg.attempt import Attempt
from linform.linalg.triangular import upper_inverse
from linform.linalg.twofold import TWOFOLD_TYPICAL_ERROR

#: The error allowed in a coefficient, relative to the larger of it and its standard error.
PROMISED_ERROR = 1e-9
#: The estimate must stay this far below the promise.
TOLERATED_ERROR = PROMISED_ERROR / 2
#: Standard errors keep ten digits. The growth is the most that leaves them so many.
TOLERATED_RELATIVE_ERROR = TOLERATED_ERROR / 5
TOLERATED_GROWTH = 200.0

# Sums by code are not pairwise: past this many rows they drift by this many units of rounding.
_SHORT_SUM_ROWS, _CODED_DRIFT = 500, 8
# Adding up the blocks is a random walk, of one unit at the square of this many rows.
_ROOT_ROWS_PER_UNIT = 200
# In an exact fit, a term begins to matter at this share of the response.
_TELLING_SHARE = 1e-3


class Errors(NamedTuple):
    """Of each coefficient, and (relative) of the standard errors."""

    coef: Floats
    relative: float


def summation_error(n_rows: Any, coded: bool) -> Any:
    """The typical relative error of a cross-product."""
    drift = np.where(n_rows > _SHORT_SUM_ROWS, _CODED_DRIFT, 0) if coded else 0
    return EPS * (1 + drift + n_rows**0.5 / _ROOT_ROWS_PER_UNIT)


def errors_from_sums(summing: Any, growth: Any, bulk: Any, ssr: Any) -> tuple[Any, Any]:
    """The two parts, where ``bulk`` is the residual's norm if nothing in it cancelled."""
    return summing * growth * bulk, summing * np.maximum(growth**2, bulk * bulk / ssr)


def errors_from_columns(
    noise: Floats, norms: Floats, kept: Mask, remainder: Floats, growth: Any, ssr: Any
) -> tuple[Any, Any]:
    """What a later pass adds, since forming each column rounded it by the norm in ``noise``.

    ``remainder`` gives the residual from the columns. The response's own ``noise``, over the
    residual's norm, is left for the caller to add to the relative error.
    """
    blur = (noise / norms)[..., :-1].max(axis=-1, where=kept, initial=0)
    return growth * ((noise * np.abs(remainder)).sum(axis=-1) + blur * ssr**0.5), blur * growth


def estimate_errors(attempt: Attempt) -> Errors:
    conditioner, layout, growth = attempt.conditioner, attempt.layout, attempt.most_growth
    remainder, square = attempt.projection
    working, _ = attempt.solution
    # An exact fit has no standard errors to spoil.
    ssr = attempt.ssr or inf
    summing = summation_error(len(attempt.rows), coded=layout.ones > 0)
    *terms, own = (remainder * attempt.norms).tolist()
    fitted = hypot(*terms)
    shift, relative = errors_from_sums(summing, growth, hypot(fitted, own), ssr)
    if conditioner.precise and attempt.is_small:
        # The response's products were summed in double-double.
        shift, _ = errors_from_sums(summing, growth, fitted, ssr)
    if len(conditioner.weak):
        precision = TWOFOLD_TYPICAL_ERROR if conditioner.precise else EPS
        noise = precision * conditioner.bulk(attempt.working_norms)
        more_shift, more_relative = errors_from_columns(
            noise, attempt.norms, attempt.sweep.kept, remainder, growth, square
        )
        shift += more_shift
        relative += more_relative + noise[-1] / ssr**0.5
    if attempt.borrows and not conditioner.precise:
        # The dependencies themselves are known to float64 only.
        null = attempt.null(attempt.dependencies.columns).high
        borrowed = attempt.dependencies.shares(layout.to_public @ working)
        shift += EPS * (attempt.working_norms @ np.abs(null)) @ np.abs(borrowed)
    errors = attempt.unit_errors * shift
    if not conditioner.precise:
        # The map to the user's columns can cancel too.
        errors += EPS * (layout.to_public.magnitudes @ np.abs(working))
    return Errors(errors, float(relative))


def vouched_digits(attempt: Attempt, errors: Errors) -> float:
    """``Factorization.digits``."""
    layout, norms = attempt.layout, attempt.working_norms
    size = np.maximum(np.abs(attempt.solution[1]), attempt.standard_errors)
    if not attempt.ssr:
        # An exact fit has no standard errors to measure a zero coefficient by.
        public = upper_inverse(layout.to_public.dense()[:, :-1])
        size = np.maximum(size, _TELLING_SHARE * norms[-1] / (norms[:-1] @ np.abs(public)))
    worst = (errors.coef / size).max(where=attempt.sweep.kept & (size > 0), initial=EPS)
    if not attempt.ssr and layout.spread:
        # Beside a vast outlier, all other rows look fitted exactly.
        weight = attempt.rows.gram[layout.ones, layout.ones]
        worst = max(worst, attempt.resolution / (layout.spread * weight**0.5))
    return -log10(worst)
