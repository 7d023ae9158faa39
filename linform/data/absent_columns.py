"""Explains why the data lacks a column: a misspelling, or a header that was read wrongly."""

import difflib
import re
from itertools import chain

import pandas as pd

from linform.data.text_cells import NUMBER, fold
from linform.errors import listing

_SEPARATORS = {";": ";", "\t": "\\t", "|": "|", ",": ",", " ": "\\s+"}


def why_absent(name: str, first_rows: pd.DataFrame) -> str:
    """Say what the columns suggest about one that is not among them."""
    columns = [str(label) for label in first_rows.columns]
    for column in columns:
        if fold(column) == fold(name):
            return (
                f"The data has {column!r}, which differs in {_difference(column, name)}. Use that "
                "spelling, or tidy the header: "
                "data.rename(columns=lambda name: name.strip().lower())."
            )
    if name in first_rows.index.names:
        return "It is in the index: use data.reset_index()."
    return _header_fault(name, columns, first_rows) or _nearest(name, columns)


def _difference(column: str, name: str) -> str:
    if column.casefold() == name.casefold():
        return "letter case"
    if column.strip().casefold() == name.casefold():
        return "padding"
    return "quotes, spaces or characters that do not show"


def _header_fault(name: str, columns: list[str], first_rows: pd.DataFrame) -> str | None:
    if isinstance(first_rows.columns, pd.MultiIndex):
        return "The header has several rows: flatten data.columns to one name per column."
    for separator, spelling in _SEPARATORS.items():
        if separator == " " and len(columns) > 1:
            continue
        for column in columns:
            if separator in column and fold(name) in map(fold, column.split(separator)):
                return (
                    f"The header {column[:60]!r} holds several names, so the file looks read "
                    f'with the wrong separator: use pd.read_csv(..., sep=r"{spelling}").'
                )
    if (row := _header_row(name, first_rows)) is not None:
        return (
            f"The name stands in data row {row + 1}, so the file looks read with the wrong "
            "header row: skip the lines above it with pd.read_csv(..., skiprows=...)."
        )
    numbers = [column for column in columns if NUMBER.fullmatch(fold(column))]
    if 2 * len(numbers) > len(columns):
        return (
            f"The column names are numbers ({listing(columns)}), so the header row looks missing: "
            "use pd.read_csv(..., header=None, names=[...])."
        )
    return None


def _header_row(name: str, first_rows: pd.DataFrame) -> int | None:
    """A row that holds the name. Unless the header has gaps, a row with numbers is data."""
    gaps = any(str(label).startswith("Unnamed: ") for label in first_rows.columns[1:])
    numbers = first_rows.select_dtypes(["number", "bool"]).notna().any(axis=1).tolist()
    for row, cells in enumerate(first_rows.reset_index(allow_duplicates=True).to_numpy(object)):
        words = (re.split(r"[;\t|,]", cell) for cell in cells if isinstance(cell, str))
        if (gaps or not numbers[row]) and fold(name) in map(fold, chain.from_iterable(words)):
            return row
    return None


def _nearest(name: str, columns: list[str]) -> str:
    folded = {fold(column): column for column in columns}
    close = difflib.get_close_matches(fold(name), folded, 1)
    close = close or [c for c in folded if fold(name) in re.split(r"\W+", c)]
    guess = f"Did you mean {folded[close[0]]!r}? " if close else ""
    return f"{guess}The columns are {listing(map(repr, columns), 12) or 'none'}."
