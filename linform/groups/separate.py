"""Fits one group at a time, as `regress` fits any rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from linform.arrays import Floats, Indices, Mask
from linform.design.gathering import GATHERED_ROWS, gathered
from linform.design.part import Part
from linform.design.rows import Rows
from linform.errors import LinformError, LinformWarning, MissingDataWarning
from linform.groups.keys import Groups, in_groups
from linform.groups.levels import OwnLevels, lost_references, with_own_levels
from linform.inference.covariance.choice import CovarianceChoice
from linform.inference.covariance.covariance import Covariance, coefficient_df, coefficient_values
from linform.inference.estimate import Estimate
from linform.inference.regression import regress
from linform.inference.statistics import glance
from linform.progress import track
from linform.solvers import Solver

# A fit holds several p×p matrices. Of more than this many groups, only the summaries are kept.
_MOST_KEPT = 16


class GroupSummary(NamedTuple):
    """What ``tidy``, ``glance`` and the warnings need of one group's fit.

    ``coefficients`` is (3, p): the estimates, their standard errors and their degrees of freedom,
    which differ among them if ``is_satterthwaite``.
    """

    names: list[str]
    coefficients: Floats
    is_satterthwaite: bool
    statistics: dict[str, float]
    notes: list[LinformWarning]


@dataclass(frozen=True, eq=False)
class _SortedRows:
    """All rows of some groups, in memory. Group g's are at ``order[starts[g] : starts[g + 1]]``."""

    rows: Rows
    holds: Mask
    order: Indices
    starts: Indices

    @classmethod
    def of(cls, rows: Rows, groups: Groups, holds: Mask) -> "_SortedRows":
        (table,) = rows.source.tables()
        codes = groups.codes(table)
        held = np.flatnonzero(holds[codes])
        codes = codes[held]
        starts = np.bincount(codes + 1, minlength=len(groups) + 1).cumsum()
        return cls(rows, holds, held[codes.argsort(kind="stable")], starts)

    def group(self, code: int) -> Rows:
        return self.rows.subset(partial(_at, self.order[self.starts[code] : self.starts[code + 1]]))


class SeparateFits:
    """Fits any group on request, from its own rows.

    A pass over a stream for each group would be ruinous, so many are gathered at once.
    """

    def __init__(
        self,
        rows: Rows,
        groups: Groups,
        own_levels: OwnLevels,
        solver: Solver,
        errors: CovarianceChoice,
    ) -> None:
        self._own_levels = own_levels
        self._rows, self._groups, self._solver, self._errors = rows, groups, solver, errors
        self._gathered: _SortedRows | None = None
        self._kept: dict[int, tuple[Estimate, Covariance]] = {}

    def on(self, rows: Rows, groups: Groups) -> "SeparateFits":
        """The same fits, from other rows. None is gathered or kept yet."""
        return SeparateFits(rows, groups, self._own_levels, self._solver, self._errors)

    def summarise(self, codes: Indices) -> tuple[dict[int, GroupSummary], dict[int, str]]:
        """Fit these groups. Each gets a summary, or else the reason why it has no fit."""
        summaries, failures = {}, {}
        for place, code in enumerate(track(codes.tolist(), "Fitting groups", len(codes))):
            self._fetch(codes[place:])  # data that cannot be read is no one group's failure
            try:
                estimate, covariance = self.regress(code)
            except LinformError as error:
                failures[code] = str(error)
                continue
            summaries[code] = self._summary(estimate, covariance)
            if len(codes) <= _MOST_KEPT:
                self._kept[code] = self._on_source(code, estimate), covariance
        return summaries, failures

    def fit(self, upcoming: Indices) -> tuple[Estimate, Covariance]:
        """The fit of the first of these groups. The others are likely to be asked for next."""
        code = int(upcoming[0])
        if code in self._kept:
            return self._kept[code]
        self._fetch(upcoming)
        estimate, covariance = self.regress(code)
        return self._on_source(code, estimate), covariance

    def regress(self, code: int) -> tuple[Estimate, Covariance]:
        """Fit a group that was fetched."""
        held = None if self._is_too_large(code) else self._gathered
        rows = self._in_source(code) if held is None else held.group(code)
        if self._own_levels:
            rows = rows.under(with_own_levels(rows.design, self._own_levels, code))
        # Measured from the common centre, a far-off group's powers could not be told apart.
        return regress(rows.recentred(), self._solver, self._errors)

    def _summary(self, estimate: Estimate, covariance: Covariance) -> GroupSummary:
        lost = lost_references(self._rows.design, estimate.design)
        notes = (*estimate.notes, *covariance.notes, *lost)
        coef, errors, *_ = coefficient_values(estimate, covariance, alpha=0.05).T
        return GroupSummary(
            estimate.design.names,
            np.array([coef, errors, coefficient_df(estimate, covariance)]),
            covariance.satterthwaite is not None,
            glance(estimate, covariance),
            [note for note in notes if not isinstance(note, MissingDataWarning)],
        )

    def _in_source(self, code: int) -> Rows:
        return self._rows.subset(self._groups.filter(code))

    def _on_source(self, code: int, estimate: Estimate) -> Estimate:
        """Point a gathered group's fit back at the stream, so that it holds no other groups."""
        if self._rows.source.in_memory or self._is_too_large(code):
            return estimate
        own = estimate.rows
        origin = replace(self._in_source(code), design=own.design, unseen=own.unseen)
        return replace(estimate, origin=origin, log_weights=estimate.log_weight_sum)

    def _fetch(self, upcoming: Indices) -> None:
        """Bring the first of these groups into memory, with as many of the next as fit."""
        is_held = self._gathered is not None and self._gathered.holds[upcoming[0]]
        if not (is_held or self._is_too_large(upcoming[0])):
            self._gathered = self._gather(upcoming)

    def _is_too_large(self, code: int) -> bool:
        return not self._rows.source.in_memory and self._groups.sizes[code] > GATHERED_ROWS

    def _gather(self, upcoming: Indices) -> _SortedRows:
        rows, groups = self._rows, self._groups
        holds = np.zeros(len(groups) + 1, bool)  # the last is for the code -1
        if rows.source.in_memory:
            # Often just a few are wanted. A second request sorts them all, so that none follows.
            holds[upcoming if self._gathered is None else slice(-1)] = True
            return _SortedRows.of(rows, groups, holds)
        upcoming = upcoming[groups.sizes[upcoming] <= GATHERED_ROWS]
        holds[upcoming[groups.sizes[upcoming].cumsum() <= GATHERED_ROWS]] = True
        return _SortedRows.of(gathered(rows, partial(in_groups, groups, holds)), groups, holds)


def _at(positions: Indices, part: Part) -> Indices:
    return positions
