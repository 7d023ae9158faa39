"""The type that a column had in the fitted rows, to which every later value is converted.

Otherwise a row's value in an expression would depend on how it happens to be stored: on its time
zone, or on whether a gap in another row turned its integer into a float.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linform.arrays import Floats
from linform.data.columns import Values, as_moments, as_numbers, kind_of, normalize
from linform.errors import DataError

_INTEGERS, _FLOATS, _BOOLEANS = np.dtype(np.int64), np.dtype(np.float64), np.dtype(bool)
_NUMERIC = ("number", "boolean")
_TIMES = ("date", "duration")
_HAS_OFFSET = r"[T ]\d.*[-+Z]"
_HELD = {"text": "text", "other": "other objects"}
_CONVERTERS = {"date": "pd.to_datetime", "duration": "pd.to_timedelta", "text": ".astype(str)"}


class ColumnType(NamedTuple):
    """What a column's cells are.

    Attributes
    ----------
    kind
        ``number``, ``boolean``, ``date``, ``duration``, ``text``, or ``other`` for labels of any
        other type or of several.
    dtype
        int64 whatever the width, float64, float32 or bool; for times, the dtype with its zone,
        resolution or frequency. None for labels, and where a saved fit does not tell.
    """

    kind: str
    dtype: Any = None
    categorical: bool = False

    @classmethod
    def of(cls, values: Any) -> "ColumnType":
        dtype = values.dtype
        if numeric := _NUMERIC_TYPES.get(dtype.kind):
            return _FLOAT32 if dtype == np.float32 else numeric
        if isinstance(dtype, pd.StringDtype):
            return cls("text")
        if isinstance(dtype, pd.CategoricalDtype):
            return cls.of(normalize(pd.Series(dtype.categories)))._replace(categorical=True)
        if (kind := kind_of(values)) != "label":
            return cls(kind, dtype)
        return cls("text" if pd.api.types.infer_dtype(values) == "string" else "other")

    def converted(self, values: Any, name: str, exact: bool = False) -> Any:
        """The same values in this type, or a refusal.

        Arithmetic does not tell 2 from 2.0, or one resolution of time from another. Those are
        converted only if ``exact``. Floats then get the fitted precision, but nothing is rounded to
        an integer or a coarser time: 2.5 stays as it is.
        """
        given = ColumnType.of(values)
        if given == self or not has_values(values):
            return values
        if given.categorical:
            # Codes spare text a look-up in every row, but their order would rank it.
            if given.kind == self.kind == "text" and not values.dtype.ordered:
                return values
            return self.converted(_decoded(values), name, exact)
        if given.kind == "text" and self.kind in _TIMES:
            return self.converted(self._parsed(values, name), name, exact)
        if not self._takes(given.kind):
            if self.kind == "number" and given.kind in _HELD:
                return as_numbers(pd.Series(values, name=name))  # which shows the cell at fault
            raise self._refusal(name, _plural(given.kind))
        if self.dtype is None:
            return values
        if self.kind == "date":
            values = self._on_same_calendar(values, name)
        # A missing value turns a column of booleans into floats, which `~` would refuse.
        return _stored_as(self.dtype, values) if exact or self.kind == "boolean" else values

    def _takes(self, kind: str) -> bool:
        if self.kind == "other":
            return kind not in _TIMES
        return kind == self.kind or (kind in _NUMERIC and self.kind in _NUMERIC)

    def _on_same_calendar(self, values: Any, name: str) -> Any:
        """Dates in this type's zone, or as the periods that hold them."""
        if values.dtype == self.dtype:
            return values
        values, zone = as_moments(values), getattr(self.dtype, "tz", None)
        if (zone is None) != (values.dt.tz is None):
            fitted = "without a time zone" if zone is None else f"in the time zone {zone}"
            remedy = "None" if zone is None else f"{str(zone)!r}"
            raise DataError(
                f"Column {name!r} was fitted {fitted}, but here it has "
                f"{values.dt.tz or 'none'}. If its clock times are the right ones, convert it "
                f"with .dt.tz_localize({remedy})."
            )
        if isinstance(self.dtype, pd.PeriodDtype):
            return values.dt.to_period(self.dtype.freq)
        return values if zone is None else values.dt.tz_convert(zone)

    def _parsed(self, text: Any, name: str) -> pd.Series:
        """Only text that can be read in one way: 2024-03-01, but not 01/03/2024."""
        cells = text.dropna().astype(str)
        zoned = cells.str.contains(_HAS_OFFSET)
        # A bare number would be read as a year, or as nanoseconds.
        if pd.to_numeric(cells, errors="coerce").isna().all() and zoned.nunique() == 1:
            if self.kind == "date":
                parsed = pd.to_datetime(text, errors="coerce", format="ISO8601", utc=zoned.any())
            else:
                parsed = pd.to_timedelta(text, errors="coerce")
            if parsed.count() == len(cells):
                return parsed
        raise self._refusal(name, "text")

    def _refusal(self, name: str, found: str) -> DataError:
        converter = _CONVERTERS.get(self.kind, "pd.to_numeric")
        remedy = "Give True or False" if self.kind == "boolean" else f"Convert it with {converter}"
        fitted = "numbers or labels" if self.kind == "other" else _plural(self.kind)
        return DataError(
            f"Column {name!r} was fitted as {fitted}, but here it holds {found}. {remedy}."
        )


_FLOAT32 = ColumnType("number", np.dtype(np.float32))
_NUMERIC_TYPES = {
    "b": ColumnType("boolean", _BOOLEANS),
    "f": ColumnType("number", _FLOATS),
    **dict.fromkeys("iu", ColumnType("number", _INTEGERS)),
}


def has_values(values: Values) -> bool:
    """Whether any row has a value. A column without one says nothing about its type."""
    if not len(values):
        return False
    if isinstance(values, np.ndarray):
        first = values.item(0)
        return bool(first == first or not np.isnan(values).all())
    return bool(pd.isna(values.array[0]) is False or values.notna().any())


def _plural(kind: str) -> str:
    return _HELD.get(kind, f"{kind}s")


def _decoded(values: Any) -> Values:
    """A categorical as the plain column of its values."""
    cells = pd.array(values.dtype.categories).take(values.array.codes, allow_fill=True)
    return normalize(pd.Series(cells, values.index, name=values.name))


def _as_decimals(values: Any) -> Floats:
    """float32 as the shortest decimals that it stands for: 0.1, and not 0.10000000149."""
    wide = values.astype(np.float64)
    pending = np.flatnonzero(np.isfinite(wide) & (wide != 0))
    for digits in range(6, 10):
        places = digits - 1 - np.floor(np.log10(np.abs(wide[pending])))
        # Only a whole power of ten is exact, so one of these two is 1.
        up, down = 10 ** places.clip(min=0), 10 ** (-places).clip(min=0)
        rounded = np.rint(wide[pending] * up / down) * down / up
        with np.errstate(over="ignore"):
            is_same = rounded.astype(np.float32) == values[pending]
        wide[pending[is_same]] = rounded[is_same]
        pending = pending[~is_same]
    return np.asarray(wide)


def in_other_precision(numbers: Sequence[Any]) -> dict[float, int]:
    """Each float as the other precision holds it, with its position: 0.1 for 0.10000000149.

    It goes both ways. A float with more digits than float32 can tell is left out.
    """
    wide = np.array([each if isinstance(each, float) else np.nan for each in numbers])
    with np.errstate(over="ignore"):
        narrow = wide.astype(np.float32)
    decimals = _as_decimals(narrow)
    others = np.where(wide == decimals, narrow, decimals)
    places = np.flatnonzero((wide == decimals) != (wide == narrow))
    return dict(zip(others[places].tolist(), places.tolist(), strict=True))


def _stored_as(dtype: Any, values: Any) -> Any:
    """In this dtype, or in its nullable form, unless that would change an integer or a time."""
    if values.ndim > 1 or ColumnType.of(values).dtype == dtype:
        return values
    if values.dtype == np.float32 and dtype == _FLOATS:
        return _as_decimals(values)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.asarray(as_numbers(values), dtype)
    try:
        with np.errstate(all="ignore"):
            stored = pd.Series(values).astype({"i": "Int64", "b": "boolean"}.get(dtype.kind, dtype))
    except (TypeError, ValueError, OverflowError):
        return values
    is_rounded = dtype.kind in "Mm" and not stored.astype(values.dtype).equals(values)
    return values if is_rounded else normalize(stored)
