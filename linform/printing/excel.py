"""An Excel workbook. Numbers are stored unrounded, and their formats add stars and brackets."""

import math
from collections import defaultdict
from collections.abc import Sequence
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import Any

from wcwidth import width, wrap

from linform.errors import LinformError
from linform.extras import require
from linform.printing.numbers import Number
from linform.printing.sections import Cell, Facts, Grid, Notes, Section, render_section, typeset

_WIDEST_COLUMN = 60
_LINE_POINTS = 15
# In a number format, this leaves a gap as wide as a star.
_GAP = "_*"


def write(title: str, sections: Sequence[Section], path: str | PathLike[str]) -> None:
    if not isinstance(path, str | PathLike) or Path(path).suffix.lower() != ".xlsx":
        raise LinformError(f"to_excel needs a file name that ends in .xlsx, but got {path!r}.")
    content = BytesIO()
    with require("xlsxwriter", "excel").Workbook(content, {"in_memory": True}) as book:
        sheet = _Sheet(book, _column_widths(sections))
        if title:
            sheet.paragraph(title, bold=True)
            sheet.row += 1
        for section in sections:
            render_section(section, sheet.facts, sheet.grid, sheet.notes)
            sheet.row += 1
    Path(path).expanduser().write_bytes(content.getvalue())


def _column_widths(sections: Sequence[Section]) -> list[int]:
    widths: dict[int, int] = defaultdict(int, {0: 12, 1: 12, 2: 12})
    for section in sections:
        if isinstance(section, Grid):
            columns = section.columns()
        elif isinstance(section, Facts):
            columns = [[label for label, _ in section.items]]
        else:
            continue
        for place, column in enumerate(columns):
            widths[place] = max(widths[place], 10, *(width(typeset(cell)) for cell in column))
    return [min(size + 3, _WIDEST_COLUMN) for size in widths.values()]


def _number_format(number: Number, suffix_width: int) -> str:
    """The format that shows the value as the other reports print it."""
    mantissa, _, exponent = number.figure.partition("e")
    decimals = mantissa.partition(".")[2]
    figure = "#,##0" if "," in mantissa else "0"
    figure += ("." + "0" * len(decimals) if decimals else "") + ("E+00" if exponent else "")
    if mantissa.startswith("<"):
        figure = f'"{number.figure}"'
    prefix, suffix = (f'"{text}"' if text else "" for text in (number.prefix, number.suffix))
    return prefix + figure + suffix + _GAP * (suffix_width - len(number.suffix))


class _Sheet:
    """Writes sections one below another."""

    def __init__(self, book: Any, widths: Sequence[int]) -> None:
        self.row = 0
        self._book = book
        self._widths = widths
        self._formats: dict[tuple[Any, ...], Any] = {}
        self._sheet = book.add_worksheet("Regression")
        self._sheet.hide_gridlines(2)
        self._sheet.fit_to_pages(1, 0)
        for place, size in enumerate(widths):
            self._sheet.set_column(place, place, size)

    def facts(self, facts: Facts) -> None:
        for label, value in facts.items:
            self._cell(0, label, valign="top")
            if isinstance(value, Number):
                self._cell(1, value, align="right")
                self.row += 1
            else:
                self.paragraph(value, first=1)

    def grid(self, grid: Grid) -> None:
        rows = [*grid.head, *grid.rows, *grid.footer]
        columns = list(zip(grid.numeric(), grid.suffix_widths(), strict=True))
        for number, row in enumerate(rows):
            ruled = number + 1 in (len(grid.head), len(rows) - len(grid.footer), len(rows))
            for place, (cell, (numeric, suffix_width)) in enumerate(zip(row, columns, strict=True)):
                self._cell(
                    place,
                    cell,
                    suffix_width,
                    align="right" if numeric else "left",
                    bold=number == 0,
                    top=int(number == 0),
                    bottom=int(ruled),
                )
            self.row += 1

    def notes(self, notes: Notes) -> None:
        if notes.heading:
            self.paragraph(notes.heading, bold=True)
        for paragraph in notes.paragraphs:
            self.paragraph(paragraph)

    def paragraph(self, text: str, first: int = 0, bold: bool = False) -> None:
        """Text wrapped across the remaining columns. Excel does not size such a row itself."""
        self._sheet.merge_range(self.row, first, self.row, len(self._widths) - 1, "")
        self._cell(first, text, bold=bold, text_wrap=True, valign="top")
        lines = wrap(typeset(text), sum(self._widths[first:]))
        self._sheet.set_row(self.row, _LINE_POINTS * max(len(lines), 1))
        self.row += 1

    def _cell(self, column: int, cell: Cell, suffix_width: int = 0, **style: Any) -> None:
        place = self.row, column
        if isinstance(cell, Number) and math.isfinite(cell.value):
            number_format = self._format(num_format=_number_format(cell, suffix_width), **style)
            self._sheet.write_number(*place, cell.value, number_format)
            return
        text = typeset(cell)
        if suffix_width:
            style["num_format"] = "@" + _GAP * suffix_width
        # With the quote prefix, "=1+1" is still text after someone has edited its cell.
        text_format = self._format(quote_prefix=text.startswith(("=", "+", "-", "@")), **style)
        if not text:
            self._sheet.write_blank(*place, None, text_format)
        elif text.startswith("<r>"):
            # XlsxWriter would take a whole string of this form for its own markup.
            self._sheet.write_rich_string(*place, text[0], self._format(), text[1:], text_format)
        else:
            self._sheet.write_string(*place, text, text_format)

    def _format(self, **style: Any) -> Any:
        key = tuple(style.items())
        if key not in self._formats:
            self._formats[key] = self._book.add_format(style)
        return self._formats[key]
