"""The three kinds of section. Every report is built from them, and every format renders them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias, TypeVar

from linform.printing.numbers import Number

T = TypeVar("T")

# No-break and ideographic spaces, and the joiners that some scripts are spelt with.
_HARMLESS = "\u00a0\u202f\u3000\u200c\u200d"

#: A string is always plain text: each format escapes it.
Cell: TypeAlias = str | Number
Row: TypeAlias = Sequence[Cell]


class Typeset(str):
    """linform's own words in ASCII, with the ``symbols`` that all formats but plain text use."""

    symbols: str

    def __new__(cls, plain: str, symbols: str = "") -> Self:
        text = super().__new__(cls, plain)
        text.symbols = symbols
        return text


@dataclass(frozen=True)
class Facts:
    """Labelled values."""

    items: Sequence[tuple[str, Cell]]

    def lines(self) -> Sequence[Sequence[tuple[str, Cell]]]:
        """The items line by line: in two columns if all are numbers, else in one."""
        if not all(isinstance(value, Number) for _, value in self.items):
            return [[item] for item in self.items]
        half = (len(self.items) + 1) // 2
        return [self.items[start::half] for start in range(half)]


@dataclass(frozen=True)
class Grid:
    """Rows under a header, each led by its label. A rule sets the ``footer`` rows apart.

    A row with an empty label belongs to the one above it. A ``subheader`` is the header's second
    line.
    """

    header: Sequence[str]
    rows: Sequence[Row]
    footer: Sequence[Row] = ()
    subheader: Sequence[str] = ()

    @property
    def head(self) -> list[Row]:
        return [self.header, self.subheader] if self.subheader else [self.header]

    def columns(self) -> list[Row]:
        return list(zip(*self.head, *self.rows, *self.footer, strict=True))

    def numeric(self) -> list[bool]:
        """Which columns are set to the right: all but the labels and those with only text."""
        return [False] + [
            any(isinstance(cell, Number) for cell in column) or not any(column[len(self.head) :])
            for column in self.columns()[1:]
        ]

    def suffix_widths(self) -> list[int]:
        """The room that each column needs for the stars and brackets after its figures."""
        return [
            max(len(cell.suffix) if isinstance(cell, Number) else 0 for cell in column)
            for column in self.columns()
        ]


@dataclass(frozen=True)
class Notes:
    """Paragraphs, as a list under a heading if there is one. Nothing shows if there are none."""

    paragraphs: Sequence[str]
    heading: str = ""


Section: TypeAlias = Facts | Grid | Notes


def render_section(
    section: Section,
    facts: Callable[[Facts], T],
    grid: Callable[[Grid], T],
    notes: Callable[[Notes], T],
) -> T:
    """Hand the section to a format's function for its kind."""
    if isinstance(section, Facts):
        return facts(section)
    return grid(section) if isinstance(section, Grid) else notes(section)


def typeset(text: object) -> str:
    """`one_line`, for a format that can show any symbol."""
    return one_line(text.symbols if isinstance(text, Typeset) else text)


def one_line(text: object) -> str:
    """Text with its line breaks and control characters spelt out, so that none can act."""
    plain = str(text)
    if plain.isprintable():
        return plain
    return "".join(
        letter if letter.isprintable() or letter in _HARMLESS else ascii(letter)[1:-1]
        for letter in plain
    )
