"""Recognises the marks of a file that was read wrongly, so that a refusal can name the cause."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from linform.arrays import Indices
from linform.errors import listing

_SEPARATORS = {";": ";", "\t": "\\t", "|": "|", ",": ",", " ": "\\s+"}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m|z|utc|[+-]\d\d:?\d\d)?"
_DATE = re.compile(
    rf"(?:\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{4}}[-/]\d\d|\d{{1,2}}[- .]*{_MONTH}[- ,]*\d{{2,4}}"
    rf"|{_MONTH}[- ]*(?:\d{{1,2}},? )?\d{{2,4}})(?:[t ,]+{_TIME})?|{_TIME}"
)
_MONEY = r"(?:[a-z]{0,2}[$€£¥₹₩₽₪]|usd|eur|gbp|chf|jpy|kr\.?|zł)"
_NUMBER = re.compile(
    rf"(?:'|=\"?)?[<>~≈≤≥]? ?\(?[-+−–]? ?{_MONEY}? ?[-+−–]?(?:\d[\d,.' ’_]*|[.,]\d+)(?:e[-+]?\d+)?"
    rf"(?: ?(?:%|{_MONEY}|[km]))?[-)*\"]*"
)
_WITH_UNIT = re.compile(r"[-+]?\d[\d,.]* ?([^\d]{1,12})")
_PLACEHOLDERS = {
    "",
    "-",
    "--",
    "–",
    "—",
    "?",
    ".",
    "..",
    "na",
    "n/a",
    "n.a.",
    "nan",
    "null",
    "none",
}


def why_absent(name: str, first_rows: pd.DataFrame) -> str:
    """Say what the columns suggest about one that is not among them."""
    columns = [str(label) for label in first_rows.columns]
    for column in columns:
        if fold(column) == fold(name):
            difference = "letter case" if column.casefold() == name.casefold() else "padding"
            return (
                f"The data has {column!r}, which differs in {difference}. Use that spelling, or "
                "tidy the header: data.rename(columns=lambda name: name.strip().lower())."
            )
    if name in first_rows.index.names:
        return "It is in the index: use data.reset_index()."
    if isinstance(first_rows.columns, pd.MultiIndex):
        return "The header has several rows: flatten data.columns to one name per column."
    for separator, spelling in _SEPARATORS.items():
        for column in columns if separator != " " or len(columns) == 1 else ():
            if separator in column and fold(name) in map(fold, column.split(separator)):
                return (
                    f"The header {column[:60]!r} holds several names, so the file looks read "
                    f'with the wrong separator: use pd.read_csv(..., sep=r"{spelling}").'
                )
    for row, cells in enumerate(first_rows.reset_index(allow_duplicates=True).to_numpy(object)):
        words = (re.split(r"[;\t|,]", cell) for cell in cells if isinstance(cell, str))
        if any(fold(name) == fold(word) for split in words for word in split):
            return (
                f"The name stands in data row {row + 1}, so the file looks read with the wrong "
                "header row: skip the lines above it with pd.read_csv(..., skiprows=...)."
            )
    if columns and sum(bool(_NUMBER.fullmatch(fold(c))) for c in columns) * 2 > len(columns):
        return (
            f"The column names are numbers ({listing(columns)}), so the header row looks missing: "
            "use pd.read_csv(..., header=None, names=[...])."
        )
    folded = {fold(column): column for column in columns}
    close = difflib.get_close_matches(fold(name), folded, 1)
    close = close or [c for c in folded if fold(name) in re.split(r"\W+", c)]
    guess = f"Did you mean {folded[close[0]]!r}? " if close else ""
    return f"{guess}The columns are {listing(map(repr, columns), 12) or 'none'}."


def fold(text: str) -> str:
    """Text without the differences that a reader cannot see or does not mean."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(re.sub('[\u200b\ufeff"]', "", plain).split())


def unconverted_cell(levels: Sequence[Any], counts: Indices) -> tuple[str, Any] | None:
    """If text levels are mostly numbers or dates, say which, with the most telling cell."""
    step = len(levels) // 1000 + 1
    levels, counts = levels[::step], counts[::step]
    texts = [fold(str(level)) for level in levels]
    filled = np.array([text not in _PLACEHOLDERS for text in texts], bool)
    for kind, pattern in (("dates", _DATE), ("numbers", _NUMBER)):
        matches = np.array([bool(pattern.fullmatch(text)) for text in texts], bool)
        if 2 * counts[matches].sum() > counts[filled].sum():
            unreadable = pd.isna(pd.to_numeric(np.array(texts, object), errors="coerce"))
            culprits = np.flatnonzero(~matches if not matches.all() else unreadable)
            return kind, levels[culprits[0] if len(culprits) else 0]
    units = [match and match[1] for match in map(_WITH_UNIT.fullmatch, texts)]
    if len(levels) > 12 and len(set(units)) == 1 and units[0]:
        return "numbers", levels[0]
    return None


def look_alike_levels(levels: Sequence[Any]) -> list[list[str]]:
    """The groups of levels that differ only in case or padding."""
    groups = defaultdict(list)
    for level in levels:
        if isinstance(level, str):
            groups[" ".join(level.lower().split()) if level.isascii() else fold(level)].append(
                level
            )
    return [group for group in groups.values() if len(group) > 1]
