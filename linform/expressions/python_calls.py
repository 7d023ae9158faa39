"""Calls that are left to Python: the copy that is called, its arguments, and its result."""

import io
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from operator import attrgetter
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from linform.data.columns import Values, as_floats, normalize
from linform.expressions.values import computed, widened

_STANDARD_LIBRARY = PurePath(pickle.__file__).parent
_LINFORM = PurePath(__file__).parents[1]


@dataclass(frozen=True, eq=False)
class FrozenFunction:
    """A copy of a caller's function. It is pickled by value, with the variables that it reads."""

    function: Callable[..., Any]

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.function(*args, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (cloudpickle.dumps(self.function),)


def _unpickled(data: bytes) -> FrozenFunction:
    return FrozenFunction(pickle.loads(data))


def freeze(value: Any, callers_globals: Mapping[str, Any]) -> Any:
    """A copy of a constant or a function, so that later changes do not reach a model.

    What cannot be copied, such as a function that reads from a connection, is kept as it is. If
    its values then change, ``row_independence`` refuses new rows.
    """
    if isinstance(value, FrozenFunction | type):
        return value
    with suppress(Exception):
        value = _Copier(callers_globals).copy(value) if callable(value) else deepcopy(value)
    return FrozenFunction(value) if callable(value) else value


class _Copier(cloudpickle.Pickler):  # type: ignore[misc]
    """Copies a function and all that it reads, by a round trip through cloudpickle."""

    def __init__(self, callers_globals: Mapping[str, Any]) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file)
        self._callers_globals = callers_globals
        self._shared: list[Any] = []

    def copy(self, function: Any) -> Any:
        self.dump(function)
        self._file.seek(0)
        return _CopyReader(self._file, self._shared).load()

    def persistent_id(self, value: Any) -> int | None:
        """Classes are shared, since loading a pickled one would rewrite the caller's own."""
        if not isinstance(value, type | ModuleType | FrozenFunction):
            return None
        self._shared.append(value)
        return len(self._shared) - 1

    def reducer_override(self, value: Any) -> Any:
        """cloudpickle would only name a function that can be imported. That suits a library's."""
        if isinstance(value, FunctionType) and (
            value.__globals__ is self._callers_globals or not _is_installed(value)
        ):
            return self._dynamic_function_reduce(value)
        return super().reducer_override(value)


def _is_installed(function: FunctionType) -> bool:
    """Whether the function belongs to Python or to a package, and not to the caller's project."""
    path = PurePath(function.__globals__.get("__file__") or _STANDARD_LIBRARY)
    is_packaged = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_packaged or path.is_relative_to(_STANDARD_LIBRARY) or path.is_relative_to(_LINFORM)


class _CopyReader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, shared: list[Any]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, position: int) -> Any:
        return self._shared[position]


@dataclass(frozen=True)
class Member:
    """Reads or calls an attribute of its first argument, such as ``str.zfill``."""

    path: tuple[str, ...]
    called: bool

    def __call__(self, base: Any, /, *args: Any, **options: Any) -> Any:
        member = attrgetter(".".join(self.path))(base)
        return member(*args, **options) if self.called else member


def call(function: Any, /, *args: Any, **options: Any) -> Any:
    return function(*args, **options)


def memorized(transform: type, /, *args: Any, **options: Any) -> Any:
    """Train one of the caller's stateful transforms, as patsy defines them."""
    state = transform()
    state.memorize_chunk(*args, **options)
    state.memorize_finish()
    return state.transform


def as_argument(value: Any, index: pd.Index, name: str) -> Any:
    """A column as the caller's functions expect it: a Series of their own, in a wide dtype."""
    value = computed(value)
    if value.ndim > 1:
        return np.array(value, np.float64)
    cells = value.array if isinstance(value, pd.Series) else value
    return widened(pd.Series(cells, index, name=name, copy=True))


def invoke(function: Any, args: list[Any], options: dict[str, Any]) -> Any:
    try:
        return function(*args, **options)
    except AttributeError:
        # A column with no value in it is read as numbers, though the call may expect text.
        blank = [isinstance(arg, pd.Series) and arg.isna().all() for arg in args]
        if not any(blank):
            raise
        args = [
            arg.astype(object) if empty else arg for arg, empty in zip(args, blank, strict=True)
        ]
        return function(*args, **options)


def as_rows(result: Any, index: pd.Index) -> Values | None:
    """A call's result as a value per row, or None if it is something else."""
    if isinstance(result, pd.Series | pd.DataFrame) and len(result) == len(index):
        if not (result.index.equals(index) or result.index.equals(pd.RangeIndex(len(index)))):
            if not (result.index.is_unique and index.is_unique and index.isin(result.index).all()):
                return None
            result = result.reindex(index)
    elif isinstance(result, list | range):
        result = np.array(result) if np.ndim(result[:1]) > 1 else pd.Series(result, dtype=object)
    shape: Any = result.shape if hasattr(type(result), "shape") else ()
    if len(shape) not in (1, 2) or shape[0] != len(index):
        return None
    if isinstance(result, np.ma.MaskedArray):
        result = pd.DataFrame(result)
    if np.ndim(result) == 1:
        return normalize(pd.Series(result).set_axis(index))
    columns = [normalize(column) for _, column in pd.DataFrame(result).items()]
    return columns[0] if len(columns) == 1 else np.column_stack([*map(as_floats, columns)])
