"""Copies of the caller's constants and functions, so that later changes do not reach a model."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class FrozenFunction:
    """A caller's function. It is pickled by value, together with the names that it reads."""

    function: Callable[..., Any]

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.function(*args, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _unpickled, (cloudpickle.dumps(self.function),)


def _unpickled(data: bytes) -> FrozenFunction:
    return FrozenFunction(pickle.loads(data))


def freeze(value: Any, callers_globals: Mapping[str, Any]) -> Any:
    """A copy of a constant, or of a function with its variables bound as they are now."""
    if isinstance(value, FunctionType):
        return FrozenFunction(_rebound(value, callers_globals, {}))
    value = _copied(value)
    return FrozenFunction(value) if callable(value) and not isinstance(value, type) else value


def _copied(value: Any) -> Any:
    with suppress(Exception):  # what cannot be copied, such as a module, is kept as it is
        return deepcopy(value)
    return value


def _variable(value: Any, callers_globals: Mapping[str, Any], done: dict[int, Any]) -> Any:
    """What a frozen function reads. An empty collection is a log or a cache, so it is shared."""
    if isinstance(value, np.ndarray | pd.Series) or (
        isinstance(value, dict | list | set) and value
    ):
        return done.setdefault(id(value), _copied(value))
    return _rebound(value, callers_globals, done)


def _rebound(function: Any, callers_globals: Mapping[str, Any], done: dict[int, Any]) -> Any:
    """Copy a function of the caller's, and the caller's functions that it uses in turn."""
    if not isinstance(function, FunctionType) or not (
        function.__globals__ is callers_globals or "<locals>" in function.__qualname__
    ):
        return function
    if id(function) in done:
        return done[id(function)]
    names: dict[str, Any] = {}
    cells = tuple(CellType() for _ in function.__closure__ or ())
    read = set(_global_names(function.__code__))
    for name, value in function.__globals__.items():
        if name in read or name.startswith("__") or isinstance(value, ModuleType):
            names[name] = value
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__dict__.update(function.__dict__)
    done[id(function)] = copy
    names |= {name: _variable(names[name], callers_globals, done) for name in read & names.keys()}
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a variable that is not assigned yet
            cell.cell_contents = _variable(original.cell_contents, callers_globals, done)
    return copy


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
