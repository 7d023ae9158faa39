"""Calendar days and times of day, which a column holds as timestamps and as durations."""

import datetime
from typing import Any

import pandas as pd

#: In ``attrs`` of such a column: which attribute of a timestamp gives the objects that it held.
GIVEN_AS = "given as"


def as_calendar_days(stamps: Any) -> pd.Series:
    """Mark these timestamps, so that as levels they are named as dates."""
    stamps.attrs[GIVEN_AS] = "date"
    return stamps


def as_times_of_day(durations: Any) -> pd.Series:
    """Mark these durations since midnight, so that as levels they are named as times."""
    durations.attrs[GIVEN_AS] = "time"
    return durations


def as_given(distinct: Any, column: Any) -> Any:
    """Some of a column's values, as dates or times if it was marked so."""
    given = getattr(column, "attrs", {}).get(GIVEN_AS)
    if given == "time":
        return (pd.Timestamp(0) + distinct).time
    return distinct.date if given == "date" else distinct


def printed(value: Any) -> str:
    """The value as text. A time leaves out 00:00:00."""
    is_time = isinstance(value, datetime.datetime | datetime.timedelta)
    return str(value).removesuffix(" 00:00:00") if is_time else str(value)


def as_held(value: Any) -> Any:
    """A constant as a column would hold it, since pandas equates no date with a timestamp."""
    if type(value) in (list, tuple, set):
        return type(value)(map(as_held, value))
    if type(value) is dict:
        return {as_held(key): item for key, item in value.items()}
    if type(value) is datetime.time and value.tzinfo is None:
        return pd.Timedelta(value.isoformat())
    return pd.Timestamp(value) if type(value) is datetime.date else value
