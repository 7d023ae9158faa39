"""From a first fit to an exported table: murder rates in the US states in 2009.

The data is statsmodels' ``statecrime``, from the Statistical Abstract of the United States.
Run ``python examples/state_crime.py [FOLDER]``. The workbook needs the ``excel`` extra.
"""

import sys
from pathlib import Path
from tempfile import mkdtemp

from statsmodels.datasets import statecrime

import linform as lf

FORMULA = "murder ~ poverty + single + urban"
LABELS = {
    "murder": "Murder rate",
    "poverty": "In poverty (%)",
    "single": "Single-parent families (%)",
    "urban": "In urban areas (%)",
    "hs_grad": "Finished high school (%)",
}

states = statecrime.load_pandas().data

print("1. A first fit, on the 50 states and the District of Columbia\n")
first = lf.ols(FORMULA, states).fit()
print(first.summary(), first.check(), sep="\n\n")

print("\n2. The check names one row, a city among states. Without it:\n")
only_states = states.index != "District of Columbia"
second = lf.ols(FORMULA, states, subset=only_states).fit(cov_type="HC3")
print(second.check())

print("\n3. Schooling may matter too. How far does it repeat the other terms?\n")
third = lf.ols(f"{FORMULA} + hs_grad", states, subset=only_states).fit(cov_type="HC3")
print(third.vif().round(2))

print("\n4. The three side by side\n")
table = lf.table({"With DC": first, "States": second, "Schooling": third}, LABELS)
print(table)

folder = Path(sys.argv[1] if len(sys.argv) > 1 else mkdtemp(prefix="state-crime-"))
folder.mkdir(parents=True, exist_ok=True)
(folder / "murder.tex").write_text(table.as_latex(), encoding="utf-8")
(folder / "murder.html").write_text(table.as_html(), encoding="utf-8")
(folder / "murder.md").write_text(table.as_markdown(), encoding="utf-8")
table.to_excel(folder / "murder.xlsx")
print(f"\nThe table is in {folder}, as LaTeX, HTML, Markdown and Excel.")
