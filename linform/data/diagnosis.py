"""Recognises the marks of a file that was read wrongly, so that a refusal can name the cause."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd

from linform.errors import listing

_SEPARATORS = {";": ";", "\t": "\\t", "|": "|", ",": ",", " ": "\\s+"}
_MONTH = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?\.?"
)
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m|z|utc|[+-]\d\d:?\d\d)?"
_DATE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?:\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{4}}[-/](?:0\d|1[0-2])|\d\d?/\d{{4}}"
    rf"|\d{{1,2}}(?:st|nd|rd|th)?[- .]*{_MONTH}(?:[- ,]*\d{{2,4}})?"
    rf"|{_MONTH}[- ]*(?:\d{{1,2}}(?:st|nd|rd|th)?,? )?\d{{2,4}})(?:[t ,]+{_TIME})?|{_TIME}"
)
_MONEY = r"(?:[a-z]{0,2}[$€£¥₹₩₽₪]|usd|eur|gbp|chf|jpy|kr\.?|zł)"
_NUMBER = re.compile(
    rf"(?:'|=\"?)?[~≈]? ?\(?[-+−–]? ?{_MONEY}? ?[-+−–]?(?:\d[\d,.' ’_]*|[.,]\d+)(?:e[-+]?\d+)?"
    rf"(?: ?(?:%|{_MONEY}|[km]))?[-)*\"]*"
)
_WITH_UNIT = re.compile(r"[-+]?\d[\d,.]* ?([^\d]{1,12}(?:(?<=[a-z^])[23])?)")
_PLACEHOLDERS = {"", *re.split(" ", "- -- – — ? . .. ... na n/a n.a. nan null none missing")}
# A sheet's errors, and bounds, which stand among measurements ("<0.5") as among bands ("<18").
_NEUTRAL = re.compile(r"#[a-z/0]+[!?]?|#+|[<>≤≥].*")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
#: How many levels of a text column are read to judge it.
MOST_READ = 1000
_MOST_LEVELS = 12


def why_absent(name: str, first_rows: pd.DataFrame) -> str:
    """Say what the columns suggest about one that is not among them."""
    columns = [str(label) for label in first_rows.columns]
    for column in columns:
        if fold(column) == fold(name):
            difference = (
                "letter case"
                if column.casefold() == name.casefold()
                else "padding"
                if column.strip().casefold() == name.casefold()
                else "quotes, spaces or characters that do not show"
            )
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
    if (row := _header_row(name, first_rows)) is not None:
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


def _header_row(name: str, first_rows: pd.DataFrame) -> int | None:
    """A row that holds the name. Unless the header has gaps, a row with numbers is data."""
    gaps = any(str(label).startswith("Unnamed: ") for label in first_rows.columns[1:])
    numbers = first_rows.select_dtypes(["number", "bool"]).notna().any(axis=1).tolist()
    for row, cells in enumerate(first_rows.reset_index(allow_duplicates=True).to_numpy(object)):
        words = (re.split(r"[;\t|,]", cell) for cell in cells if isinstance(cell, str))
        if (gaps or not numbers[row]) and fold(name) in map(fold, chain.from_iterable(words)):
            return row
    return None


def fold(text: str) -> str:
    """Text without the differences that a reader cannot see or does not mean."""
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", text))
    return " ".join(text.casefold().replace('"', "").split())


def telling_cell(cells: Sequence[Any], kind: str) -> Any:
    """The cell that best shows why these ``numbers`` or ``dates`` were left as text."""
    pattern = _DATE if kind == "dates" else _NUMBER
    written = np.array(list(map(str, cells)), object)
    suspects = np.flatnonzero(pd.isna(pd.to_numeric(written, errors="coerce")))
    strays = (at for at in suspects[:MOST_READ] if not pattern.fullmatch(fold(written[at])))
    return cells[next(strays, suspects[0] if len(suspects) else 0)]


def intended_kind(counts: Mapping[Any, int]) -> str | None:
    """Whether text is mostly ``numbers`` or ``dates``, judged by an even sample of its levels."""
    step = len(counts) // MOST_READ + 1
    rows: Counter[str] = Counter()
    spellings: Counter[str] = Counter()
    for level, count in islice(counts.items(), 0, None, step):
        text = fold(str(level))
        if text in _PLACEHOLDERS or _NEUTRAL.fullmatch(text):
            continue
        if _DATE.fullmatch(text):
            form = "dates"
        elif _NUMBER.fullmatch(text):
            form = "numbers"
        else:
            form = f"number and {unit[1]}" if (unit := _WITH_UNIT.fullmatch(text)) else "text"
        rows[form] += count
        spellings[form] += 1
    for form in (form for form in rows if form != "text"):
        most_rows = 2 * rows[form] > rows.total()
        # One word, such as "not detected", may fill more rows than all the numbers do.
        most_levels = spellings[form] > max(_MOST_LEVELS, 0.9 * spellings.total())
        if form in ("dates", "numbers"):
            if most_rows or most_levels:
                return form
        # A few doses such as "10 mg" are levels. Many, or a new one in most rows, are numbers.
        elif most_rows and spellings[form] > min(_MOST_LEVELS, max(4, rows[form] // 2)):
            return "numbers"
    return None


def is_blank(level: Any) -> bool:
    return isinstance(level, str) and level.isspace()


def look_alike_levels(levels: Sequence[Any]) -> list[list[str]]:
    """The groups of levels that differ only in case or padding."""
    words = [level for level in levels if isinstance(level, str)]
    folded = list(map(fold, words))
    if len(set(folded)) == len(words):
        return []
    groups = defaultdict(list)
    for key, word in zip(folded, words, strict=True):
        groups[key].append(word)
    return [group for group in groups.values() if len(group) > 1]
