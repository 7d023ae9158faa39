"""The public functions that compare several fits or formulas, or read a fit from a file."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from linform.errors import check_choice
from linform.fit import Fit, contents
from linform.model import Model

if TYPE_CHECKING:
    from linform.printing.report import Report


def anova_lm(
    *fits: Fit[Any], typ: int | str = 1, robust: str | None = None, test: str = "F"
) -> pd.DataFrame:
    """The analysis of variance of one fit, or the comparison of several nested ones.

    Parameters
    ----------
    *fits : Fit
        One fit, or several on the same rows from the smallest to the largest.
    typ : {1, 2, 3}
        For one fit: each term after those before it (1), after all that do not contain it (2),
        or after all others, under sum-to-zero contrasts (3).
    robust : {"hc0", "hc1", "hc2", "hc3"}, optional
        For types 2 and 3, the covariance to test under. By default, the fit's own.
    test : {"F"}
        statsmodels' keyword. F is the only test.

    Examples
    --------
    >>> list(lf.anova_lm(lf.ols("price ~ size + bedrooms", houses).fit()).index)
    ['size', 'bedrooms', 'Residual']
    """
    from linform.inference.hypotheses.anova import anova_table

    check_choice("test", test, ["F"])
    return anova_table([contents(fit, "anova_lm") for fit in fits], typ, robust)


def table(
    fits: Fit[Any] | Iterable[Fit[Any]] | Mapping[Any, Fit[Any]],
    labels: Mapping[str, str | None] | None = None,
    *,
    keep: str | Iterable[str] | None = None,
    drop: str | Iterable[str] | None = None,
    digits: int | None = None,
    stars: Iterable[float] | None = (0.1, 0.05, 0.01),
    stats: str | Iterable[str] | None = None,
    rows: Mapping[str, Iterable[Any]] | None = None,
    notes: str | Iterable[str] | None = None,
) -> "Report":
    """Several fits side by side, with standard errors, stars and statistics.

    Parameters
    ----------
    fits : list or dict of Fit
        A dict's keys become the columns' titles.
    labels : dict, optional
        What to show in place of a coefficient's, a variable's or a statistic's name. Coefficients
        with one label share a row. None folds a term into one row that says which fits have it.
    keep, drop : str or list of str, optional
        The coefficients, terms or variables to show, in this order, or to leave out.
    digits : int, optional
        The decimals of every number. By default each row has what its standard errors need.
    stars : list of float or None
        The p-values below which a coefficient gains a star.
    stats : list of str, optional
        Names of ``Fit``'s statistics. By default ``nobs``, ``rsquared`` and ``e_in``.
    rows : dict, optional
        Rows of your own: for each label, a list with one entry per fit.
    notes : str or list of str, optional
        The footnotes, in place of linform's.

    Returns
    -------
    Report
        With ``as_text``, ``as_html``, ``as_latex``, ``as_markdown`` and ``to_excel``.

    Examples
    --------
    >>> fits = [lf.ols(formula, houses).fit() for formula in ("price ~ size", "price ~ .")]
    >>> "Floor area" in lf.table(fits, labels={"size": "Floor area"}).as_markdown()
    True
    """
    from linform.report.side_by_side import side_by_side
    from linform.report.table_options import TableOptions

    several = fits.values() if isinstance(fits, Mapping) else fits
    listed = several if isinstance(several, Iterable) else [several]
    results = [contents(fit, "table") for fit in listed]
    titles = fits if isinstance(fits, Mapping) else [f"({n + 1})" for n in range(len(results))]
    options = TableOptions.of(len(results), labels, keep, drop, digits, stars, stats, rows, notes)
    return side_by_side(results, [str(title) for title in titles], options)


def cross_validate(
    formulas: str | Iterable[str],
    data: Any,
    folds: Any = 10,
    seed: int = 0,
    method: Any = "qr",
    *,
    weights: Any = None,
    missing: str = "warn",
    scale: str = "model",
) -> pd.DataFrame:
    """Compare formulas by their error on held-out rows, all on the same rows and folds.

    The columns (levels, centres, knots) are learnt once from all rows' predictors. The
    coefficients never see held-out rows.

    Parameters
    ----------
    formulas : str or list of str
    data
        Anything that ``lf.ols`` takes. A row that lacks a value for any formula is dropped for all.
    folds : int, "loo", str, Series, array or splitter
        The number of random folds, leave-one-out, each row's fold or their column's name, or a
        scikit-learn splitter such as ``TimeSeriesSplit()``.
    seed : int
        Decides the random folds.
    method : str, solver or a list of them
        As for ``Model.fit``.
    weights, missing
        As for ``lf.wls``. The errors are then weighted means.
    scale : {"model", "response"}
        With "response", the errors of a logged response are in the column's own units.

    Returns
    -------
    DataFrame
        Indexed by formula, and by method if that is a list. ``e_in`` is the mean squared error of
        the fit on all rows, ``e_out`` that over all held-out rows, and ``e_out_se`` its standard
        error across the folds. Every row is scored: a level that its training rows lack is
        predicted as under ``unseen="mean"``, with a warning.

    Examples
    --------
    >>> formulas = ["price ~ size", "price ~ poly(size, 5)"]
    >>> lf.cross_validate(formulas, houses, folds="loo")["e_out"].idxmin()
    'price ~ size'
    """
    from linform.validation.cross_validation import compare

    return compare(
        formulas, data, folds, seed, method, weights=weights, missing=missing, scale=scale
    )


def load(path: str | PathLike[str], functions: Mapping[str, Any] | None = None) -> Fit[Model]:
    """Read a fit that ``Fit.save`` wrote. It has all but the rows that it was fitted to.

    Parameters
    ----------
    path : str or path
    functions : dict, optional
        Your own functions, dicts and Series that the formula uses, by name. The file holds none.

    Examples
    --------
    >>> lf.ols("price ~ size + bedrooms", houses).fit().save("fit.json")
    >>> lf.load("fit.json").predict({"size": [1650], "bedrooms": [3]}).round().tolist()
    [293081.0]
    """
    from linform import storage

    return Fit(*storage.load(path, functions))
