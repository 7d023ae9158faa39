"""The exceptions and warnings, and the wording that their messages share."""

import functools
import sys
import warnings
from collections.abc import Collection, Iterable
from itertools import islice
from os.path import dirname, sep
from types import FrameType

_OWN_FILES = (dirname(__file__) + sep, functools.__file__)


class LinformError(ValueError):
    """A refusal. The message names the cause and the remedy.

    Examples
    --------
    >>> try:
    ...     lf.ols("price ~ sise", houses)
    ... except lf.LinformError as error:
    ...     print(type(error).__name__)
    FormulaError
    """


class FormulaError(LinformError):
    """The formula is malformed, ambiguous, past a limit, or names what the data lacks.

    Examples
    --------
    >>> lf.ols("price ~ size^2", houses)
    Traceback (most recent call last):
    linform.errors.FormulaError: ...I(size**2)...
    """


class DataError(LinformError):
    """The data cannot be used as it stands.

    Examples
    --------
    >>> lf.ols("price ~ log(bedrooms - 1)", houses).fit()
    Traceback (most recent call last):
    linform.errors.DataError: log(bedrooms - 1) is infinite or undefined in 1 row...
    """


class ConvergenceError(LinformError):
    """An iterative solver diverged, or could not reach the answer.

    Examples
    --------
    >>> lf.ols("price ~ size", houses).fit(lf.GradientDescent(learning_rate=5))
    Traceback (most recent call last):
    linform.errors.ConvergenceError: ...
    """


class LinformWarning(UserWarning):
    """Something to know about a fit. Its summary repeats the message.

    Examples
    --------
    >>> issubclass(lf.MissingDataWarning, lf.LinformWarning)
    True
    """


class RankDeficiencyWarning(LinformWarning):
    """The data do not determine every coefficient.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=lf.RankDeficiencyWarning):
    ...     lf.ols("price ~ size + I(2 * size)", houses).fit().aliased
    {'I(2 * size)': {'size': 2.0}}
    """


class MissingDataWarning(LinformWarning):
    """Rows were dropped for missing values.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=lf.MissingDataWarning):
    ...     lf.ols("y ~ x", {"x": [1, 2, None, 4], "y": [1, 3, 2, 5]}).fit().nobs
    3
    """


class ConvergenceWarning(LinformWarning):
    """An iterative solver was stopped before it reached the answer.

    Examples
    --------
    >>> import warnings
    >>> solver = lf.GradientDescent(learning_rate=0.01, max_iter=5)
    >>> with warnings.catch_warnings(action="ignore", category=lf.ConvergenceWarning):
    ...     lf.ols("price ~ size", houses).fit(solver).solution.converged
    False
    """


def warn(warning: LinformWarning) -> None:
    """Issue a warning at the first line outside linform."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_OWN_FILES):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


def check_choice(name: str, given: object, choices: Collection[str]) -> None:
    if not (isinstance(given, str) and given in choices):
        raise LinformError(f"{name} must be one of {', '.join(map(repr, choices))}, not {given!r}.")


def listing(items: Iterable[object], most: int = 5) -> str:
    """Join the first few items with commas."""
    shown = [str(item) for item in islice(items, most + 1)]
    return ", ".join([*shown[:most], "..."] if len(shown) > most else shown)


def counted(number: int, noun: str) -> str:
    """``1 row`` or ``1,200 rows``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
