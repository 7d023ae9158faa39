"""Each format is read back by a parser of its own, which must find the text unchanged."""

import shutil
import subprocess
import sys
from xml.etree import ElementTree

import openpyxl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from wcwidth import wcswidth

import linform as lf
from linform.printing.numbers import count, p_value, significant
from linform.printing.report import Report
from linform.printing.sections import Facts, Grid, Notes

AWKWARD = [
    "<b>bold</b>",
    "50% & more",
    "a|b",
    r"\input{nothing}",
    "=1+1",
    "@SUM(A1)",
    "<r>run</r>",
    "[T.a](b)",
    "*a* _b_ `c` ~~d~~",
    "$x^2$ #1",
    "I(x ** 2):y",
    'Q("a--b")',
    "&amp;",
    "1. first",
    "- item",
    "# title",
    "Größe β ≤ 5 €",
    "1e5",
]
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def everywhere(text):
    grid = Grid([text, text], [[text, significant(1.5)]], [[text, text]])
    return Report(text, [Facts([(text, text)]), grid, Notes([text], text), Notes([text])])


def texts(markup):
    root = ElementTree.fromstring(f"<root>{markup}</root>")
    return [each.text for each in root.iter() if each.tag != "style" and (each.text or "").strip()]


@pytest.mark.parametrize("text", AWKWARD)
def test_text_stays_text_in_html(text):
    assert texts(everywhere(text).as_html()) == [text] * 6 + ["1.500"] + [text] * 5


def with_awkward_examples(test):
    for text in AWKWARD:
        test = example(text)(test)
    return test


@with_awkward_examples
@given(st.text("ab1 .)(][<>&*_`~|\\!#-+:=", min_size=1).map(str.strip).filter(bool))
def test_text_stays_text_in_markdown(text):
    found = texts(MARKDOWN.render(everywhere(text).as_markdown()))
    assert found == [text, f"{text}: {text}", *[text] * 3, "1.500", *[text] * 5]


@pytest.mark.parametrize("text", AWKWARD)
def test_text_stays_text_in_excel(text, tmp_path):
    everywhere(text).to_excel(tmp_path / "report.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "report.xlsx").active
    cells = [(cell.value, cell.data_type) for row in sheet for cell in row if cell.value]
    assert cells == [(text, "s")] * 6 + [(1.5, "n")] + [(text, "s")] * 5


@pytest.mark.parametrize(
    ("text", "written"),
    [
        (r"\input{x}", r"{\textbackslash}input\{x\}"),
        ("5% & $1 #_", r"5\% \& \$1 \#\_"),
        ("a|b", r"a\textbar{}b"),
        ("[1] a--b", "{[}1] a-{}-b"),
    ],
)
def test_latex_escapes(text, written):
    assert f"\n{written} & $1.500$ \\\\\n" in everywhere(text).as_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_booktabs_alone(tmp_path):
    numbers = [significant(-1e-9)._replace(suffix="**"), count(1e6), p_value(0), significant(1e999)]
    long = Report("", [Grid(["", *"abcd"], [["row", *numbers]] * 100)])
    symbols = "x ⩾ 1, ℝ, ⅓, „a“, «b», 1\u202f000, a\u2011b, ×, ÷, ≠, ∑, ∈, ‰, ℃, µ, Δ, xᵢⱼ₁, ™"
    reports = [*map(everywhere, [*AWKWARD, symbols]), long]
    body = "\n".join(report.as_latex() for report in reports)
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}",
        "utf-8",
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert run.returncode == 0, run.stdout.decode(errors="replace")[-2000:]
    assert b"Overfull \\vbox" not in run.stdout


def test_a_long_latex_table_breaks_only_before_a_label():
    rows = [["first", "1"], *[["name", "1"], ["", "(2)"]] * 60]
    pages = Report("", [Grid(["", "fit"], rows)]).as_latex().split("\\midrule\n")[1:]
    assert [page.split()[0] for page in pages] == ["first", "name", "name"]


def test_control_characters_are_spelt_out():
    report = everywhere("two\nlines\x1b[0m")
    assert r"two\nlines\x1b[0m" in report.as_text()
    for shown in (report.as_text(), report.as_html(), report.as_latex(), report.as_markdown()):
        assert "two\n" not in shown
        assert "\x1b" not in shown


def test_text_lines_up_decimal_points_and_wide_letters():
    rows = [["東京", significant(139.21)._replace(suffix="**")], ["x", significant(-0.0025)]]
    lines = Report("", [Grid(["", "value"], rows)]).as_text().splitlines()[2:4]
    assert {wcswidth(line.partition(".")[0]) for line in lines} == {9}


def test_excel_holds_full_values_under_the_printed_format(tmp_path):
    starred = significant(139.210674018)._replace(suffix="**")
    bracketed = significant(1.5e-9)._replace(prefix="(", suffix=")")
    rows = [["a", starred], ["", bracketed], ["b", significant(float("nan"))], ["N", count(1200)]]
    Report("", [Grid(["", "fit"], rows)]).to_excel(tmp_path / "report.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "report.xlsx").active["B"][1:]
    assert [cell.value for cell in cells] == [139.210674018, 1.5e-9, "NaN", 1200]
    assert [cells[row].number_format for row in (0, 1, 3)] == [
        '0.0"**"',
        '"("0.000E+00")"_*',
        "#,##0_*_*",
    ]


@pytest.mark.parametrize("path", ["table.csv", "table", None])
def test_excel_refuses_another_kind_of_file(path):
    with pytest.raises(lf.LinformError, match=r"\.xlsx"):
        everywhere("a").to_excel(path)


def test_excel_names_its_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    with pytest.raises(ImportError, match=r"\[excel\]"):
        everywhere("a").to_excel(tmp_path / "report.xlsx")
