"""HTML for notebooks and pages. ElementTree writes the markup, so text is always escaped."""

from collections.abc import Sequence
from functools import partial
from xml.etree.ElementTree import Element, SubElement, tostring

from linform.printing.numbers import Number
from linform.printing.sections import (
    Cell,
    Facts,
    Grid,
    Notes,
    Row,
    Section,
    render_section,
    typeset,
)

# No colour is named but a translucent grey, so any theme shows through.
_STYLE = """
div.linform { overflow-x: auto; line-height: 1.4; }
div.linform p, div.linform ul { margin: 0.3em 0; max-width: 52em; }
div.linform p.heading { font-weight: 600; margin-top: 0.7em; }
div.linform table { border: 0; border-collapse: collapse; color: inherit; font-size: inherit;
  font-variant-numeric: tabular-nums; margin: 0.7em 0; table-layout: auto; width: auto; }
div.linform table tbody tr:nth-child(n) { background: none; }
div.linform table tbody tr:nth-child(n):hover { background: rgba(128, 128, 128, 0.15); }
div.linform table th, div.linform table td { border: 0; font-weight: 400; max-width: 46em;
  padding: 0.15em 0.7em; text-align: left; vertical-align: top; white-space: pre-wrap; }
div.linform table .number { text-align: right; white-space: nowrap; }
div.linform table.facts th { opacity: 0.75; white-space: nowrap; }
div.linform table.facts td + th { padding-left: 3em; }
div.linform table.grid { border-top: 2px solid; border-bottom: 2px solid; }
div.linform table.grid thead { border-bottom: 1px solid; }
div.linform table.grid thead tr:first-child th { font-weight: 600; }
div.linform table.grid tfoot { border-top: 1px solid; }
div.linform table.grid tr.continued td { padding: 0 0.7em 0.4em; }
div.linform table span { display: inline-block; text-align: left; }
"""


def render(title: str, sections: Sequence[Section]) -> str:
    # The last two classes stop a notebook from reading dollar signs in names as mathematics.
    root = Element("div", {"class": "linform tex2jax_ignore mathjax_ignore"})
    SubElement(root, "style").text = _STYLE
    if title:
        _add(root, "p", title, "heading")
    for section in sections:
        render_section(section, partial(_facts, root), partial(_grid, root), partial(_notes, root))
    return tostring(root, encoding="unicode", method="html")


def _add(parent: Element, tag: str, text: Cell = "", kind: str = "") -> Element:
    element = SubElement(parent, tag, {"class": kind} if kind else {})
    element.text = typeset(text)
    if tag in ("table", "tr", "p", "li"):
        element.tail = "\n"
    return element


def _facts(root: Element, facts: Facts) -> None:
    body = _add(_add(root, "table", kind="facts"), "tbody")
    lines = facts.lines()
    for line in lines:
        row = _add(body, "tr")
        for label, value in line:
            _add(row, "th", label).set("scope", "row")
            _add(row, "td", value, "number" if len(lines[0]) > 1 else "")


def _grid(root: Element, grid: Grid) -> None:
    table = _add(root, "table", kind="grid")
    columns = list(zip(grid.numeric(), grid.suffix_widths(), strict=True))
    groups: dict[str, Sequence[Row]] = {
        "thead": grid.head,
        "tbody": grid.rows,
        "tfoot": grid.footer,
    }
    for tag, rows in groups.items():
        if not rows:
            continue
        group, is_header = _add(table, tag), tag == "thead"
        for cells in rows:
            row = _add(group, "tr", kind="" if is_header or cells[0] else "continued")
            for place, (cell, (numeric, suffix_width)) in enumerate(
                zip(cells, columns, strict=True)
            ):
                element = _cell(
                    row, "th" if is_header or not place else "td", cell, numeric, suffix_width
                )
                if element.tag == "th":
                    element.set("scope", "col" if is_header else "row")


def _cell(row: Element, tag: str, cell: Cell, numeric: bool, suffix_width: int) -> Element:
    text, suffix = cell, ""
    if isinstance(cell, Number):
        text, suffix = cell.prefix + cell.figure, cell.suffix
    element = _add(row, tag, text, "number" if numeric else "")
    if suffix_width:
        _add(element, "span", suffix).set("style", f"width: {suffix_width}ch")
    return element


def _notes(root: Element, notes: Notes) -> None:
    parent, tag = root, "p"
    if notes.heading:
        _add(root, "p", notes.heading, "heading")
        parent, tag = _add(root, "ul"), "li"
    for paragraph in notes.paragraphs:
        _add(parent, tag, paragraph)
