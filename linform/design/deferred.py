"""Arithmetic that is carried out a block of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from linform.arrays import Floats, Positions


@dataclass(frozen=True, slots=True)
class Deferred:
    """Stands in for a float64 array: indexing it computes just those rows."""

    function: Callable[..., Floats]
    args: tuple[Any, ...]

    dtype = np.dtype(np.float64)

    def __getitem__(self, rows: Positions) -> Floats:
        return self.function(
            *(arg[rows] if isinstance(arg, Deferred | np.ndarray) else arg for arg in self.args)
        )


def computed(value: Any) -> Any:
    """The whole column, or the value as it is."""
    return value[:] if isinstance(value, Deferred) else value
