"""How much each row moves the fit, by closed forms for leaving it out.

`RowInfluence` measures blocks of rows. `Influence`, which ``Fit.get_influence`` returns, gives its
measures under statsmodels' names.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from linform.arrays import Floats, Indices
from linform.design.part import Part
from linform.errors import LinformError
from linform.inference.estimate import Estimate
from linform.inference.leverage import ExtremeRows, extreme_rows
from linform.linalg.blocks import Block
from linform.linalg.partitions import Partition
from linform.linalg.projection import Projection


@dataclass(frozen=True, eq=False)
class RowInfluence:
    """What the measures need of a fit. It holds no rows, so it can travel to workers.

    Attributes
    ----------
    ssr
        NaN where residuals cannot be judged: the fit is exact, or its inference is withheld.
    root
        The factorisation's, with NaN for the coefficients that are not identified.
    """

    projection: Projection
    extreme: ExtremeRows | None
    ssr: float
    n_parameters: float
    df_resid: float
    root: Floats

    @classmethod
    def of(cls, estimate: Estimate) -> "RowInfluence":
        least_squares = estimate.least_squares
        projection = least_squares.projection()
        extreme = extreme_rows(estimate.rows, projection, estimate.least_ssr)
        ssr = np.nan if estimate.withheld or not estimate.least_ssr else estimate.least_ssr
        root = np.where(estimate.identified[:, None], least_squares.root, np.nan)
        return cls(projection, extreme, ssr, estimate.n_parameters, estimate.df_resid, root)

    @cached_property
    def coef_shifts(self) -> Floats:
        """Features by coefficients: ``(XᵀX)⁻¹ x`` for a row."""
        return self.projection.basis @ self.root.T

    def blocks(self, part: Partition, positions: Indices | None = None) -> Iterator[Block]:
        return self.projection.blocks(part, positions)

    def measure(self, part: Partition, block: Block) -> "BlockInfluence":
        return BlockInfluence(self, part, block)

    def collect(self, part: Part, names: Sequence[str]) -> Floats:
        """The named measures one under another, with a column for each row of the part."""
        sizes = [len(self.root) if name.startswith("dfbeta") else 1 for name in names]
        values = np.empty((sum(sizes), len(part)))
        by_name = dict(zip(names, np.split(values, np.cumsum(sizes)[:-1]), strict=True))

        def fill(some: Part) -> None:
            for block in self.blocks(some):
                measures = self.measure(some, block)
                for name, rows in by_name.items():
                    rows[:, block.rows] = getattr(measures, name)

        part.by_range(fill)
        return values


class BlockInfluence:
    """One block's measures, each computed on first use. Read them before the next block.

    All follow from the leverage h and the deleted residual √w·e / (1 - h), as in Belsley, Kuh and
    Welsch (1980), chapter 2. Each is (rows,), but for ``dfbeta`` and ``dfbetas``, (p, rows).
    """

    def __init__(self, influence: RowInfluence, part: Partition, block: Block) -> None:
        self._fit, self._block = influence, block
        self.resid = influence.projection.residuals(block)
        self.hat_diag = influence.projection.leverage(block).clip(0, 1)
        self._gaps = 1 - self.hat_diag
        self._held = None if influence.extreme is None else influence.extreme.find(part, block)
        if influence.extreme is not None and self._held is not None:
            numbers, positions = self._held
            gaps = influence.extreme.gaps[numbers]
            self.hat_diag[positions[gaps == 0]] = 1
            self._gaps[positions] = np.where(gaps > 0, gaps, np.nan)

    @cached_property
    def standard_resid(self) -> Floats:
        return self._where_weighted(self._deleted * np.sqrt(self._gaps) / self._sigma)

    @cached_property
    def student_resid(self) -> Floats:
        return self._where_weighted(self._externally(self._deleted * np.sqrt(self._gaps)))

    @cached_property
    def dffits_internal(self) -> Floats:
        values: Floats = self._deleted * np.sqrt(self.hat_diag) / self._sigma
        return values

    @cached_property
    def dffits(self) -> Floats:
        return self._externally(self._deleted * np.sqrt(self.hat_diag))

    @cached_property
    def cooks_d(self) -> Floats:
        values: Floats = np.square(self.dffits_internal) / (self._fit.n_parameters or np.nan)
        return values

    @cached_property
    def resid_press(self) -> Floats:
        weights = self._block.weights
        if weights is None:
            return self._deleted
        return np.divide(self._deleted, np.sqrt(weights), out=self.resid.copy(), where=weights > 0)

    @cached_property
    def dfbeta(self) -> Floats:
        values: Floats = self._block.times(self._fit.coef_shifts)
        return values * self._block.whiten(self._deleted)

    @cached_property
    def dfbetas(self) -> Floats:
        return self._externally(self.dfbeta / np.linalg.norm(self._fit.root, axis=1)[:, None])

    @cached_property
    def sigma2_not_obsi(self) -> Floats:
        ssr = self._with_extreme_rows(
            self._fit.ssr - np.square(self._deleted) * self._gaps, "deleted_ssr"
        )
        weights = self._block.weights
        # Leaving out a row without weight costs no degree of freedom.
        df = self._fit.df_resid - (1 if weights is None else np.where(weights > 0, 1, 0))
        values: Floats = ssr / np.where((df > 0) & (self._fit.ssr > 0), df, np.nan)
        return values

    @cached_property
    def cov_ratio(self) -> Floats:
        with np.errstate(over="ignore"):
            values: Floats = (
                self.sigma2_not_obsi / self._sigma**2
            ) ** self._fit.n_parameters / self._gaps
        return values

    @cached_property
    def _deleted(self) -> Floats:
        return self._with_extreme_rows(self._block.whiten(self.resid) / self._gaps, "deleted")

    @property
    def _sigma(self) -> float:
        return float(np.sqrt(self._fit.ssr / max(self._fit.df_resid, 1)))

    def _with_extreme_rows(self, values: Floats, name: str) -> Floats:
        if self._held is not None:
            numbers, positions = self._held
            values[positions] = getattr(self._fit.extreme, name)[numbers]
        return values

    def _externally(self, values: Floats) -> Floats:
        # Infinite if the other rows are fitted exactly.
        with np.errstate(divide="ignore", invalid="ignore"):
            scaled: Floats = values / np.sqrt(self.sigma2_not_obsi)
        return scaled

    def _where_weighted(self, values: Floats) -> Floats:
        """A row without weight has no variance to judge its residual by."""
        weights = self._block.weights
        return values if weights is None else np.where(weights > 0, values, np.nan)


_SUMMARY = ["cooks_d", "standard_resid", "hat_diag", "dffits_internal", "student_resid", "dffits"]


class Influence:
    """Leverage, studentised residuals and the effect of leaving out each row.

    The names are those of statsmodels' ``OLSInfluence``. Each is an array in the order of
    ``fit.resid``, or on Dask a lazy collection. Weighted fits are judged by their weighted
    residuals. A row with leverage 1 cannot be left out, and has NaN for all but its leverage.

    With r = √w·resid, s² the fit's ``scale``, s₍ᵢ₎² the same without the row, and k the rank:

    - ``hat_matrix_diag``: h = w·xᵀ(XᵀWX)⁻¹x.
    - ``resid_studentized_internal`` and ``resid_studentized``: t = r / (s·√(1 - h)).
    - ``resid_studentized_external``: the same with s₍ᵢ₎.
    - ``cooks_distance``: t²·h / (k·(1 - h)), and its p-values under F.
    - ``dffits``, ``dffits_internal``: each studentised residual · √(h / (1 - h)), and the cutoff
      2√(k/N).
    - ``dfbeta``: the coefficients less those without the row. ``dfbetas``: that over the standard
      error that s₍ᵢ₎ gives, or NaN for a coefficient that is not identified.
    - ``resid_press``: resid / (1 - h). ``sigma2_not_obsi``: s₍ᵢ₎². ``cov_ratio``: (s₍ᵢ₎² / s²)ᵏ /
      (1 - h).

    A row of zero weight has no influence, and NaN studentised residuals. For an extreme row, 1 - h
    and s₍ᵢ₎² would cancel, so they are computed from the other rows.

    Examples
    --------
    >>> influence = lf.ols("price ~ size + bedrooms", houses).fit().get_influence()
    >>> frame = influence.summary_frame()
    >>> bool(frame["cooks_d"].max() < 1), round(float(influence.hat_matrix_diag.sum()), 9)
    (True, 3.0)
    """

    def __init__(self, estimate: Estimate) -> None:
        if estimate.withheld and (estimate.df_resid > 0 or not estimate.solution.has_inference):
            raise LinformError(f"Influence needs a least-squares fit. {estimate.withheld}")
        self._estimate, self._rows = estimate, estimate.rows
        self.nobs, self.k_vars = estimate.nobs, estimate.n_parameters

    def __repr__(self) -> str:
        return f"<Influence of {self.nobs:,} rows on {self._estimate.design.formula}>"

    def summary_frame(self) -> pd.DataFrame:
        """DFBETAS (``dfb_`` and each column's name), then the measures that have one value."""
        columns = [f"dfb_{name}" for name in self._estimate.design.names] + _SUMMARY
        return self._frame(["dfbetas", *_SUMMARY], columns)

    @cached_property
    def hat_matrix_diag(self) -> Floats:
        """The leverages. They sum to the rank."""
        return self._values("hat_diag")

    @cached_property
    def resid_studentized_internal(self) -> Floats:
        """Each residual over its standard error."""
        return self._values("standard_resid")

    @property
    def resid_studentized(self) -> Floats:
        """The same as ``resid_studentized_internal``."""
        return self.resid_studentized_internal

    @cached_property
    def resid_studentized_external(self) -> Floats:
        """Each residual over its standard error, with the noise measured on the other rows."""
        return self._values("student_resid")

    @cached_property
    def resid_press(self) -> Floats:
        """Each row's error of prediction from the fit without it."""
        return self._values("resid_press")

    @cached_property
    def sigma2_not_obsi(self) -> Floats:
        """The residual variance of the fit without each row."""
        return self._values("sigma2_not_obsi")

    @cached_property
    def cov_ratio(self) -> Floats:
        """The determinant of the coefficients' covariance without each row, over that with it."""
        return self._values("cov_ratio")

    @cached_property
    def cooks_distance(self) -> tuple[Floats, Floats]:
        """Cook's distances, and the tail probability of each under F."""
        distances = self._values("cooks_d")
        return distances, fdtrc(self.k_vars, self._estimate.df_resid, distances)

    @cached_property
    def dffits(self) -> tuple[Floats, float]:
        """How far each row moves its own fitted value, in standard errors; and the usual cutoff."""
        return self._values("dffits"), self._dffits_cutoff

    @cached_property
    def dffits_internal(self) -> tuple[Floats, float]:
        """``dffits`` with the noise measured on all rows."""
        return self._values("dffits_internal"), self._dffits_cutoff

    @cached_property
    def dfbeta(self) -> Floats:
        """Rows by coefficients: how far each row moves each coefficient."""
        return _array(self._frame(["dfbeta"], self._estimate.design.names))

    @cached_property
    def dfbetas(self) -> Floats:
        """``dfbeta`` in standard errors."""
        return _array(self._frame(["dfbetas"], self._estimate.design.names))

    @cached_property
    def _influence(self) -> RowInfluence:
        return RowInfluence.of(self._estimate)

    @cached_property
    def _dffits_cutoff(self) -> float:
        return float(2 * np.sqrt(self.k_vars / self.nobs))

    def _values(self, name: str) -> Floats:
        return _array(self._per_row(partial(_one, name=name)))

    def _frame(self, names: Sequence[str], columns: Sequence[str]) -> Any:
        return self._per_row(partial(_several, names=names, columns=columns))

    def _per_row(self, compute: Callable[..., Any]) -> Any:
        influence = self._influence
        placed = influence.extreme is not None
        return self._rows.per_row(partial(compute, influence=influence), placed=placed)


def _one(part: Part, influence: RowInfluence, name: str) -> Floats:
    values: Floats = influence.collect(part, [name])[0]
    return values


def _several(
    part: Part, influence: RowInfluence, names: Sequence[str], columns: Sequence[str]
) -> dict[str, Floats]:
    return dict(zip(columns, influence.collect(part, names), strict=True))


def _array(values: Any) -> Floats:
    """A lazy collection stays as it is."""
    array: Floats = np.array(values) if isinstance(values, pd.Series | pd.DataFrame) else values
    return array
