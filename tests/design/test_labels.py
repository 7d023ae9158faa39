import numpy as np
import pandas as pd
import patsy
import pytest

import linform as lf
from linform.design.labels import coefficient_label, constituents, term_labels

rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": rng.normal(size=90),
        "x": rng.uniform(1, 2, 90),
        "period": rng.choice([-5.0, -1.0, 2.5], 90),
        "MS.Zoning": rng.choice(["A]:x", "C (all)"], 90),
        "Lot.Area": rng.uniform(1, 2, 90),
        "day": pd.to_datetime(rng.choice(["2024-01-01", "2024-02-01"], 90)),
        "g": rng.choice(["a", "b", "c"], 90),
    }
)


def design_of(right):
    return lf.ols(f"y ~ {right}", DATA).fit()._estimate.design


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("C(period, Treatment(-1))", ["period = -5", "period = 2.5"]),
        ('Q("MS.Zoning"):x', ["MS.Zoning = A]:x : x", "MS.Zoning = C (all) : x"]),
        ("np.log(`Lot.Area`) + x:`Lot.Area`", ["np.log(Lot.Area)", "x:Lot.Area"]),
        ("C(day)", ["day = 2024-02-01"]),
        ("C(day.dt.month, Treatment(2))", ["day.dt.month = 1"]),
        ("C(day > '2024-01-15')", ["day > '2024-01-15' = True"]),
        ("C(x.round().astype(int))", ["x.round().astype('int') = 2"]),
        ("C(g.isin(['a']))", ["g.isin(['a']) = True"]),
        ("C(g, Sum)", ["g[S.a]", "g[S.b]"]),
        ("C(g, Poly)", ["g.Linear", "g.Quadratic"]),
        ("C(g, [[1], [0], [-1]])", ["C(g, [[1], [0], [-1]])[custom0]"]),
        ("poly(x, 2)", ["poly(x, 2)[0]", "poly(x, 2)[1]"]),
    ],
)
def test_coefficients_read_plainly(right, expected):
    design = design_of(right)
    labels = [coefficient_label(design, column) for column in range(design.n_columns)]
    assert labels == ["Intercept", *expected]


@pytest.mark.parametrize(
    "right", ["g:C(period)", "0 + C(g, Treatment('b')):bs(x, 3)", "C(g, Helmert) * C(period) * x"]
)
def test_the_constituents_spell_patsys_names(right):
    design = design_of(right)
    spelt = [
        ":".join(each.variable.code + each.suffix for each in constituents(design, column))
        for column in range(design.n_columns)
    ]
    expected = patsy.dmatrix(right, DATA).design_info.column_names
    assert [name or "Intercept" for name in spelt] == expected


def test_terms_that_would_read_alike_keep_their_names():
    labels = term_labels(design_of("C(g) + period:x + C(period > 0):x + C(day) + C(day):x"))
    assert (labels["C(g)"], labels["C(day):x"]) == ("g", "day:x")
    with pytest.warns(lf.RankDeficiencyWarning):
        labels = term_labels(design_of("period + C(period)"))
    assert (labels["period"], labels["C(period)"]) == ("period", "C(period)")
