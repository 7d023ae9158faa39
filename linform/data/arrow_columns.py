"""Arrow's and polars' columns, and stored pandas indexes, in the forms that a Table holds."""

from collections.abc import Hashable
from typing import Any

import pandas as pd
from pandas.api.types import union_categoricals

from linform.data.times import as_calendar_days, as_times_of_day
from linform.extras import require

pa = require("pyarrow", "parquet")
pc = require("pyarrow.compute", "parquet")

_NOT_IN_ARROW = ("Object", "Int128", "UInt128")

# Left to itself, pyarrow turns integers with gaps into floats, and text into Python objects.
_PANDAS_TYPES = {
    pa.bool_(): pd.BooleanDtype(),
    pa.string(): pd.StringDtype("pyarrow"),
    pa.large_string(): pd.StringDtype("pyarrow"),
    **{pa.type_for_alias(f"int{bits}"): pd.Int64Dtype() for bits in (8, 16, 32, 64)},
    **{pa.type_for_alias(f"uint{bits}"): pd.UInt64Dtype() for bits in (8, 16, 32, 64)},
}

# Arrow's kernels take no views of text, and a pandas index takes no float16.
_SUPPORTED_LEVELS = {pa.string_view(): pa.large_string(), pa.float16(): pa.float64()}

# pandas registers its periods and intervals with Arrow on first use. Until then, those in a file
# would be read as bare integers and structs.
pa.array(pd.array([], "period[D]"))


def from_arrow(column: Any, index: pd.Index, name: Hashable) -> Any:
    """A ChunkedArray's values. Numbers in one chunk without gaps are not copied."""
    kind, types = column.type, pa.types
    if has_pandas_levels(kind):
        chunks = column.chunks or [pa.nulls(0, kind)]
        return pd.Series(union_categoricals([*map(_as_categorical, chunks)]), index, name=name)
    if types.is_decimal(kind):
        # Only the way through text is correctly rounded.
        column = column.cast(pa.string()).cast(pa.float64())
    elif types.is_null(kind) or types.is_float16(kind):
        column = column.cast(pa.float64())
    elif types.is_time(kind):
        ticks = pa.int32() if types.is_time32(kind) else pa.int64()
        column = column.cast(ticks).cast(pa.int64()).cast(pa.duration(kind.unit))
    elif types.is_string_view(kind):
        column = column.cast(pa.large_string())
    elif types.is_dictionary(kind) and len(column) and not types.is_null(kind.value_type):
        column = _with_valid_levels(column)
    whole = types.is_integer(kind) or types.is_boolean(kind)
    if types.is_floating(column.type) or (whole and not column.null_count):
        return column.to_numpy()
    mapper = None if isinstance(kind, pa.BaseExtensionType) else _PANDAS_TYPES.get
    series = column.to_pandas(date_as_object=False, types_mapper=mapper)
    values = pd.Series(series.array, index, dtype=series.dtype, name=name, copy=False)
    if types.is_dictionary(kind) and (zone := getattr(kind.value_type, "tz", None)):
        # pyarrow hands over the levels in UTC, and forgets their time zone.
        levels = pd.to_datetime(values.cat.categories, utc=True)
        return values.cat.rename_categories(levels.tz_convert(zone))
    if types.is_time(kind):
        return as_times_of_day(values)
    return as_calendar_days(values) if types.is_date(kind) else values


def from_polars(series: Any, index: pd.Index) -> Any:
    """A polars Series' values."""
    if not has_arrow_type(series):
        return pd.Series(series.to_list(), index, object, series.name)
    values = from_arrow(pa.chunked_array([series.to_arrow()]), index, series.name)
    return _with_sorted_levels(values) if _polars_type(series) == "Categorical" else values


def has_arrow_type(series: Any) -> bool:
    return _polars_type(series) not in _NOT_IN_ARROW


def _polars_type(series: Any) -> str:
    return str(series.dtype.base_type().__name__)


def has_pandas_levels(kind: Any) -> bool:
    """Whether the levels are intervals, as from ``pd.cut``, or periods. pyarrow mistakes those."""
    return pa.types.is_dictionary(kind) and isinstance(kind.value_type, pa.BaseExtensionType)


def _as_categorical(chunk: Any) -> pd.Categorical:
    codes = chunk.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    return pd.Categorical.from_codes(codes, chunk.dictionary.to_pandas(), chunk.type.ordered)


def _with_valid_levels(column: Any) -> Any:
    """A dictionary column as pandas needs it: signed codes, and no null, NaN or repeated level."""
    kind = column.type
    value_type = _SUPPORTED_LEVELS.get(kind.value_type, kind.value_type)
    own_levels = [chunk.dictionary.cast(value_type) for chunk in column.chunks]
    levels = pa.chunked_array(own_levels).unique()
    levels = levels.filter(pc.invert(levels.is_null(nan_is_null=True)))
    is_usable = pa.types.is_signed_integer(kind.index_type) and value_type == kind.value_type
    if is_usable and all(map(levels.equals, own_levels)):
        return column
    codes = [
        pc.index_in(own, levels).take(chunk.indices)
        for own, chunk in zip(own_levels, column.chunks, strict=True)
    ]
    recoded = pa.DictionaryArray.from_arrays(pa.concat_arrays(codes), levels, ordered=kind.ordered)
    return pa.chunked_array([recoded])


def _with_sorted_levels(values: Any) -> pd.Series:
    """For a polars Categorical, whose levels stand in the order in which polars met them."""
    return values.cat.reorder_categories(values.cat.categories.sort_values())


class WriterNotes:
    """What pandas or polars recorded in a schema about the frame that it came from."""

    def __init__(self, schema: Any) -> None:
        notes = schema.pandas_metadata or {}
        levels = notes.get("index_columns", [])
        self._columns = {column.get("field_name"): column for column in notes.get("columns", [])}
        #: The fields that hold the index.
        self.index_fields = [name for name in levels if name in schema.names]
        self._range = next((level for level in levels if isinstance(level, dict)), None)
        self._unordered = {
            field.name for field in schema if b"_PL_CATEGORICAL2" in (field.metadata or ())
        }

    def restored(self, column: Any, index: pd.Index, name: str) -> Any:
        """A ChunkedArray's values, as they were in that frame."""
        values = from_arrow(column, index, name)
        unordered = name in self._unordered and pa.types.is_dictionary(column.type)
        return _with_sorted_levels(values) if unordered else values

    def is_categorical(self, name: str) -> bool:
        return bool(self._columns.get(name, {}).get("pandas_type") == "categorical")

    def is_ordered(self, name: str) -> bool:
        return bool(self._details(name).get("ordered"))

    def zone(self, name: str) -> str | None:
        return self._details(name).get("timezone")

    def is_in_nanoseconds(self, name: str) -> bool:
        return "[ns" in self._columns.get(name, {}).get("numpy_type", "")

    def _details(self, name: str) -> dict[str, Any]:
        return self._columns.get(name, {}).get("metadata") or {}

    def is_text(self, name: str) -> bool:
        noted = self._columns.get(name, {})
        return noted.get("pandas_type") == "unicode" or "str" in noted.get("numpy_type", "")

    def stored_index(self, table: Any) -> pd.Index:
        levels = [table.column(name).to_pandas() for name in self.index_fields]
        names = [self._columns[name]["name"] for name in self.index_fields]
        if len(levels) == 1:
            return pd.Index(levels[0]).rename(names[0])
        return pd.MultiIndex.from_arrays(levels, names=names)

    def noted_range(self, rows: int) -> pd.RangeIndex | None:
        """The recorded range index, if it still fits the rows."""
        if not (noted := self._range):
            return None
        index = pd.RangeIndex(noted["start"], noted["stop"], noted["step"], name=noted["name"])
        return index if len(index) == rows else None
