"""Levels, constants, learnt state and arrays as JSON, exact to the bit.

Only the types listed here can be rebuilt.

A value is a JSON number, string, boolean, null or list, or else an object whose one key names its
type: ``{"tuple": [1, 2]}``, ``{"date": ["2024-03-01"]}``.

An array has its ``shape``, and up to 256 ``values`` in row order. A larger one has a bit ``mask``
and the ``bytes`` of those entries as little-endian float64, both in base64. The other entries are
zero, unless ``rest`` is ``"mirror"`` (those across the diagonal) or ``"like"`` (those of
``R_inverse``).
"""

import datetime
from base64 import b64decode, b64encode
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from math import isfinite
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from linform.arrays import Floats
from linform.expressions.values import plain_scalar

# Past this, nobody reads the numbers, and decimal text takes twice the space and far longer.
_MOST_READABLE = 256


class Unsavable(TypeError):
    """Holds the name of a type that a file cannot hold."""


class _Kind(NamedTuple):
    """``split`` gives a list of simpler values, from which ``build`` makes the value again."""

    types: tuple[type, ...]
    split: Callable[[Any], list[Any]]
    build: Callable[..., Any]


def _zone_name(zone: Any) -> str | None:
    """Its key in the time zone database, as zoneinfo, pytz or dateutil keeps it."""
    from_file = getattr(zone, "_filename", "").partition("zoneinfo/")[2]
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or from_file or None


def _split_moment(value: Any) -> list[Any]:
    return [value.isoformat(), _zone_name(value.tzinfo)]


def dtype_name(dtype: Any) -> str:
    """A name from which pandas makes the same dtype."""
    if not isinstance(dtype, pd.DatetimeTZDtype):
        return str(dtype)
    if not (name := _zone_name(dtype.tz)):
        if (offset := dtype.tz.utcoffset(None)) is None:
            raise Unsavable(type(dtype.tz).__name__)
        name = str(datetime.timezone(offset))
    return f"datetime64[{dtype.unit}, {name}]"


def _timestamp(text: str, zone: str | None) -> Any:
    return pd.Timestamp(text).tz_convert(ZoneInfo(zone)) if zone else pd.Timestamp(text)


def _split_numpy_time(value: Any) -> list[Any]:
    return [int(value.astype(np.int64)), np.datetime_data(value.dtype)[0]]


def _text_kind(kind: type, build: Callable[[str], Any] | None = None) -> _Kind:
    return _Kind((kind,), lambda value: [str(value)], build or kind)


def _collection(kind: type) -> _Kind:
    return _Kind((kind,), list, lambda *items: kind(items))


def _fields(kind: type, *names: str) -> _Kind:
    return _Kind((kind,), lambda value: [getattr(value, name) for name in names], kind)


_KINDS: dict[str, _Kind] = {
    "float": _text_kind(float),
    "decimal": _text_kind(Decimal),
    "fraction": _fields(Fraction, "numerator", "denominator"),
    "uuid": _text_kind(UUID),
    "bytes": _Kind((bytes,), lambda value: [value.hex()], bytes.fromhex),
    "na": _Kind((type(pd.NA),), lambda _: [], lambda: pd.NA),
    "nat": _Kind((type(pd.NaT),), lambda _: [], lambda: pd.NaT),
    "date": _text_kind(datetime.date, datetime.date.fromisoformat),
    "time": _text_kind(datetime.time, datetime.time.fromisoformat),
    "datetime": _Kind(
        (datetime.datetime,), _split_moment, lambda *a: _timestamp(*a).to_pydatetime()
    ),
    "timestamp": _Kind((pd.Timestamp,), _split_moment, _timestamp),
    "timedelta": _fields(datetime.timedelta, "days", "seconds", "microseconds"),
    "duration": _Kind((pd.Timedelta,), lambda value: [value.to_timedelta64()], pd.Timedelta),
    "datetime64": _Kind((np.datetime64,), _split_numpy_time, np.datetime64),
    "timedelta64": _Kind((np.timedelta64,), _split_numpy_time, np.timedelta64),
    "period": _Kind((pd.Period,), lambda value: [str(value), value.freqstr], pd.Period),
    "interval": _fields(pd.Interval, "left", "right", "closed"),
    "range": _fields(range, "start", "stop", "step"),
    "slice": _fields(slice, "start", "stop", "step"),
    "tuple": _collection(tuple),
    "set": _collection(set),
    "frozenset": _collection(frozenset),
    "dict": _Kind((dict,), lambda value: [*map(list, value.items())], lambda *pairs: dict(pairs)),
    "array": _Kind((np.ndarray,), lambda value: [value.tolist()], np.array),
    "index": _Kind(
        (pd.Index, pd.RangeIndex, pd.IntervalIndex, pd.DatetimeIndex, pd.CategoricalIndex),
        lambda value: [value.tolist()],
        pd.Index,
    ),
    "series": _Kind((pd.Series,), lambda value: [value.tolist(), value.index], pd.Series),
}
_TAGS = {kind: tag for tag, entry in _KINDS.items() for kind in entry.types}
_TYPES = {kind.__name__: kind for kind in (bool, float, int, str)}


def write_value(value: Any) -> Any:
    """JSON's own types stand for themselves. Any other is an object with one key, its tag."""
    value = plain_scalar(value)
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and isfinite(value)):
        return value
    if kind is list:
        return [write_value(item) for item in value]
    if kind is type and value in _TYPES.values():
        return {"type": value.__name__}
    if kind is np.ndarray and value.dtype.kind == "f":
        return {"floats": write_floats(value)}
    if kind is np.ndarray and value.dtype.kind in "Mm":  # tolist would turn some into integers
        return {"array": [write_value(list(value))]}
    if kind not in _TAGS:
        raise Unsavable(kind.__name__)
    return {_TAGS[kind]: write_value(_KINDS[_TAGS[kind]].split(value))}


def read_value(record: Any) -> Any:
    if isinstance(record, list):
        return [read_value(item) for item in record]
    if not isinstance(record, dict):
        return record
    ((tag, parts),) = record.items()
    if tag == "type":
        return _TYPES[parts]
    if tag == "floats":
        return read_floats(parts)
    if tag not in _KINDS:
        raise ValueError(f"it holds a value of the unknown type {tag!r}")
    return _KINDS[tag].build(*read_value(parts))


def write_floats(array: Any, like: Floats | None = None) -> dict[str, Any] | None:
    """A large array leaves out its zeros, its mirror half, or the entries that ``like`` has."""
    if array is None:
        return None
    array = np.asarray(array, np.float64)
    record: dict[str, Any] = {"shape": list(array.shape)}
    if array.size <= _MOST_READABLE:
        return record | {"values": [write_float(value) for value in array.ravel().tolist()]}
    stored = array != 0
    if like is not None:
        stored, record["rest"] = array != like, "like"
    elif array.ndim == 2 and np.array_equal(array, array.T):
        stored, record["rest"] = np.triu(stored), "mirror"
    return record | {"mask": _text(np.packbits(stored)), "bytes": _text(array[stored], "<f8")}


def read_floats(record: Any, *shape: int | None, like: Floats | None = None) -> Floats:
    """An array of this shape. None stands for any length."""
    found = tuple(record["shape"])
    if shape and (
        len(found) != len(shape)
        or any(n not in (None, m) for n, m in zip(shape, found, strict=True))
    ):
        raise ValueError(f"an array has the shape {found}, which does not suit the design")
    if "values" in record:
        return np.array([float(value) for value in record["values"]]).reshape(found)
    stored = np.unpackbits(np.frombuffer(b64decode(record["mask"]), np.uint8))
    stored = stored[: np.prod(found)].view(bool).reshape(found)
    array = np.array(like) if record.get("rest") == "like" else np.zeros(found)
    array[stored] = np.frombuffer(b64decode(record["bytes"]), "<f8")
    return np.where(stored, array, array.T) if record.get("rest") == "mirror" else array


def read_optional_floats(record: Any, *shape: int | None) -> Floats | None:
    return None if record is None else read_floats(record, *shape)


def write_float(value: float) -> float | str:
    """JSON has no NaN or infinity, so those go as the text that ``float`` reads."""
    value = float(value)
    return value if isfinite(value) else repr(value)


def _text(array: Floats, dtype: str = "u1") -> str:
    return b64encode(array.astype(dtype, copy=False).tobytes()).decode()
