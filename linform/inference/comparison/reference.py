"""The same model as statsmodels fits it: from the same formula where that works.

Warning filters belong to the whole process, so statsmodels is not silenced. The calls in which it
would warn are avoided instead, and the comparison reports those findings itself.
"""

from dataclasses import dataclass
from functools import partial
from textwrap import shorten
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import qr

from linform.arrays import Floats, Indices
from linform.data.columns import as_floats, kind_of, normalize
from linform.design.part import Part
from linform.errors import LinformError, counted, listing
from linform.expressions.names import Namespace
from linform.expressions.nodes import Constant, PythonCall, columns_of, walk
from linform.inference.covariance.choice import CovarianceChoice
from linform.inference.covariance.covariance import Covariance
from linform.inference.estimate import Estimate

#: statsmodels holds the design several times over, and each copy of this many cells takes 2 GB.
MOST_CELLS = 250_000_000
#: Of all absorbed factors together. statsmodels' time grows with the square of the columns.
MOST_LEVELS = 2_000
STATISTICS = (
    "nobs",
    "df_model",
    "df_resid",
    "ssr",
    "rsquared",
    "rsquared_adj",
    "fvalue",
    "llf",
    "aic",
    "bic",
)

_BARE_FUNCTIONS = ("log", "log1p", "log2", "log10", "exp", "sqrt", "abs")
# Two ways of computing one column differ by less than this share of its largest value.
_ROUNDING = 1e-11


@dataclass(frozen=True, eq=False)
class Reference:
    """What statsmodels reports.

    Attributes
    ----------
    results
        Its own results object. Dummies for absorbed effects follow linform's columns there, and
        are left out of ``coef``, ``errors`` and ``p_values``.
    obstacle
        Why it was given linform's design matrix. None if it ran on the formula.
    miscomputed
        The columns that it got wrong by computing them in the data's own dtypes.
    uncancelled
        The weighted norm of ``|X| |coef| + |y|``: what rounding in its residuals is relative to.
    """

    results: Any
    version: str
    obstacle: str | None
    miscomputed: list[str]
    coef: Floats
    errors: Floats
    p_values: Floats
    statistics: dict[str, float]
    use_t: bool
    rank: int
    has_constant: bool
    condition_number: float
    uncancelled: float


class _Obstacle(Exception):
    """statsmodels would not fit this model from the formula."""


def fit_reference(estimate: Estimate, covariance: Covariance, defaults: bool = True) -> Reference:
    """Fit the same rows under the same covariance with statsmodels.

    With ``defaults``, statsmodels computes in the stored dtypes and picks t or z, as it would
    in a script of its own. Without, it follows linform in both.
    """
    import statsmodels

    _check_size(estimate)
    x, y = estimate.rows.matrix()
    obstacle = None
    with np.errstate(all="ignore"):
        try:
            model, miscomputed = _from_formula(estimate, x, y, defaults)
        except _Obstacle as error:
            model, miscomputed, obstacle = _from_matrix(estimate, x, y), [], str(error)
        sandwich = CovarianceChoice.behind(covariance).sandwich
        settings = sandwich and sandwich.statsmodels_options(estimate.rows)
        kind = sandwich.statsmodels_kind if sandwich else covariance.kind
        use_t = None if defaults and covariance.use_t else covariance.use_t
        try:
            results = _fit(model, cov_type=kind, cov_kwds=settings or None, use_t=use_t)
            if kind == "hac-groupsum":
                # statsmodels counts how often the time falls, which depends on the rows' order.
                results._results.df_resid_inference = covariance.df
            errors, p_values = np.asarray(results.bse), np.asarray(results.pvalues)
        except Exception as error:
            raise LinformError(
                f"statsmodels cannot fit this model ({_gist(error)}). Try a fit with the default "
                "solver and covariance."
            ) from error
        coef, shared = np.asarray(results.params), slice(len(estimate.coef))
        return Reference(
            results=results,
            version=statsmodels.__version__,
            obstacle=obstacle,
            miscomputed=miscomputed,
            coef=coef[shared],
            errors=errors[shared],
            p_values=p_values[shared],
            statistics={name: _statistic(results, name) for name in STATISTICS},
            use_t=bool(results.use_t),
            rank=int(model.rank) - estimate.absorbed_rank,
            has_constant=bool(model.k_constant),
            condition_number=_statistic(results, "condition_number"),
            uncancelled=float(np.linalg.norm(abs(model.wexog) @ abs(coef) + abs(model.wendog))),
        )


def _fit(model: Any, **covariance: Any) -> Any:
    """``model.fit(**covariance)``, without its warning of a deficient rank."""
    from statsmodels.regression import linear_model
    from statsmodels.tools.tools import pinv_extended

    inverse, singular_values = pinv_extended(model.wexog)
    model.pinv_wexog, model.wexog_singular_values = inverse, singular_values
    model.normalized_cov_params = inverse @ inverse.T
    model.rank = np.linalg.matrix_rank(np.diag(singular_values))
    is_ols = isinstance(model, linear_model.OLS)
    kind = linear_model.OLSResults if is_ols else linear_model.RegressionResults
    results = kind(model, inverse @ model.wendog, model.normalized_cov_params, **covariance)
    return linear_model.RegressionResultsWrapper(results)


def _check_size(estimate: Estimate) -> None:
    levels = sum(len(factor.levels or ()) for factor in estimate.design.absorbed)
    if levels > MOST_LEVELS:
        raise LinformError(
            f"statsmodels cannot absorb effects, and would need a dummy for each of {levels:,} "
            f"levels. The limit is {MOST_LEVELS:,}. Fit the rows of fewer levels, and use that fit."
        )
    rows, columns = len(estimate.rows), len(estimate.coef) + levels
    if estimate.is_wide or rows * columns > MOST_CELLS:
        raise LinformError(
            f"This design, {rows:,} rows by {columns:,} columns, is too large to hand to "
            "statsmodels, which holds several copies of it in memory. Fit a sample of the rows "
            "or fewer columns, and use that fit."
        )


def _model_class(estimate: Estimate) -> Any:
    from statsmodels.regression.linear_model import OLS, WLS

    return WLS if estimate.weighted else OLS


def _from_matrix(estimate: Estimate, x: Floats, y: Floats) -> Any:
    design, rows = estimate.design, estimate.rows
    index = rows.index()
    weights = {"weights": rows.weight_values()} if estimate.weighted else {}
    endog, exog = (
        pd.Series(y, index, name=design.response.code),
        pd.DataFrame(x, index, design.names),
    )
    if design.absorbed:
        exog = pd.concat([exog, pd.DataFrame(_dummy_columns(estimate), index)], axis=1)
    return _model_class(estimate)(endog, exog, **weights)


def _from_formula(
    estimate: Estimate, x: Floats, y: Floats, stored_dtypes: bool
) -> tuple[Any, list[str]]:
    """statsmodels' own model, and which of its columns are miscomputed."""
    design = estimate.design
    if design.absorbed:
        raise _Obstacle("it cannot absorb effects, and needs them as dummies")
    variables = [design.response, *design.variables.values()]
    used = columns_of(*(variable.node for variable in variables))
    data, weights = _used_columns(estimate, used)
    for variable in variables:
        if variable.levels is None:
            _check_read_as_numbers(variable.code, variable.kind, columns_of(variable.node), data)
    model = _build(estimate, data, weights)
    if not (different := _differences(estimate, model, x, y)):
        return model, []
    # If float64 columns cure it, the fault lay in the arithmetic of the stored dtypes.
    read = columns_of(*(variable.node for variable in variables if variable.levels is None))
    floats = {name: float for name in read if data[name].dtype.kind in "biuf"}
    cured = _build(estimate, data.astype(floats), weights)
    if _differences(estimate, cured, x, y):
        raise _Obstacle(f"from the formula it computes other values for {listing(different)}")
    return (model, different) if stored_dtypes else (cured, [])


def _used_columns(estimate: Estimate, names: list[str]) -> tuple[pd.DataFrame, dict[str, Floats]]:
    """The rows before any is dropped, and the keyword that gives their weights, if any."""
    tables = list(estimate.rows.tables())
    if any(table.columns[name].ndim > 1 for table in tables for name in names):
        raise _Obstacle("the data holds a matrix as one column")
    data = pd.concat(
        pd.DataFrame({name: table.columns[name] for name in names}).set_axis(table.index)
        for table in tables
    )
    # Before 0.15, statsmodels takes text only as objects, with NaN for a gap.
    for name in names:
        if isinstance(data[name].dtype, pd.StringDtype):
            text = data[name].to_numpy(object, na_value=np.nan)
            data[name] = pd.Series(text, data.index, dtype=object)
    if estimate.weights is None:
        return data, {}
    weights = [as_floats(table.values(estimate.weights)) for table in tables]
    return data, {"weights": np.concatenate(weights)}


def _check_read_as_numbers(code: str, kind: str, columns: list[str], data: pd.DataFrame) -> None:
    """Trying it out would not do: a factor with a level per row can exhaust the memory."""
    if kind in ("date", "duration"):
        raise _Obstacle(
            f"it would treat {code} as a factor with a level per {kind}, where linform fits a "
            "trend per day"
        )
    for name in columns:
        if data[name].dtype.kind == "O" and kind_of(normalize(data[name])) == "number":
            raise _Obstacle(f"it would treat the numbers in {name}, stored as objects, as a factor")


def _build(estimate: Estimate, data: pd.DataFrame, weights: dict[str, Floats]) -> Any:
    design = estimate.design
    build = partial(_model_class(estimate).from_formula, design.formula, data, **weights)
    try:
        # The formula sees its caller's names. No eval_env suits both statsmodels 0.14 and 0.15.
        model = eval("_build()", {**_names(estimate), "_build": build})
    except Exception as error:
        raise _Obstacle(f"it fails on this formula and data ({_gist(error)})") from error
    if model.exog_names != list(design.names):
        ours, theirs = set(design.names), set(model.exog_names)
        extra = [name for name in model.exog_names if name not in ours]
        lacking = [name for name in design.names if name not in theirs]
        changes = [f"adds {listing(extra)}"] if extra else []
        if lacking:
            changes.append(f"lacks {listing(lacking)}")
        raise _Obstacle(
            "from the formula it builds other columns "
            f"(it {' and '.join(changes) or 'orders them differently'})"
        )
    if len(model.endog) != len(estimate.rows):
        raise _Obstacle(
            f"from the formula it keeps {counted(len(model.endog), 'row')} and linform "
            f"{len(estimate.rows):,}, as they differ on which values are missing"
        )
    if model.endog.ndim > 1:
        raise _Obstacle(f"it would treat the response, {design.response.code}, as a factor")
    return model


def _names(estimate: Estimate) -> dict[str, Any]:
    """What the formula may call on: as much as an analyst's script would have imported."""
    design = estimate.design
    variables = (design.response, *design.variables.values())
    nodes = [node for variable in variables for node in walk(variable.node)]
    # The model's own come first: the caller's may have changed or gone out of scope since.
    frozen = {node.text: node.value for node in nodes if isinstance(node, Constant)}
    frozen |= {node.name: node.function for node in nodes if isinstance(node, PythonCall)}
    built_in = {"np": np, "pd": pd} | {name: getattr(np, name) for name in _BARE_FUNCTIONS}
    caller = Namespace.of_caller()
    return {**built_in, **caller.global_names, **caller.local_names, **frozen}


def _differences(estimate: Estimate, model: Any, x: Floats, y: Floats) -> list[str]:
    names = [*estimate.design.names, estimate.design.response.code]
    columns = zip(names, [*model.exog.T, model.endog], [*x.T, y], strict=True)
    return [name for name, a, b in columns if not abs(a - b).max() <= _ROUNDING * abs(b).max()]


def _statistic(results: Any, name: str) -> float:
    try:
        if name == "fvalue" and results.cov_type != "nonrobust":
            return _robust_f(results)
        return float(np.squeeze(getattr(results, name)))
    except (ArithmeticError, ValueError):
        return np.nan


def _robust_f(results: Any) -> float:
    """``results.fvalue``, without its warning of a singular covariance."""
    data = results.model.data
    if data.k_constant and (data.const_idx is None or len(results.params) == 1):
        return np.nan
    slopes = np.eye(len(results.params))
    if data.k_constant:
        slopes = np.delete(slopes, data.const_idx, axis=0)
    covariance = slopes @ np.asarray(results.cov_params()) @ slopes.T
    values = slopes @ np.asarray(results.params)
    return float(values @ np.linalg.pinv(covariance) @ values / np.linalg.matrix_rank(covariance))


def _gist(error: Exception) -> str:
    sentence = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
    return shorten(sentence, 140) or type(error).__name__


def _dummy_columns(estimate: Estimate) -> dict[str, Floats]:
    """An intercept, and independent dummies that span the absorbed effects with it.

    A dependent one would count in statsmodels' small-sample corrections.
    """
    codes = np.hstack(estimate.rows.reduce(_codes))
    names, columns = [], []
    for factor, own in zip(estimate.design.absorbed, codes, strict=True):
        assert factor.levels is not None
        later = factor.levels.argsort()[1:]
        names += [f"C({factor.name})[T.{level}]" for level in factor.levels.take(later).tolist()]
        columns.append(later[:, None] == own)
    dummies = np.vstack(columns)
    independent = np.arange(len(dummies))
    if len(dummies) >= estimate.absorbed_rank:
        centred = dummies - dummies.mean(axis=1, keepdims=True)
        _, order = qr(centred @ centred.T, mode="r", pivoting=True)
        independent = np.sort(order[: estimate.absorbed_rank - 1])
    chosen = {names[place]: dummies[place].astype(np.float64) for place in independent}
    return {"Intercept": np.ones(codes.shape[1]), **chosen}


def _codes(part: Part) -> list[Indices]:
    assert part.absorbed
    return [np.array(part.absorbed.codes)]
