"""Whether one fit is a special case of another, on the same rows.

Names cannot tell: ``total`` lies within ``a + b``, and ``x`` may hold other values in another
frame. So each fit is *sketched*: its rows get signs that depend only on their positions, and are
added into a few buckets. Linear relations among columns survive that, and no new ones appear.
This is the count sketch of Clarkson and Woodruff (2013).
"""

from collections.abc import Iterable
from functools import partial
from math import isclose

import numpy as np

from linform.arrays import EPS, Floats, Indices
from linform.data.changes import compared_once
from linform.errors import LinformError, LinformWarning, counted, warn
from linform.inference.covariance.covariance import Covariance
from linform.inference.estimate import Estimate
from linform.linalg.partitions import Partition
from linform.linalg.projection import Projection

_SPARE_BUCKETS = 64
# The share of a column that may lie outside a model which is said to hold it.
_OUTSIDE = 1e-6
_SAME = 1e-9
_SAME_ROWS = "Fit both to the same rows, in the same order and with the same weights."


@compared_once()
def nested_step(smaller: Estimate, larger: Estimate, order_remedy: str) -> tuple[float, float]:
    """The sum of squares and the degrees of freedom that the larger fit adds."""
    for estimate in (smaller, larger):
        require_least_squares(estimate, "Comparing fits")
    _require_same_totals(smaller, larger)
    formulas = f"{smaller.design.formula!r}", f"{larger.design.formula!r}"
    if smaller.n_parameters > larger.n_parameters:
        raise LinformError(
            f"{formulas[0]} is the larger model, so it is not nested in {formulas[1]}. "
            f"{order_remedy}"
        )
    if not _is_within(smaller, larger):
        raise LinformError(
            f"{formulas[0]} is not nested in {formulas[1]}: it has a column that the larger model "
            "cannot reproduce on these rows, so an F test does not apply. Compare them by aic or "
            "with lf.cross_validate."
        )
    df = smaller.df_resid - larger.df_resid
    gain = max(smaller.least_ssr - larger.least_ssr, 0.0) if df else 0.0
    return gain, df


def require_least_squares(estimate: Estimate, task: str) -> None:
    estimate.require_one_stage(task, "Test terms or constraints with f_test.")
    if estimate.is_wide or not estimate.solution.has_inference:
        raise LinformError(f"{task} needs a least-squares fit with its rank. {estimate.withheld}")


def warn_if_robust(covariances: Iterable[Covariance], test: str) -> None:
    if robust := {covariance.kind for covariance in covariances} - {"nonrobust"}:
        warn(
            LinformWarning(
                f"{test} compares sums of squares, which assumes independent errors of equal "
                f"variance, and ignores cov_type={min(robust)!r}. For robust tests use f_test, "
                "or anova_lm(fit, typ=2)."
            )
        )


def _require_same_totals(first: Estimate, second: Estimate) -> None:
    if first.nobs != second.nobs:
        raise LinformError(
            f"The fits were made on different rows ({first.nobs:,} and "
            f"{counted(second.nobs, 'row')}), so they cannot be compared. If missing values are "
            "the cause, drop those rows first: data.dropna(subset=[the larger model's columns])."
        )
    ours, theirs = first.response, second.response
    same = (
        isclose(ours.weight, theirs.weight, rel_tol=_SAME)
        and isclose(ours.centered, theirs.centered, rel_tol=_SAME)
        and abs(ours.mean - theirs.mean) <= _response_slack(first) / ours.weight**0.5
    )
    if not same:
        raise _different_rows(first, second)


def _response_slack(estimate: Estimate) -> float:
    """The norm by which rounding can set two copies of the response apart."""
    return float(
        _SAME * estimate.response.centered**0.5 + 64 * EPS * estimate.response.uncentered**0.5
    )


def _different_rows(first: Estimate, second: Estimate) -> LinformError:
    responses = first.design.response.code, second.design.response.code
    if responses[0] != responses[1]:
        return LinformError(
            f"The fits have different responses ({' and '.join(responses)}), so their sums of "
            "squares cannot be compared. Fit both to the same response."
        )
    return LinformError(
        f"The fits were made on different rows or weights, so they cannot be compared. {_SAME_ROWS}"
    )


def _is_within(smaller: Estimate, larger: Estimate) -> bool:
    fewer, more = ({factor.name for factor in each.design.absorbed} for each in (smaller, larger))
    if fewer != more:
        # The columns are then less different effects, so only their names can tell.
        if fewer < more and set(smaller.design.names) <= {"Intercept", *larger.design.names}:
            return True
        raise LinformError(
            "Fits that absorb different factors can be compared only if the larger has every "
            "absorbed factor and every column of the smaller. Compare them by aic instead."
        )
    loaded = smaller.origin is None or larger.origin is None
    if loaded and set(smaller.design.names) <= set(larger.design.names):
        return True
    buckets, mean = 2 * larger.rank + _SPARE_BUCKETS, larger.response.mean
    (inner, response), (outer, other_response) = (
        _sketch(estimate, buckets, mean) for estimate in (smaller, larger)
    )
    if np.linalg.norm(response - other_response) > 2 * _response_slack(larger):
        raise _different_rows(smaller, larger)
    if not inner.size:
        return True
    # R's last block holds what the larger model leaves of the smaller one's columns.
    outside = np.asarray(np.linalg.qr(np.hstack([outer, inner]), "r"))[larger.rank :, larger.rank :]
    return bool(np.linalg.norm(outside, axis=0).max() <= _OUTSIDE)


def _sketch(estimate: Estimate, buckets: int, mean: float) -> tuple[Floats, Floats]:
    """Of the orthonormal columns, and of the response less ``mean``."""
    least_squares = estimate.least_squares
    projection = least_squares.projection()
    summarise = partial(_part_sketch, projection=projection, buckets=buckets)
    sums = estimate.rows.sum(summarise, summary_size=len(projection.basis) * buckets)
    response = least_squares.response_coef(less=mean) @ sums
    return sums.T @ projection.basis[:, least_squares.kept], response


def _part_sketch(part: Partition, projection: Projection, buckets: int) -> Floats:
    sums = np.zeros((len(projection.basis), buckets))
    for block in projection.blocks(part):
        places = part.start + block.positions
        block.add_by_group(sums, places % buckets, block.whiten(_scattered(places)))
    return sums


def _scattered(places: Indices) -> Floats:
    """For each position, a number without pattern: between 1/2 and 3/2 in size, of either sign."""
    mixed = (places.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed ^= mixed >> np.uint64(29)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    uniform = mixed.view(np.int64) * 2.0**-63
    scattered: Floats = uniform + np.copysign(0.5, uniform)
    return scattered
