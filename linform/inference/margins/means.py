"""The fitted mean with every row set to one level of some factors, and differences of those."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Floats, Indices, Mask
from linform.design.labels import level_label
from linform.design.part import Part
from linform.errors import LinformError, listing
from linform.expressions.syntax import quote
from linform.inference.covariance.covariance import Covariance
from linform.inference.estimate import Estimate
from linform.inference.hypotheses.multiplicity import ADJUSTMENTS, adjusted
from linform.inference.intervals import AbsorbedMeanVariance
from linform.inference.margins.averages import FeatureValues, average, average_by_level
from linform.inference.margins.estimates import Margins, check_size
from linform.inference.margins.points import (
    check_column,
    column_kind,
    factor_of,
    point_labels,
    points,
    refuse_absorbed,
)
from linform.linalg.absorbed_effects import DummyBasis
from linform.linalg.linear_functions import FeatureFunctions, MeanRow
from linform.linalg.projection import Residuals
from linform.printing.frame import ResultFrame

_ALPHA = 0.05
_NOTES = {
    "tukey": "p-values and 95% intervals are adjusted by Tukey's method.",
    "holm": "p-values are adjusted by Holm's method, and 95% intervals by Bonferroni's.",
    "bonferroni": "p-values and 95% intervals are adjusted by Bonferroni's method.",
    None: "p-values and 95% intervals are not adjusted for the number of comparisons.",
}


def means(estimate: Estimate, covariance: Covariance, factors: Any, at: Any) -> pd.DataFrame:
    given = points(estimate, at)
    cells = _cells(estimate, factors, given)
    changed = [*given.columns, *cells.columns]
    refuse_absorbed(estimate.design, changed)
    averages, is_included = average_by_level(estimate, changed, cells, given)
    averages = averages.reshape(-1, len(is_included))
    if estimate.design.absorbed:
        found = _means_with_effects(estimate, covariance, averages, is_included, changed)
    elif estimate.is_wide:
        found = _means_without_factor(estimate, covariance, averages, changed)
    else:
        mean_row = MeanRow(estimate.least_squares, estimate.response.weight)
        functions = FeatureFunctions.of(estimate.design.layout, averages)
        functions = functions.completed(is_included, mean_row)
        found = Margins.of(estimate, covariance, functions, changed)
    index = point_labels(given.merge(cells, how="cross"))
    table = found.table(covariance, index, f"the mean by {listing(cells)}")
    labels = dict(zip(index, _cell_labels(cells), strict=True)) if index.nlevels == 1 else None
    return ResultFrame.of(table, labels)


def pairwise(
    estimate: Estimate, covariance: Covariance, factors: Any, at: Any, adjust: str | None
) -> pd.DataFrame:
    """The pairs at one point of ``at`` are a family."""
    if adjust is not None and adjust not in ADJUSTMENTS:
        raise LinformError(
            f"adjust must be one of {listing(map(repr, ADJUSTMENTS))} or None, not {adjust!r}."
        )
    given = points(estimate, at)
    cells = _cells(estimate, factors, given)
    check_size(estimate, len(given) * len(cells) * (len(cells) - 1) // 2)
    earlier, later = np.triu_indices(len(cells), 1)
    found, table = differences(estimate, covariance, cells, given, earlier, later)

    df = np.full(len(table), covariance.df_along(found.directions) if covariance.use_t else np.inf)
    statistics = table["statistic"].to_numpy()
    p, critical = np.full((2, len(table)), np.nan)
    for family in np.arange(len(table)).reshape(len(given), -1):
        is_tested = np.isfinite(found.errors[family]) & (df[family] > 0)
        if len(rows := family[is_tested]):
            n_means = len(np.union1d(earlier[is_tested], later[is_tested]))
            p[rows], critical[rows] = adjusted(adjust, statistics[rows], df[rows], n_means, _ALPHA)
    reach = critical * found.errors
    table = table.assign(p_value=p, conf_low=found.values - reach, conf_high=found.values + reach)
    return ResultFrame.of(table, notes=[_NOTES[adjust]])


def differences(
    estimate: Estimate,
    covariance: Covariance,
    cells: pd.DataFrame,
    given: pd.DataFrame,
    earlier: Indices,
    later: Indices,
) -> tuple[Margins, pd.DataFrame]:
    """At each point, the mean in each of the ``later`` cells less that in its ``earlier`` one."""
    if len(cells) < 2:
        raise LinformError(
            f"{listing(cells)} has only the level {cells.iloc[:, 0].tolist()[0]!r}, so it has no "
            "effect to show."
        )
    # The features that do not depend on the factors cancel.
    averages, _ = average_by_level(estimate, list(cells), cells, given)
    changes: Floats = (averages[:, later] - averages[:, earlier]).reshape(-1, averages.shape[2])
    functions = FeatureFunctions.of(estimate.design.layout, changes)

    names, levels = _cell_labels(cells), _cell_labels(cells, named=cells.shape[1] > 1)
    pairs = [f"{names[j]} vs {levels[i]}" for i, j in zip(earlier, later, strict=True)]
    labels = given.loc[given.index.repeat(len(pairs))]
    labels.insert(labels.shape[1], "term", pairs * len(given), allow_duplicates=True)
    found = Margins.of(estimate, covariance, functions, list(cells))
    return found, found.table(covariance, point_labels(labels), f"the effect of {listing(cells)}")


def levels_of(estimate: Estimate, name: str) -> Sequence[Any] | None:
    """Those of a factor or a boolean. None for any other column."""
    refuse_absorbed(estimate.design, [name])
    if factor := factor_of(estimate.design, name):
        return factor.levels
    return [False, True] if column_kind(estimate, name) == "boolean" else None


def cells_of(estimate: Estimate, names: Sequence[str], given: pd.DataFrame) -> pd.DataFrame:
    """Each combination of the factors' levels, the last varying fastest."""
    found = {}
    for name in names:
        check_column(estimate.design, name)
        if (levels := levels_of(estimate, name)) is None:
            raise LinformError(
                f"{name} is not a factor in this model, so it has no levels to compare. For its "
                f"effect use slopes({name!r}). To compare its values, fit on C({quote(name)})."
            )
        if name in given:
            raise LinformError(
                f"{name} is a factor, whose levels are each shown in turn. Leave it out of at=."
            )
        found[name] = list(levels)
    check_size(estimate, len(given) * prod(map(len, found.values())))
    first, *others = (pd.DataFrame({name: levels}) for name, levels in found.items())
    for other in others:
        first = first.merge(other, how="cross")
    return first


def _means_with_effects(
    estimate: Estimate,
    covariance: Covariance,
    averages: Floats,
    is_included: Mask,
    changed: list[str],
) -> Margins:
    """ȳ + (x - x̄)ᵀb. Under the classical covariance ȳ has the variance s²/Σw, and none with b."""
    assert estimate.design.effects
    # What is left of a feature has a mean of zero, so its own mean is that of its effects.
    observed = sum(effects[-1] for effects in estimate.design.effects.values)
    changes = np.where(is_included, averages - observed, 0.0)
    functions = FeatureFunctions.of(estimate.design.layout, changes)
    values, errors, directions = Margins.of(estimate, covariance, functions, changed)
    if covariance.meat is None:
        errors = np.hypot(errors, (estimate.scale / estimate.response.weight) ** 0.5)
    else:
        # One factor's dummies span ȳ, so the others' levels may be any number.
        basis = DummyBasis.of_one(estimate.design.effects.space.level_weights, 0)
        variance = AbsorbedMeanVariance.of(estimate, covariance, basis)
        assert directions is not None
        errors = np.sqrt(variance.along(directions, [np.full(len(values), -1)]))
        errors[np.isnan(values)] = np.nan
    return Margins(estimate.response.mean + values, errors, directions)


def _means_without_factor(
    estimate: Estimate, covariance: Covariance, averages: Floats, changed: list[str]
) -> Margins:
    """ȳ - ē + (x - x̄)ᵀb, with no standard errors. The means ē and x̄ each take a pass."""
    observed = average(estimate, FeatureValues(estimate.design, changed), points(estimate, None))
    functions = FeatureFunctions.of(estimate.design.layout, averages - observed)
    changes = Margins.of(estimate, covariance, functions, changed)
    residual_sum = estimate.rows.reduce(partial(_residual_sum, estimate.residuals))
    fitted_mean = estimate.response.mean - residual_sum / estimate.response.weight
    return changes._replace(values=fitted_mean + changes.values)


def _residual_sum(residuals: Residuals, part: Part) -> float:
    blocks = residuals.blocks(part)
    return sum(float(block.weigh(residuals.residuals(block)).sum()) for block in blocks)


def _cells(estimate: Estimate, factors: Any, given: pd.DataFrame) -> pd.DataFrame:
    names = list(factors) if isinstance(factors, list | tuple | pd.Index) else [factors]
    if not names or any(names.count(name) > 1 for name in names if isinstance(name, str)):
        raise LinformError("Name a factor, or list several different ones.")
    return cells_of(estimate, names, given)


def _cell_labels(cells: pd.DataFrame, named: bool = True) -> list[str]:
    """``dose = 2, diet = low``."""
    columns = (
        [(f"{name} = " if named else "") + level_label(level) for level in levels]
        for name, levels in cells.items()
    )
    return [", ".join(parts) for parts in zip(*columns, strict=True)]
