"""Fits every group: in one batch where that is accurate, and the rest separately.

A group is fitted separately if:

- the batch's second pass is not accurate enough;
- it is the first to get some kind of warning or refusal, which only a whole fit can word;
- a dependency involves a named reference level, or a column is too far from zero to judge one;
- it has its own levels of a large factor, or absorbed effects, for which it drops its own
  singletons;
- the solver is ``pinv`` or ``normal``, and the group lacks a level or would need the second pass;
- the solver is any other than these and ``qr``, or the errors are two-way clustered, CR2 or HAC;
- under robust errors, it has a leverage near 1 or a variance near 0, as under clusters where there
  is a factor and no more clusters than columns;
- there are over about 400 columns, or at most 8 groups and 10,000 rows in all.

On Parquet and Dask, the second pass, HC errors and a factor of over 20 levels each add a pass, and
clusters two. Groups with dependent columns take those again, and exact fits up to three more. A
pass sums about 8 million cross-products, so very many wide groups take several.
Separate groups come to the calling process a million rows a pass; a larger one is fitted where it
lies.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Indices
from linform.data.alignment import name_of
from linform.data.changes import compared_once
from linform.design.rows import Rows
from linform.errors import (
    DataError,
    LinformError,
    LinformWarning,
    MissingDataWarning,
    counted,
    listing,
)
from linform.groups.batch import BatchFits, batch_warnings, fit_batch
from linform.groups.keys import Groups, find_groups, in_groups
from linform.groups.levels import sparse_factors, without_constant_factors
from linform.groups.separate import GroupSummary, SeparateFits
from linform.inference.covariance.choice import CovarianceChoice
from linform.inference.regression import regress
from linform.solvers import Solver


@dataclass(frozen=True, eq=False)
class GroupRegressions:
    """Each group's code is among the ``batch.solved``, the ``separate`` or the ``failures``.

    Attributes
    ----------
    titles
        What the user calls each key column.
    warned
        For each kind of warning, the groups that the batch found to get it.
    fitter
        Gives any group's whole fit.
    """

    rows: Rows
    groups: Groups
    titles: list[str]
    errors: CovarianceChoice
    batch: BatchFits
    separate: dict[int, GroupSummary]
    failures: dict[int, str]
    warned: dict[type[LinformWarning], Indices]
    fitter: SeparateFits

    def __getstate__(self) -> dict[str, Any]:
        """Without the rows that lack a key, or whose group has no fit."""
        has_fit = np.append(self.batch.solved, False)
        has_fit[list(self.separate)] = True
        groups = replace(self.groups, labels=self.groups.labels.trimmed())
        rows = self.rows.subset(partial(in_groups, groups, has_fit))
        return vars(self) | {"rows": rows, "groups": groups, "fitter": self.fitter.on(rows, groups)}

    @property
    def notes(self) -> list[LinformWarning]:
        """The caller issues them. There is one of each kind, however many groups it concerns."""
        rows, groups = self.rows, self.groups
        notes = list(rows.notes)
        if groups.unkeyed and rows.missing == "warn":
            remedy = (
                'Such rows are in no fit. Fill it in to keep them; missing="drop" silences this.'
            )
            notes.append(MissingDataWarning(f"{_unkeyed(groups, self.titles)} {remedy}"))
        for kind, messages in self._warnings_by_kind().items():
            codes = {*messages, *self.warned.get(kind, np.zeros(0, int)).tolist()}
            notes.append(kind(_concerning(groups, codes, messages, "got a warning")))
        if self.failures:
            outcome = "could not be fitted (see .failures)"
            notes.append(LinformWarning(_concerning(groups, self.failures, self.failures, outcome)))
        return notes

    def _warnings_by_kind(self) -> dict[type[LinformWarning], dict[int, str]]:
        """Those of the separate fits."""
        found: dict[type[LinformWarning], dict[int, str]] = {}
        shared = {str(note) for note in self.rows.notes}
        for code, summary in self.separate.items():
            for note in summary.notes:
                if str(note) not in shared:
                    found.setdefault(type(note), {}).setdefault(code, str(note))
        return found


@compared_once()
def regress_by(rows: Rows, by: Any, solver: Solver, errors: CovarianceChoice) -> GroupRegressions:
    """What `regress` does, for each of the groups that ``by`` names."""
    keys, columns = _keys(by, rows.source.columns), []
    for key in keys:
        rows, column = rows.with_column("by", key)
        columns.append(column)
    rows.keys += tuple(columns)
    rows, errors = errors.aligned(rows)
    groups, titles = find_groups(rows, columns), [name_of(key) or "group" for key in keys]
    _refuse_unkeyed(groups, titles, rows.missing)

    rows, own_levels = without_constant_factors(rows, sparse_factors(rows, groups))
    if own_levels:
        rows.check_finite()
        batch = BatchFits.unsolved(len(groups))
    else:
        if rows.is_wide and getattr(solver, "is_least_squares", False):
            regress(rows, solver)  # refuses, as it would for each group
        batch = fit_batch(rows, groups, solver, errors)
    warned = batch_warnings(rows, groups, batch)
    for codes in warned.values():
        batch.solved[codes[:1]] = False  # its separate fit words the warning
    fitter = SeparateFits(rows, groups, own_levels, solver, errors)
    refused = np.flatnonzero(batch.single_cluster)  # all for the reason that the first one gets
    separate, failures = fitter.summarise(np.setdiff1d(np.flatnonzero(~batch.solved), refused[1:]))
    failures |= {code: failures[int(refused[0])] for code in refused.tolist()}
    failures = dict(sorted(failures.items()))
    return GroupRegressions(rows, groups, titles, errors, batch, separate, failures, warned, fitter)


def _keys(by: Any, columns: Sequence[str]) -> list[Any]:
    """``by`` is one key or a list of them. Each is a column's name, or a label per row."""
    if isinstance(by, pd.DataFrame):
        return _keys([column for _, column in by.items()], columns)
    if isinstance(by, pd.Index) and len(by) <= len(columns) and by.isin(columns).all():
        by = list(by)
    if not isinstance(by, list | tuple):
        return [by]
    names = [each for each in by if isinstance(each, str)]
    repeats = len(set(names)) < len(names)
    if not by or (repeats and set(names) <= set(columns)):
        raise LinformError("by must name a column, or list several different ones.")
    is_several = all(isinstance(each, str) or pd.api.types.is_list_like(each) for each in by)
    return list(by) if is_several and not repeats else [by]


def _refuse_unkeyed(groups: Groups, titles: list[str], missing: str | None) -> None:
    if not len(groups):
        remedy = "No group is left. Fill it in, or group by another column."
        raise DataError(f"{_unkeyed(groups, titles)} {remedy}")
    if groups.unkeyed and missing == "raise":
        remedy = 'Fill it in, or pass missing="drop" to leave those rows out.'
        raise DataError(f"{_unkeyed(groups, titles)} {remedy}")


def _unkeyed(groups: Groups, titles: list[str]) -> str:
    return (
        f"The group ({' or '.join(titles)}) is missing in {counted(groups.unkeyed, 'row')} "
        f"(index {listing(groups.unkeyed_rows)})."
    )


def _concerning(
    groups: Groups, codes: Collection[int], messages: Mapping[int, str], outcome: str
) -> str:
    """Names the groups of all ``codes``, and gives the first of the ``messages``."""
    first = min(messages)
    return (
        f"{len(codes):,} of {counted(len(groups), 'group')} "
        f"({listing(repr(groups.keys[code]) for code in sorted(codes))}) {outcome}. "
        f"For {groups.keys[first]!r}: {messages[first]}"
    )
