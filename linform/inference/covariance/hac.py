"""Newey and West's covariance for errors that are correlated along the rows.

Bartlett's weight for two rows is the share of the windows of L + 1 rows that hold both. So the
meat is the sum of squares of the scores' moving sums, and its cost does not grow with L.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from linform.arrays import Floats
from linform.errors import LinformError, counted
from linform.inference.covariance.sandwich import Filling, check_keywords, switch
from linform.inference.estimate import Estimate
from linform.inference.leverage import Projection
from linform.linalg.rows import Part


@dataclass(frozen=True)
class NeweyWest:
    lags: int
    corrected: bool

    @classmethod
    def from_options(cls, kind: str, options: Mapping[str, Any]) -> "NeweyWest":
        check_keywords(kind, options, "maxlags", "use_correction", "kernel")
        if str(options.get("kernel", "bartlett")).lower() != "bartlett":
            raise LinformError(f"The only kernel is 'bartlett', not {options['kernel']!r}.")
        lags = options.get("maxlags")
        whole = isinstance(lags, Real) and not isinstance(lags, bool) and float(lags).is_integer()
        if lags is None or not whole or lags < 0:
            given = f", not {lags!r}" if "maxlags" in options else ""
            raise LinformError(
                f'cov_type="HAC" needs maxlags, a whole number from 0 up{given}. Pass '
                'cov_kwds={"maxlags": L}; a common choice for N rows is int(4 * (N/100) ** (2/9)).'
            )
        return cls(int(lags), switch(options, "use_correction", False))

    def fill(self, estimate: Estimate, projection: Projection, careful: bool) -> Filling:
        if self.lags > estimate.nobs:
            raise LinformError(
                f"maxlags is {self.lags:,}, but the fit has only "
                f"{counted(estimate.nobs, 'row')}. Use fewer lags."
            )
        run = estimate.rows.reduce(partial(_part_run, projection=projection, lags=self.lags))
        correction = estimate.nobs / estimate.df_resid if self.corrected else 1
        description = f"Newey-West (HAC), {counted(self.lags, 'lag')}"
        return Filling(run.squares * (correction / (self.lags + 1)), description)


@dataclass(frozen=True, eq=False)
class _Run:
    """Consecutive rows: their windows' squares, and the scores that neighbours can reach."""

    lags: int
    squares: Floats
    head: Floats
    tail: Floats

    @classmethod
    def of(cls, scores: Floats, lags: int) -> "_Run":
        size, count = scores.shape
        # Every window that holds a row, those that overhang either end included.
        running = np.zeros((size, count + 2 * lags + 1))
        running[:, lags + 1 : lags + 1 + count] = scores
        np.cumsum(running, axis=1, out=running)
        windows = running[:, lags + 1 :] - running[:, : count + lags]
        return cls(lags, windows @ windows.T, scores[:, :lags].copy(), _last(scores, lags))

    def __add__(self, later: "_Run") -> "_Run":
        # The windows across the join hold m rows of this run and L + 1 - m of the later one.
        across = self._running(self.tail[:, ::-1]) @ self._running(later.head)[:, ::-1].T
        return _Run(
            self.lags,
            self.squares + later.squares + across + across.T,
            np.hstack([self.head, later.head])[:, : self.lags],
            _last(np.hstack([self.tail, later.tail]), self.lags),
        )

    def _running(self, scores: Floats) -> Floats:
        padded = np.zeros((len(scores), self.lags))
        padded[:, : scores.shape[1]] = scores
        return padded.cumsum(axis=1)


def _part_run(part: Part, projection: Projection, lags: int) -> _Run:
    run = _Run.of(np.empty((projection.basis.shape[1], 0)), lags)
    for block in projection.blocks(part):
        scores = block.times(projection.basis)
        scores *= block.weigh(projection.residuals(block))
        if block.weights is not None and not block.weights.all():
            # A row without weight takes no place in the order, just as a dropped one.
            scores = scores[:, block.weights > 0]
        run += _Run.of(scores, lags)
    return run


def _last(scores: Floats, count: int) -> Floats:
    return scores[:, max(scores.shape[1] - count, 0) :].copy()
