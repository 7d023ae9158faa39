"""Picks the source for whatever the caller passed as data."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from linform.data.mapping import MappingSource
from linform.data.memory import MemorySource
from linform.data.source import Source
from linform.errors import DataError


def open_source(data: Any) -> Source:
    if isinstance(data, pd.DataFrame):
        return MemorySource(data)
    if isinstance(data, Mapping):
        return MappingSource(data)
    if isinstance(data, pd.Series):
        return MemorySource(data.to_frame().T)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return MemorySource(pd.DataFrame(data, copy=True))
    if isinstance(data, str | os.PathLike):
        path = str(Path(data))
        raise DataError(
            f"linform does not read text files. Pass pd.read_csv({path!r}) as the data or, if "
            f"it is larger than memory, dask.dataframe.read_csv({path!r})."
        )
    raise DataError(
        "data must be a DataFrame (pandas, polars or Dask), an Arrow table, a dict of columns "
        f"or the path of Parquet data, not {type(data).__name__}."
    )
