"""Arithmetic that is carried out a block of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from linform.arrays import Floats, Positions
from linform.errors import DataError, FormulaError, LinformError

#: How many rows to ask for at a time, where the whole column need not be held.
BLOCK_ROWS = 2**13
_FAILURE = " cannot be computed: "


@dataclass(frozen=True, slots=True)
class Deferred:
    """Stands in for a float64 array: indexing it computes just those rows."""

    function: Callable[..., Floats]
    args: tuple[Any, ...]
    text: str = "An expression"

    dtype = np.dtype(np.float64)

    def __getitem__(self, rows: Positions) -> Floats:
        args = [arg[rows] if isinstance(arg, Deferred | np.ndarray) else arg for arg in self.args]
        try:
            return self.function(*args)
        except Exception as error:
            raise failure(self.text, error) from None


def computed(value: Any) -> Any:
    """The whole column, or the value as it is."""
    return value[:] if isinstance(value, Deferred) else value


def failure(text: str, error: Exception) -> LinformError:
    """A refusal that names the innermost expression to fail."""
    if isinstance(error, LinformError) and _FAILURE in str(error):
        return error
    reason = str(getattr(error, "message", error)).rstrip(".")
    if not isinstance(error, ValueError):
        reason = f"{type(error).__name__}: {reason}"
    misuse = isinstance(error, FormulaError | TypeError | AttributeError | NameError)
    return (FormulaError if misuse else DataError)(f"{text}{_FAILURE}{reason}.")
