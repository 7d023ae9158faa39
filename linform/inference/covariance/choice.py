"""From the caller's ``cov_type``, ``cov_kwds`` and ``use_t`` to a fit's `Covariance`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linform.data.alignment import name_of
from linform.data.changes import compared_once
from linform.data.pickled import own_series
from linform.design.rows import Rows
from linform.errors import DataError, LinformError, LinformWarning, listing
from linform.inference.covariance.covariance import Covariance
from linform.inference.covariance.instrument_tests import (
    check_sandwich,
    first_stage_f,
    strength_notes,
)
from linform.inference.covariance.own_dummies import cancelled_direction
from linform.inference.covariance.sandwich import SANDWICHES, Sandwich, sum_meat
from linform.inference.covariance.satterthwaite import Satterthwaite
from linform.inference.estimate import Estimate

_NONROBUST = "nonrobust"


@dataclass(frozen=True, eq=False)
class CovarianceChoice:
    """The caller's options, checked. No ``sandwich`` stands for the classical s²(XᵀWX)⁻¹."""

    sandwich: Sandwich | None = None
    use_t: bool = True

    @classmethod
    def of(
        cls, cov_type: Any, cov_kwds: Any, use_t: Any, cluster: Any = None
    ) -> "CovarianceChoice":
        return cls(_sandwich(cov_type, cov_kwds, cluster), checked_use_t(use_t))

    @classmethod
    def behind(cls, covariance: Covariance) -> "CovarianceChoice":
        """The choice that gave this covariance. A loaded fit does not remember it."""
        return cls.of(covariance.kind, covariance.settings, covariance.use_t)

    def aligned(self, rows: Rows) -> tuple[Rows, "CovarianceChoice"]:
        """The rows and the choice in a form that holds for any subset of the rows."""
        if self.sandwich is None:
            return rows, self
        rows, sandwich = self.sandwich.aligned(rows)
        return rows, replace(self, sandwich=sandwich)

    @compared_once()
    def covariance_of(self, estimate: Estimate) -> Covariance:
        if not estimate.design.instruments:
            return self._of_coefficients(estimate)
        check_sandwich(self.sandwich)
        covariance = self._of_coefficients(estimate.on_joint_rows() if self.sandwich else estimate)
        if not estimate.withheld:
            covariance.first_stage_f = first_stage_f(estimate, self.sandwich)
            covariance.notes += tuple(strength_notes(covariance.first_stage_f))
        return covariance

    def _of_coefficients(self, estimate: Estimate) -> Covariance:
        sandwich, df = self.sandwich, np.nan if estimate.is_wide else estimate.df_resid
        if sandwich is None:
            return Covariance(_NONROBUST, _NONROBUST, None, df, self.use_t)
        kind, settings = sandwich.kind, sandwich.options
        if estimate.withheld:
            return Covariance(kind, kind, None, df, self.use_t, settings=settings)
        meat, principal = sum_meat(sandwich, estimate)
        covariance = Covariance(
            kind=kind,
            description=meat.description,
            meat=meat.matrix,
            df=df if meat.df is None else meat.df,
            use_t=self.use_t,
            undefined=meat.undefined,
            cancelled=cancelled_direction(estimate, meat),
            principal=principal,
            settings=settings,
        )
        if meat.score_covariances is not None:
            root = estimate.least_squares.root
            covariance.satterthwaite = Satterthwaite.of(meat.score_covariances, root)
        covariance.notes = tuple(map(LinformWarning, sandwich.notes(estimate, covariance)))
        return covariance


CLASSICAL = CovarianceChoice()


def for_pickle(estimate: Estimate, covariance: Covariance) -> tuple[Estimate, Covariance]:
    """The clusters or the time become columns of the rows, so that only their used part is kept."""
    rows, settings = estimate.origin, dict(covariance.settings)
    if rows is None:
        return estimate, covariance
    if not rows.source.refers_to_files:
        with suppress(DataError):  # a summary needs this, and the pickle may get no rows
            estimate = replace(estimate, log_weights=estimate.log_weight_sum)
    if "groups" in settings:
        names = []
        for values in settings["groups"]:
            rows, name = _as_column(rows, "groups", values)
            names.append(name)
        settings["groups"] = names
    if settings.get("time") is not None:
        rows, settings["time"] = _as_column(rows, "time", settings["time"])
    covariance = replace(covariance, settings=settings, pickles_settings=True, first_stages=None)
    return replace(estimate, origin=rows), covariance


def _as_column(rows: Rows, role: str, values: Any) -> tuple[Rows, Any]:
    try:
        return rows.with_column(name_of(values) or role, values)
    except DataError:
        # They are the used rows' own labels, or else the data has been edited since.
        return rows, own_series(values)


def checked_use_t(use_t: Any) -> bool:
    """None, statsmodels' default, stands for ours."""
    if not isinstance(use_t, bool | np.bool_ | None):
        raise LinformError(f"use_t must be True or False, not {use_t!r}.")
    return use_t is None or bool(use_t)


def _sandwich(cov_type: Any, cov_kwds: Any, cluster: Any) -> Sandwich | None:
    """Check the options, without reading any rows. None stands for the classical covariance."""
    kinds = (_NONROBUST, *SANDWICHES)
    wanted = cov_type.lower() if isinstance(cov_type, str) else None
    kind = next((kind for kind in kinds if kind.lower() == wanted), None)
    if kind is None:
        raise LinformError(
            f"cov_type must be one of {listing(map(repr, kinds), len(kinds))}, not {cov_type!r}."
        )
    if not isinstance(cov_kwds, Mapping | None):
        raise LinformError(
            'cov_kwds must be a dict, such as {"groups": "firm"} or {"maxlags": 4}, '
            f"not a {type(cov_kwds).__name__}."
        )
    if cluster is not None:
        return _clustered(kind, cov_kwds or {}, cluster)
    if kind in SANDWICHES:
        return SANDWICHES[kind](kind, cov_kwds or {})
    if cov_kwds:
        raise LinformError(
            f"cov_kwds has {listing(map(repr, cov_kwds))}, which the default covariance would "
            'ignore. Add cov_type="cluster" for groups, or cov_type="HAC" for maxlags.'
        )
    return None


def _clustered(kind: str, options: Mapping[str, Any], cluster: Any) -> Sandwich:
    """``cluster=`` stands for the option ``groups``, and by default for ``cov_type="cluster"``."""
    kind = "cluster" if kind == _NONROBUST else kind
    if "groups" not in SANDWICHES[kind].keywords:
        raise LinformError(
            f"cov_type={kind!r} takes no clusters. Remove cov_type for clustered errors, which "
            "allow for unequal variances too, or remove cluster=."
        )
    if "groups" in options:
        raise LinformError('cluster= and cov_kwds["groups"] both give the clusters. Remove one.')
    return SANDWICHES[kind](kind, {**options, "groups": cluster})
