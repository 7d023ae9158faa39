"""What ``Model.fit_by`` returns."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Floats, Indices
from linform.data.column_types import in_other_precision
from linform.errors import counted
from linform.fit import Fit
from linform.groups.batch import batch_statistics
from linform.groups.regressions import GroupRegressions
from linform.inference.covariance.covariance import (
    TIDY_COLUMNS,
    Covariance,
    check_alpha,
    tidy_values,
)
from linform.inference.estimate import Estimate


class GroupFits(Mapping[Any, Fit[Any]]):
    """A mapping from each group, in sorted order, to its `Fit`.

    With several key columns a group is a tuple. A `Fit` is built when it is first asked for, so
    `tidy` and `glance` are the quick way to read thousands.

    Examples
    --------
    >>> sized = houses.assign(large=houses["size"] > 2000)
    >>> fits = lf.ols("price ~ size", sized).fit_by("large")
    >>> {group: fit.nobs for group, fit in fits.items()}
    {False: 29, True: 18}
    """

    def __init__(
        self, regressions: GroupRegressions, as_fit: Callable[[Estimate, Covariance], Fit[Any]]
    ) -> None:
        self._regressions, self._as_fit = regressions, as_fit
        self._groups, self._failures = regressions.groups, regressions.failures
        self._codes = np.delete(np.arange(len(self._groups)), list(self._failures))
        self._fits: dict[int, Fit[Any]] = {}

    def __getitem__(self, group: Any) -> Fit[Any]:
        code = self._code(group)
        if code is None:
            raise KeyError(group)
        if code in self._failures:
            raise KeyError(f"The group {group!r} has no fit. {self._failures[code]}")
        if code not in self._fits:
            upcoming = self._codes[self._codes.searchsorted(code) :]
            self._fits[code] = self._as_fit(*self._regressions.fitter.fit(upcoming))
        return self._fits[code]

    def __contains__(self, group: object) -> bool:
        code = self._code(group)
        return code is not None and code not in self._failures

    def __iter__(self) -> Iterator[Any]:
        return map(self._groups.keys.__getitem__, self._codes.tolist())

    def __len__(self) -> int:
        return len(self._codes)

    def __repr__(self) -> str:
        formula, titles = self._regressions.rows.design.formula, self._regressions.titles
        failed = f", and {len(self._failures):,} failed" if self._failures else ""
        return (
            f"<linform GroupFits: {formula}, in {counted(len(self), 'group')} "
            f"by {' and '.join(titles)}{failed}>"
        )

    @property
    def failures(self) -> dict[Any, str]:
        """Each group that has no fit, with the reason."""
        return {self._groups.keys[code]: reason for code, reason in self._failures.items()}

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Every group's ``Fit.tidy``, indexed by term, with the group in leading columns.

        Examples
        --------
        >>> sized = houses.assign(large=houses["size"] > 2000)
        >>> table = lf.ols("price ~ size", sized).fit_by("large").tidy()
        >>> table.loc["size", "large"].tolist()
        [False, True]
        """
        check_alpha(alpha)
        regressions = self._regressions
        codes, names, (coef, errors, df) = _coefficients(regressions)
        values = _tidy_values(coef, errors, df, regressions.errors.use_t, alpha)
        columns = dict(zip(TIDY_COLUMNS, values, strict=True))
        if any(summary.is_satterthwaite for summary in regressions.separate.values()):
            columns["df"] = df
        table = self._keyed(codes, columns)
        table.index = names.rename("term")
        return table

    def glance(self) -> pd.DataFrame:
        """Every group's ``Fit.glance``, with the group in leading columns.

        Examples
        --------
        >>> sized = houses.assign(large=houses["size"] > 2000)
        >>> lf.ols("price ~ size", sized).fit_by("large").glance()[["large", "nobs"]]
           large  nobs
        0  False    29
        1   True    18
        """
        return self._keyed(self._codes, dict(self._statistics.items()))

    @cached_property
    def _statistics(self) -> pd.DataFrame:
        """The groups of the batch share one pass."""
        regressions = self._regressions
        found = batch_statistics(regressions.rows, self._groups, regressions.batch)
        found |= {code: summary.statistics for code, summary in regressions.separate.items()}
        return pd.DataFrame([found[code] for code in self._codes.tolist()])

    @cached_property
    def _code_by_key(self) -> dict[Any, int]:
        keys = self._groups.keys
        return in_other_precision(keys) | {key: code for code, key in enumerate(keys)}

    def _code(self, group: Any) -> int | None:
        codes = self._code_by_key
        if len(self._groups.columns) == 1 and isinstance(group, tuple) and len(group) == 1:
            return codes.get(group, codes.get(group[0]))
        return codes.get(group)

    def _keyed(self, codes: Indices, columns: Mapping[str, Any]) -> pd.DataFrame:
        leading: dict[str, Any] = {}
        for title, labels in zip(
            self._regressions.titles, self._groups.labels.columns, strict=True
        ):
            while title in columns or title in leading:
                title += "_"
            leading[title] = _plain(labels).array.take(codes)
        return pd.DataFrame({**leading, **columns})


def _plain(labels: pd.Series) -> pd.Series:
    """In the type that pandas gives such values, whichever source they were read from."""
    is_plain = isinstance(labels.dtype, pd.CategoricalDtype) or labels.dtype == np.int64
    return labels if is_plain else pd.Series(labels.tolist())


def _coefficients(regressions: GroupRegressions) -> tuple[Indices, pd.Index, Floats]:
    """For the m coefficients of all groups, in order: the group's code, the name, and numbers.

    Those are (3, m): the estimate, its standard error and its degrees of freedom.
    """
    batch, solved = regressions.batch, np.flatnonzero(regressions.batch.solved)
    names = list(regressions.rows.design.names) if len(solved) else []
    codes, places = [solved.repeat(len(names))], [np.tile(np.arange(len(names)), len(solved))]
    coef, errors = batch.coef[solved].ravel(), batch.standard_errors[solved].ravel()
    numbers = [np.array([coef, errors, batch.df[codes[0]]])]
    for code, summary in regressions.separate.items():
        codes.append(np.full(len(summary.names), code))
        places.append(len(names) + np.arange(len(summary.names)))
        numbers.append(summary.coefficients)
        names += summary.names
    order = np.concatenate(codes).argsort(kind="stable")
    index = pd.Index(names).take(np.concatenate(places)[order])
    return np.concatenate(codes)[order], index, np.hstack(numbers).take(order, axis=1)


def _tidy_values(coef: Floats, errors: Floats, df: Floats, use_t: bool, alpha: float) -> Floats:
    """(``TIDY_COLUMNS``, m). Coefficients with equal degrees of freedom share a critical value."""
    values = np.empty((len(TIDY_COLUMNS), len(coef)))
    for shared, chosen in pd.Series(df).groupby(np.nan_to_num(df)).indices.items():
        reference = Covariance("nonrobust", "nonrobust", None, shared, use_t)
        values[:, chosen] = tidy_values(coef[chosen], errors[chosen], reference, alpha).T
    return values
