"""One regression, and how each tool goes from the frame to coefficients and standard errors.

statsmodels is called through its formula interface, the one that linform replaces. pyfixest
absorbs the factors and keeps no data. polars-ds is handed a polars frame. scikit-learn computes
no standard errors.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import polars_ds as pds
import pyfixest as pf
import statsmodels.formula.api as smf
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import OneHotEncoder

import linform as lf
from harness import fresh_names


@dataclass(frozen=True)
class Regression:
    """A regression of ``y``. The answers compared are those for ``slopes``.

    Attributes
    ----------
    slopes
        Products of powers, as a mapping from column to power.
    factors
        Columns of labels.
    others
        Further terms, which only the tools with formulas can fit.
    """

    frame: pd.DataFrame
    slopes: Sequence[dict[str, int]]
    factors: Sequence[str] = ()
    others: Sequence[str] = ()
    weights: str | None = None
    has_gaps: bool = False

    @property
    def terms(self) -> list[str]:
        return [_term(powers) for powers in self.slopes]

    @property
    def formula(self) -> str:
        return "y ~ " + " + ".join([*self.factors, *self.others, *self.terms])

    @property
    def is_linear(self) -> bool:
        return all(sum(powers.values()) == 1 for powers in self.slopes)

    def columns(self, column: Callable[[str], Any]) -> list[Any]:
        """The slopes' values, from arrays or from polars expressions."""
        return [
            reduce(operator.mul, [column(name) for name in powers for _ in range(powers[name])])
            for powers in self.slopes
        ]


def linear(names: Sequence[str]) -> list[dict[str, int]]:
    return [{name: 1} for name in names]


def numbers(rng: np.random.Generator, rows: int, count: int) -> tuple[pd.DataFrame, list[str]]:
    """Normal columns with a noisy response ``y``, and the columns' names."""
    names = fresh_names(rng, rows, count)
    values = rng.standard_normal((count, rows))
    y = 1 + rng.uniform(0.5, 2, count) @ values + rng.standard_normal(rows)
    return pd.DataFrame({**dict(zip(names, values, strict=True)), "y": y}), names


def add_factor(rng: np.random.Generator, frame: pd.DataFrame, levels: int, stem: str = "f") -> str:
    """Add a text column that moves the response, and return its name."""
    (name,) = fresh_names(rng, len(frame), 1, stem)
    levels = min(levels, len(frame) // 4)
    codes = rng.permutation(len(frame)) % levels
    frame[name] = np.array([f"level {number}" for number in range(levels)], object)[codes]
    frame["y"] += rng.standard_normal(levels)[codes]
    return name


def with_linform(case: Regression) -> Callable[[], Any]:
    formula, frame, count = case.formula, case.frame, len(case.slopes)
    if case.weights:
        return lambda: _last(lf.wls(formula, frame, weights=case.weights).fit(), count)
    return lambda: _last(lf.ols(formula, frame, missing="drop").fit(), count)


def with_statsmodels(case: Regression) -> Callable[[], Any]:
    formula, frame, count = case.formula, case.frame, len(case.slopes)
    if case.weights:
        return lambda: _last(smf.wls(formula, frame, weights=frame[case.weights]).fit(), count)
    return lambda: _last(smf.ols(formula, frame).fit(), count)


def with_pyfixest(case: Regression) -> Callable[[], Any]:
    terms = case.terms
    formula = "y ~ " + " + ".join([*case.others, *terms])
    if case.factors:
        formula += " | " + " + ".join(case.factors)

    def run() -> Any:
        fit = pf.feols(
            formula,
            case.frame,
            vcov="iid",
            weights=case.weights,
            fixef_rm="none",
            copy_data=False,
            store_data=False,
            lean=True,
        )
        return np.concatenate([fit.coef().reindex(terms), fit.se().reindex(terms)])

    return run


def with_polars_ds(case: Regression) -> Callable[[], Any]:
    frame, count = pl.from_pandas(case.frame), len(case.slopes)

    def run() -> Any:
        data = frame.drop_nulls() if case.has_gaps else frame
        slopes = case.columns(lambda name: pl.col(name).cast(pl.Float64))
        columns = [slope.alias(f"c{number}") for number, slope in enumerate(slopes)]
        if case.factors:
            data = data.to_dummies(case.factors, drop_first=True)
            columns += [pl.col(name) for name in data.columns if name not in frame.columns]
        report = pds.lin_reg_report(*columns, target="y", add_bias=True)
        table = data.select(report.alias("report")).unnest("report")
        return np.concatenate([table["beta"][:count], table["std_err"][:count]])

    return run


def with_scikit_learn(case: Regression) -> Callable[[], Any]:
    terms, is_linear = case.terms, case.is_linear

    def run() -> Any:
        frame = case.frame.dropna() if case.has_gaps else case.frame
        x = frame[terms] if is_linear else _matrix(case, frame).T
        if case.factors:
            dummies = OneHotEncoder(drop="first").fit_transform(frame[list(case.factors)])
            x = sparse.hstack([sparse.csr_array(np.asarray(x, float)), dummies], format="csr")
        weights = frame[case.weights] if case.weights else None
        # The default tolerance leaves the sparse solver short of six digits.
        coef = LinearRegression(tol=1e-10).fit(x, frame["y"], weights).coef_
        return np.append(coef[: len(terms)], np.full(len(terms), np.nan))

    return run


def bare_gram(case: Regression) -> Callable[[], Any]:
    """One ``X.T @ X`` on the numeric columns and the response, already in one array."""
    x = np.vstack([np.ones(len(case.frame)), _matrix(case, case.frame), case.frame["y"]]).T
    return lambda: x.T @ x


WITH_FORMULAS = {
    "linform": with_linform,
    "statsmodels": with_statsmodels,
    "pyfixest": with_pyfixest,
}
EVERY_TOOL = {**WITH_FORMULAS, "polars-ds": with_polars_ds, "scikit-learn": with_scikit_learn}


def _term(powers: dict[str, int]) -> str:
    text = " * ".join(
        name if power == 1 else f"{name} ** {power}" for name, power in powers.items()
    )
    return text if sum(powers.values()) == 1 else f"I({text})"


def _matrix(case: Regression, frame: pd.DataFrame) -> np.ndarray:
    return np.array(case.columns(lambda name: frame[name].to_numpy(float)))


def _last(fit: Any, count: int) -> np.ndarray:
    return np.concatenate([fit.params.to_numpy()[-count:], fit.bse.to_numpy()[-count:]])
