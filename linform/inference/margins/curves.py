"""The fitted function along some columns, with the others held at typical values."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Floats, Mask
from linform.data.columns import kind_of
from linform.design.learning import new_rows
from linform.design.part import Part
from linform.errors import LinformError, listing
from linform.expressions.nodes import Column, columns_of
from linform.inference.covariance.covariance import Covariance
from linform.inference.estimate import Estimate
from linform.inference.intervals import CriticalValues, MeanVariance, Variance, critical_values
from linform.inference.margins.points import factor_of, points
from linform.inference.prediction import fitted_means
from linform.inference.sampling import sample_rows
from linform.linalg.predictor import Predictor

_RESPONSE = "<response>"
_TYPICAL_ROWS = 100_000
_CANDIDATE_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Curves:
    """The fitted rows' columns and response, and the fit on grids through them."""

    estimate: Estimate
    covariance: Covariance
    data: pd.DataFrame
    response: Floats

    @classmethod
    def of(cls, estimate: Estimate, covariance: Covariance) -> "Curves":
        measure = partial(_columns, names=list(estimate.design.columns))
        frame = sample_rows(estimate.rows, measure, [_RESPONSE]).frame
        return cls(estimate, covariance, frame.drop(columns=_RESPONSE), frame[_RESPONSE].to_numpy())

    def levels(self, name: str) -> list[Any] | None:
        """The values that a discrete column takes. None if it is continuous."""
        if factor := factor_of(self.estimate.design, name):
            return list(factor.levels)
        column = self.data[name]
        absorbed = (node for factor in self.estimate.design.absorbed for node in factor.nodes)
        if any(isinstance(node, Column) and node.name == name for node in absorbed):
            return list(column.dropna().drop_duplicates().sort_values())
        discrete = kind_of(column) in ("label", "boolean")
        return sorted(column.dropna().unique().tolist(), key=str) if discrete else None

    def steps(self, name: str, count: int, follow_data: bool = False) -> pd.Series:
        """Evenly spaced values over a column's range and, if asked, more where the rows crowd."""
        column = self.data[name].dropna()
        low, high = column.min(), column.max()
        if low == high:
            raise LinformError(f"{name} has one value in all rows, so there is no curve along it.")
        if kind_of(column) == "number":
            even = pd.Series(np.linspace(float(low), float(high), count))
        elif isinstance(low, pd.Period):
            # Nothing lies between two periods, so the curve goes through those that occur.
            periods = column.drop_duplicates().sort_values(ignore_index=True)
            even = periods.iloc[np.unique(np.linspace(0, len(periods) - 1, count).astype(int))]
        else:
            even = pd.Series(low + pd.to_timedelta([high - low] * count) * np.linspace(0, 1, count))
            even = even.clip(low, high)
        if not follow_data:
            return even
        crowded = column.iloc[:: max(len(column) // count, 1)]
        return pd.concat([even, crowded]).drop_duplicates().sort_values(ignore_index=True)

    def held(self, varied: list[str], at: Any) -> dict[str, Any]:
        """The other columns' values: as given, else the median or the most common level.

        An absorbed factor is not held, but averaged over, unless one of its columns has a value.
        """
        given = points(self.estimate, at)
        if len(given) != 1 or given.columns.isin(varied).any():
            raise LinformError(
                f"at takes one value for each column to hold fixed, and none for {listing(varied)}."
            )
        design = self.estimate.design
        needed = {*varied, *given, *columns_of(*(each.node for each in design.variables.values()))}
        absorbed = [set(columns_of(*factor.nodes)) for factor in design.absorbed]
        touched = [columns for columns in absorbed if columns & needed]
        needed = needed.union(*touched)
        others = (name for name in self.data if name in needed and name not in varied)
        held = {name: given[name][0] if name in given else self._typical(name) for name in others}
        if self.estimate.predictor.null is None and not touched:
            return held
        return self._consistent(held, [name for name in held if name not in given])

    def on_grid(self, axes: dict[str, Any], held: dict[str, Any], alpha: float) -> Floats:
        """The mean and the half-width of its interval, each with one dimension per axis."""
        critical = critical_values(self.estimate, self.covariance, alpha)
        grid = pd.MultiIndex.from_product(list(axes.values()), names=list(axes)).to_frame(False)
        estimate = self.estimate
        unheld = [name for name in self.data if name not in axes and name not in held]
        averaged = [
            not set(columns_of(*f.nodes)).isdisjoint(unheld) for f in estimate.design.absorbed
        ]
        # Any fitted level will do for a factor that is then averaged over.
        grid = _assigned(grid, held | {name: self.data[name].iloc[0] for name in unheld})
        moments = partial(_moments, estimate.predictor, self._variance(), critical, averaged)
        # A value between the fitted ones may make a level that no row has, as in C(x // 10).
        found = new_rows(estimate.design, grid, unseen="nan").per_row(moments, pad=True)
        # A line that crosses the determined points meets one of them at most.
        if found["mean"].count() < min(len(grid), max(2, len(grid) // 20)):
            new_rows(estimate.design, grid).per_row(moments)  # refuses an unseen level by name
            raise LinformError(
                f"The fit says nothing of changing {listing(axes)} with the other columns held "
                "fixed at these values, as its columns depend on each other. Remove the terms in "
                "fit.aliased, or choose values with at= that keep those dependencies."
            )
        shape = [len(values) for values in axes.values()]
        return np.reshape([found["mean"], found["reach"]], (2, *shape))

    def _variance(self) -> Variance:
        """Where the mean has no interval, the curve can still be drawn."""
        try:
            return MeanVariance.of(self.estimate, self.covariance)
        except LinformError:
            return MeanVariance(None)

    def _consistent(self, held: dict[str, Any], free: list[str]) -> dict[str, Any]:
        """The medians of a, b and a + b do not add up, and the fit says nothing of such a point.

        The ``free`` columns that take part in such an identity then come from one central row.
        """
        rows = self.data.iloc[:: len(self.data) // _CANDIDATE_ROWS + 1].reset_index(drop=True)
        if self._are_determined(_assigned(rows, held)).any():
            return held
        rows = _assigned(rows, {name: held[name] for name in held if name not in free})
        rows = rows[self._are_determined(rows)]
        if rows.empty:
            return held
        distances = np.zeros(len(rows))
        for name in free:
            if self.levels(name) is None:
                distances += np.square(rows[name].rank(pct=True).to_numpy(float) - 0.5)
            else:
                distances += (rows[name] != held[name]).to_numpy(float)
        row = rows.iloc[[distances.argmin()]]
        for name in free:
            if self._are_determined(typical := _assigned(row, {name: held[name]})).all():
                row = typical
        return {name: row[name].iloc[0] for name in held}

    def _are_determined(self, rows: pd.DataFrame) -> Mask:
        compute = partial(fitted_means, predictor=self.estimate.predictor)
        found = new_rows(self.estimate.design, rows, unseen="nan").per_row(compute, pad=True)
        return np.asarray(found.notna())

    def _typical(self, name: str) -> Any:
        column = self.data[name].dropna()
        if len(column) > _TYPICAL_ROWS:
            column = column.iloc[np.random.default_rng(0).integers(len(column), size=_TYPICAL_ROWS)]
        if self.levels(name) is not None:
            return column.value_counts().idxmax()
        return column.quantile(0.5, interpolation="lower")


def _assigned(rows: pd.DataFrame, values: dict[str, Any]) -> pd.DataFrame:
    rows = rows.copy()
    for name, value in values.items():
        rows[name] = value
    return rows


def _columns(part: Part, names: list[str]) -> dict[str, Any]:
    columns = {name: part.column(name) for name in names}
    if matrices := [name for name, values in columns.items() if values.ndim > 1]:
        raise LinformError(
            f"{matrices[0]} is a matrix, which cannot be drawn. Pass its columns one by one."
        )
    return columns | {_RESPONSE: part.response()}


def _moments(
    predictor: Predictor,
    variance: Variance,
    critical: CriticalValues,
    averaged: list[bool],
    part: Part,
) -> dict[str, Floats]:
    """``averaged`` says which absorbed factors take their average effect, whatever their level."""
    if part.absorbed:
        codes = [
            np.full_like(own, -1) if mean else own
            for own, mean in zip(part.absorbed.codes, averaged, strict=True)
        ]
        part.absorbed = replace(part.absorbed, codes=codes, averaged=True)
    found = np.empty((2, len(part)))
    for block in predictor.blocks(part):
        found[:, block.rows] = predictor.mean(block), variance.at(block)
    return {"mean": found[0], "reach": critical(part) * np.sqrt(found[1])}
