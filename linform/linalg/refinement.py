"""From rows to a factorisation, with as many passes as an error estimate asks for.

The first pass gives the cross-products, which lose digits to the square of the condition
number. Each further pass measures afresh just the columns in which digits cancelled: a nearly
dependent column, or a response that is nearly fitted. It does so in float64 and then, if that
is not enough, in double-double.
"""

import numpy as np

from linform.arrays import EPS
from linform.linalg.attempt import WEAK_GROWTH, Attempt
from linform.linalg.conditioner import Conditioner
from linform.linalg.error_estimate import (
    TOLERATED_ERROR,
    TOLERATED_GROWTH,
    TOLERATED_RELATIVE_ERROR,
    Errors,
    estimate_errors,
    vouched_digits,
)
from linform.linalg.factorization import Factorization
from linform.linalg.rows import Rows

# Where a pass costs next to nothing, aim for every digit of each coefficient.
_SMALL_ERROR, _SMALL_RELATIVE_ERROR = 3e-14, 1e-12
# Even that pass is saved if the first has this little error, relative to each coefficient alone.
_SMALL_FIRST_ERROR = 1e-11
# A correction below this share of the residual is only the rounding of its products.
_STALLED_SHARE = 1e3 * EPS
_MOST_PASSES = 12


def factorize(rows: Rows) -> Factorization:
    """Solve the least-squares problem, and decide the rank."""
    with np.errstate(all="ignore"):
        attempt = Attempt(rows, Conditioner.identity(rows.layout.coding))
        for _ in range(_MOST_PASSES):
            if not _needs_other_columns(attempt):
                errors = estimate_errors(attempt)
                if _is_good_enough(attempt, errors):
                    return attempt.factorization(vouched_digits(attempt, errors))
            conditioner, norms = _refined(attempt), attempt.working_norms
            del attempt  # its p×p arrays make room for the next one's
            attempt = Attempt(rows, conditioner, norms)
        return attempt.factorization(vouched_digits(attempt, estimate_errors(attempt)))


def _needs_other_columns(attempt: Attempt) -> bool:
    tolerated = WEAK_GROWTH if attempt.is_small else TOLERATED_GROWTH
    return attempt.most_growth > tolerated or attempt.is_stale


def _is_good_enough(attempt: Attempt, errors: Errors) -> bool:
    precise, size = attempt.conditioner.precise, np.abs(attempt.solution[1])
    if attempt.is_small:
        allowed = (_SMALL_ERROR if precise else _SMALL_FIRST_ERROR) * size
        allowed_relative = _SMALL_RELATIVE_ERROR
    else:
        allowed = TOLERATED_ERROR * np.maximum(size, attempt.standard_errors)
        allowed_relative = TOLERATED_RELATIVE_ERROR
    is_met = errors.relative <= allowed_relative and bool((errors.coef <= allowed).all())
    if precise:
        return is_met or _has_stalled(attempt)
    # Only double-double can confirm that nothing is left of the response.
    vanished = not attempt.ssr and attempt.spare_rows > 0 and attempt.norms[-1]
    return is_met and not vanished


def _has_stalled(attempt: Attempt) -> bool:
    """Whether another pass in double-double would find nothing to remove."""
    fitted = float(np.linalg.norm(attempt.response_products[:-1] @ attempt.inverse))
    return bool(fitted <= max(attempt.resolution, _STALLED_SHARE * attempt.ssr**0.5))


def _refined(attempt: Attempt) -> Conditioner:
    """The columns to measure in the next pass."""
    weak, size = np.flatnonzero(attempt.growth > WEAK_GROWTH), len(attempt.norms)
    remainders = np.zeros((size, len(weak) + 1))
    remainders[:-1, :-1] = attempt.sweep.remainders(weak)
    remainders[:, -1] = attempt.projection[0]
    precise = attempt.is_small or len(attempt.conditioner.weak) > 0
    conditioner = attempt.conditioner.refined(np.append(weak, size - 1), remainders, precise)
    if attempt.is_stale:
        return conditioner.without(attempt.dependent, attempt.null(attempt.dependent))
    return conditioner
