"""LaTeX that needs only ``booktabs``. It opens no float, so the author decides where it goes."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

from pylatexenc.latexencode import (
    RULE_CALLABLE,
    RULE_REGEX,
    UnicodeToLatexConversionRule,
    UnicodeToLatexEncoder,
    get_builtin_uni2latex_dict,
)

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

# A larger grid is set in small type.
_ROOMY_ROWS, _ROOMY_COLUMNS = 36, 4
# A tabular cannot break across pages, so a longer grid becomes several.
_PAGE_ROWS = 46
_BREAK = "\\par\n\\medskip\n\\noindent\n"

_OWN_RULES = {
    # Letters other than plain Greek are best left to the document's own engine and fonts.
    r"[\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u02af\u0390\u0400-\u052f]": r"\g<0>",
    r"\|": r"\\textbar{}",
    r"~": r"$\\sim$",
    r'"': r'\\texttt{"}',
    r"`": r"\\textasciigrave{}",
    r"'": r"\\textquotesingle{}",
    r"([-,])(?=\1)": r"\1{}",  # Doubled, these would become a dash or a quotation mark.
    r"^[\[*]": r"{\g<0>}",  # These would be read as arguments of the command before.
    r"²": r"\\textsuperscript{2}",
    r"ᵀ": r"\\textsuperscript{T}",
    r"ᵢ": r"\\textsubscript{i}",
    r"ⱼ": r"\\textsubscript{j}",
    # pylatexenc's commands for these need another package, font encoding or mode.
    r"\u202f": r"\\,",
    r"\u2011": r"\\mbox{-}",
    r"„": r"{,\\kern-0.1em,}",
    r"‚": r"{,}",
    r"«": r"$\\scriptstyle\\ll$",
    r"»": r"$\\scriptstyle\\gg$",
    r"‹": r"$\\scriptstyle<$",
    r"›": r"$\\scriptstyle>$",
    r"ϒ": r"$\\Upsilon$",
    r"[♭♮♯˛]": r"\g<0>",
}
# ASCII, Latin-1, Greek, punctuation, indices, currencies and the commonest signs need no package.
_IN_EVERY_LATEX = re.compile(r"[\x00-\xff\u0386-\u03ce\u2000-\u2034\u2070-\u20bf−≤≥≠≈→←∞√]")
_STAND_INS = str.maketrans("⩽⩾≦≧⁄", "≤≥≤≥/")


def _rare_symbol(text: str, place: int) -> tuple[int, str] | None:
    """Its command if the document has that, as from amssymb. Else a plainer form, or itself."""
    symbol = text[place]
    command = get_builtin_uni2latex_dict().get(ord(symbol), "")
    names = re.findall(r"\\(?!(?:ensuremath|not|small)\b)[a-zA-Z]+", command)
    if not names or _IN_EVERY_LATEX.match(symbol):
        return None
    plainer = unicodedata.normalize("NFKC", symbol).translate(_STAND_INS)
    otherwise = symbol if plainer == symbol else _escaped(plainer)
    return 1, rf"\ifdefined{names[0]}{{{command}}}\else{{{otherwise}}}\fi{{}}"


_ENCODER = UnicodeToLatexEncoder(
    conversion_rules=[
        UnicodeToLatexConversionRule(
            RULE_REGEX,
            [(re.compile(pattern), text) for pattern, text in _OWN_RULES.items()],
            replacement_latex_protection="none",
        ),
        UnicodeToLatexConversionRule(RULE_CALLABLE, _rare_symbol),
        "defaults",
    ],
    unknown_char_warning=False,
)


def render(title: str, sections: Sequence[Section]) -> str:
    blocks = [rf"\textbf{{{_escaped(title)}}}"] if title else []
    blocks += [render_section(section, _facts, _grid, _notes) for section in sections]
    return f"\\noindent\n{_BREAK.join(blocks)}\\par\n"


def _escaped(text: object) -> str:
    return str(_ENCODER.unicode_to_latex(typeset(text)))


def _cell(cell: Cell) -> str:
    if not isinstance(cell, Number):
        return _escaped(cell)
    figure = cell.figure
    if math.isfinite(cell.value):
        figure = re.sub(r"e(.*)", lambda power: rf"\times10^{{{int(power[1])}}}", figure)
        figure = "$" + figure.replace(",", "{,}").replace("<", "{<}") + "$"
    suffix = f"$^{{{cell.suffix}}}$" if cell.suffix.startswith("*") else cell.suffix
    return cell.prefix + figure + (rf"\rlap{{{suffix}}}" if suffix else "")


def _rows(rows: Iterable[Row]) -> list[str]:
    return [" & ".join(map(_cell, row)) + r" \\" for row in rows]


def _tabular(columns: str, lines: Sequence[str]) -> str:
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *lines, r"\end{tabular}"])


def _facts(facts: Facts) -> str:
    lines = facts.lines()
    columns = r"lr@{\hspace{3em}}lr" if len(lines[0]) > 1 else r"lp{0.72\linewidth}"
    return _tabular(columns, _rows([cell for item in line for cell in item] for line in lines))


def _grid(grid: Grid) -> str:
    columns = "".join(
        ("r" if numeric else "l") + (r"@{\hspace{2em}}" if suffix_width else "")
        for numeric, suffix_width in zip(grid.numeric(), grid.suffix_widths(), strict=True)
    )
    head = [r"\toprule", *_rows(grid.head), r"\midrule"]
    pages = [_rows(page) for page in _pages(grid)]
    if grid.footer:
        pages[-1] += [r"\midrule", *_rows(grid.footer)]
    tabulars = [_tabular(columns, [*head, *page, r"\bottomrule"]) for page in pages]
    if len(grid.header) > _ROOMY_COLUMNS or len(grid.rows) + len(grid.footer) > _ROOMY_ROWS:
        small = "\\footnotesize\\setlength{\\tabcolsep}{4pt}%\n"
        tabulars = ["{" + small + tabular + "}" for tabular in tabulars]
    return _BREAK.join(tabulars)


def _pages(grid: Grid) -> list[list[Row]]:
    """The rows, with room for the footer. One with no label stays with the row above it."""
    room = max(_PAGE_ROWS - len(grid.footer), _PAGE_ROWS // 2)
    pages: list[list[Row]] = [[]]
    for row in grid.rows:
        if row[0] and len(pages[-1]) >= room:
            pages.append([])
        pages[-1].append(row)
    return pages


def _notes(notes: Notes) -> str:
    heading = [rf"\textbf{{{_escaped(notes.heading)}}}"] if notes.heading else []
    paragraphs = [*heading, *map(_escaped, notes.paragraphs)]
    return "{\\footnotesize\\raggedright\n" + "\\par\\smallskip\n".join(paragraphs) + "\\par}"
