"""Plain text for a terminal."""

import re
from collections.abc import Callable, Sequence
from itertools import zip_longest

from wcwidth import ljust, rjust, width, wrap

from linform.printing.numbers import Number
from linform.printing.sections import Facts, Grid, Notes, Row, Section, one_line, render_section

WIDTH = 88
_GAP = "  "
_LEAST_LABEL = 24
_WHOLE_PART = re.compile(r"[^\d]*[\d,]*")


def render(title: str, sections: Sequence[Section]) -> str:
    blocks = [_wrapped("", title)] if title else []
    blocks += [render_section(section, _facts, _grid, _notes) for section in sections]
    return "\n\n".join("\n".join(line.rstrip() for line in block) for block in blocks)


def _wrapped(lead: str, text: object) -> list[str]:
    """The text after its lead, with further lines indented to match."""
    plain = one_line(text)
    if width(lead + plain) <= WIDTH:
        return [lead + plain]
    indent = " " * width(lead)
    return wrap(plain, WIDTH, initial_indent=lead, subsequent_indent=indent, break_on_hyphens=False)


def _padded(texts: Sequence[str], justify: Callable[[str, int], str] = ljust) -> list[str]:
    size = max(map(width, texts))
    return [justify(text, size) for text in texts]


def _facts(facts: Facts) -> list[str]:
    lines = facts.lines()
    if all(len(line) == 1 for line in lines):
        labels = _padded([one_line(label) for label, _ in facts.items])
        pairs = zip(labels, facts.items, strict=True)
        return [line for label, (_, value) in pairs for line in _wrapped(label + _GAP, value)]
    halves = []
    for half in zip_longest(*lines, fillvalue=("", "")):
        labels = _padded([one_line(label) for label, _ in half])
        values = _padded([one_line(value) for _, value in half], rjust)
        halves.append(map(_GAP.join, zip(labels, values, strict=True)))
    return [(3 * _GAP).join(line) for line in zip(*halves, strict=True)]


def _notes(notes: Notes) -> list[str]:
    lines = _wrapped("", notes.heading) if notes.heading else []
    for paragraph in notes.paragraphs:
        lines += _wrapped("- " if notes.heading else "", paragraph)
    return lines


def _grid(grid: Grid) -> list[str]:
    labels = [one_line(label) for label in grid.columns()[0]]
    label_width = max(map(width, labels))
    values, by_point = _values(grid, by_point=False), _values(grid, by_point=True)
    # Lining up the decimal points of very unlike numbers would scatter them, and a footer's
    # counts and words have none to line up.
    allowed = width(values[0]) + len(grid.header)
    if not grid.footer and width(by_point[0]) <= min(allowed, WIDTH - label_width):
        values = by_point
    room = WIDTH - width(values[0])
    # A label too long for the width stands on a line of its own. A grid runs past the width if
    # nothing would fit anyway, or if it has a footer, whose short labels must keep their rows.
    if room < label_width:
        if grid.footer or room < _LEAST_LABEL // 2:
            room = max(room, _LEAST_LABEL)
        label_width = max((size for size in map(width, labels) if size <= room), default=0)
    rule = "-" * (label_width + width(values[0]))
    lines = []
    for number, (label, rest) in enumerate(zip(labels, values, strict=True)):
        if number in (len(grid.head), len(grid.head) + len(grid.rows)):
            lines.append(rule)
        if width(label) > label_width:
            lines += _wrapped("", label)
            label = ""
        lines.append(ljust(label, label_width) + rest)
    return [*lines, rule]


def _values(grid: Grid, by_point: bool) -> list[str]:
    """Each row without its label."""
    columns = [[""] * (len(grid.head) + len(grid.rows) + len(grid.footer))]
    for column, numeric in list(zip(grid.columns(), grid.numeric(), strict=True))[1:]:
        if numeric:
            columns.append(_padded(_aligned(column, by_point), rjust))
        else:
            columns.append(_padded([one_line(cell) for cell in column]))
    return [_GAP.join(row) for row in zip(*columns, strict=True)]


def _aligned(column: Row, by_point: bool) -> list[str]:
    """Pad numbers on the right, so that their decimal points or their last digits line up."""
    tails = {
        row: len(cell.suffix) + (len(_WHOLE_PART.sub("", cell.figure, 1)) if by_point else 0)
        for row, cell in enumerate(column)
        if isinstance(cell, Number)
    }
    longest = max(tails.values(), default=0)
    # Text ends where the figures do, before their stars and brackets.
    suffix_width = max((len(cell.suffix) for cell in column if isinstance(cell, Number)), default=0)
    return [
        one_line(cell) + " " * (longest - tails[row] if row in tails else suffix_width)
        for row, cell in enumerate(column)
    ]
