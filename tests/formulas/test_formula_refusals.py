"""Formulas that other tools misread, or answer with a cryptic error."""

import re

import numpy as np
import pandas as pd
import pytest

import linform as lf


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 5, (30, 4)), columns=["y", "x", "w", "income"])
    return frame.assign(g=rng.choice(["a", "b", "c"], 30))


def refusal(formula, data):
    with pytest.raises(lf.FormulaError) as caught:
        lf.ols(formula, data).fit()
    return str(caught.value)


@pytest.mark.parametrize(
    "terms", ["x + x**2", "x*x", "x:x", "x^2", "I(x^2)", "x ^ 2", "x*(x + w)", "x:w:x"]
)
def test_a_square_that_would_be_lost_is_refused(terms, data):
    assert "I(x**2)" in refusal(f"y ~ {terms}", data)


def test_a_category_has_no_square_to_lose(data):
    assert lf.ols("y ~ g:g", data).exog_names == ["Intercept", "g[T.b]", "g[T.c]"]
    assert "I(g**2)" in refusal("y ~ g:g", data.assign(g=data.x))
    assert "I(x**2)" in refusal("y ~ (g:x)**2", data)


def test_a_caret_is_refused_wherever_it_stands(data):
    assert "(x + w)**2" in refusal("y ~ (x + w)^2", data)
    assert "'^'" in refusal("y ~ I(x^w)", data)


@pytest.mark.parametrize(
    ("terms", "meant"),
    [
        ("w + log(x)^2", "log(x)**2"),
        ("I(np.log(x + sqrt(w)) ^ 3)", "np.log(x + sqrt(w))**3"),
        ("`x`^2", 'Q("x")**2'),
        ("(x - 1)**2", "(x - 1)**2"),
        ("(x - w)**2", "(x - w)**2"),
    ],
)
def test_the_power_that_is_advised_is_the_one_meant(terms, meant, data):
    assert f"Write I({meant})" in refusal(f"y ~ {terms}", data)
    assert lf.ols(f"y ~ I({meant})", data).fit().df_model == 1


def test_the_power_of_a_sum_gives_interactions(data):
    assert lf.ols("y ~ (x + w)**2", data).exog_names == ["Intercept", "x", "w", "x:w"]


@pytest.mark.parametrize(
    "formula", ["y ~ incme", "incme ~ x", "y ~ log(incme)", "y ~ C(incme)", "y ~ . - incme"]
)
def test_a_misspelt_column_gets_the_nearest_name(formula, data):
    assert re.search("no column 'incme'.*Did you mean 'income'", refusal(formula, data))


@pytest.mark.parametrize("name", ["id", "type", "int", "len", "log", "center", "Sum"])
@pytest.mark.parametrize("shape", ["{}", "C({})", "I(x * {})", "center({})", "np.log({})"])
def test_a_builtin_does_not_stand_in_for_a_column(name, shape, data):
    assert f"no column '{name}'" in refusal(f"y ~ {shape.format(name)}", data)


@pytest.mark.parametrize(
    "term", ["age", "I(x * age)", "log(age)", "C(age)", "bs(age, df=4)", "blend(x, age)", "x:age"]
)
@pytest.mark.parametrize("kind", [np.array, pd.Series, list])
def test_a_value_per_row_comes_only_from_the_data(term, kind, data):
    age = kind(range(1, 31))  # noqa: F841

    def blend(a, b):
        return a + b

    with pytest.raises(lf.FormulaError, match=r"(?s)age.*only from the data"):
        lf.ols(f"y ~ {term}", data).fit()


def test_a_column_of_the_callers_frame_is_refused(data):
    with pytest.raises(lf.FormulaError, match="without 'data'"):
        lf.ols("y ~ data.x", data)


@pytest.mark.parametrize(
    ("formula", "place"),
    [
        ("y + x", "y + x"),
        ("~ x", "~"),
        ("y ~", "~"),
        ("y + w ~ x", "y + w"),
        ("y ~ x ~ w", "~"),
        ("y ~ log(x + w", "("),
        ("y ~ x + w)", ")"),
        ("y ~ x[0)", ")"),
        ("y ~ `x + w", "`"),
        ("y ~ x +", "+"),
        ("y ~ x + 2", "2"),
        ("y ~ x + nope + w", "nope"),
        ("y ~ x # note", "#"),
        ("y ~ x \N{MINUS SIGN} 1", "\N{MINUS SIGN}"),
        ("y ~ data$x", "$"),
    ],
)
def test_a_caret_marks_the_place(formula, place, data):
    *_, shown, carets = refusal(formula, data).splitlines()
    assert "".join(c for c, mark in zip(shown, carets, strict=False) if mark == "^") == place


@pytest.mark.parametrize("formula", ["", "   ", None, 3, "y ~ 0", "y ~ x - x - 1"])
def test_a_formula_with_nothing_to_fit(formula, data):
    assert "formula" in refusal(formula, data)


def test_a_used_column_named_intercept(data):
    data["Intercept"] = 1.0
    assert "Rename" in refusal("y ~ Intercept + x", data)
    assert "Rename" in refusal("y ~ .", data)
    assert lf.ols("y ~ . - Intercept - g - income", data).exog_names == ["Intercept", "x", "w"]


def test_a_used_label_that_occurs_twice(data):
    data.columns = ["y", "x", "w", "w", "g"]
    with pytest.raises(lf.LinformError, match="'w'"):
        lf.ols("y ~ x + w", data)
    assert lf.ols("y ~ x", data).exog_names == ["Intercept", "x"]


@pytest.mark.parametrize("name", ["x-w", "x+w", "x/w", "x*w", "x:w", "x-1"])
def test_an_operator_that_is_also_a_name(name, data):
    data[name] = data.income
    assert f"`{name}`" in refusal(f"y ~ {name}", data)
    np.testing.assert_array_equal(lf.ols(f"y ~ `{name}`", data).exog[:, 1], data.income)
    assert "x" in "".join(lf.ols(f"y ~ x {name[1]} {name[2]}", data).exog_names)


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("I(x.mean())", "one value per row"),
        ("I(1)", "value per row"),
        ("I([x, w])", "one value per row"),
        ("sin(x)", "np.sin"),
        ("factor(g)", "C(x)"),
        ("x + (1 | g)", "C(g)"),
        ("poly(x, 2, raw=TRUE)", "True"),
        ("max(x, 0)", "np.maximum"),
        ("log(x, 2)", "log(x) / log(2)"),
        ("I(x > 1 & w < 2)", "brackets"),
        ("log(C(g))", "whole factor"),
        ("C(g, levels=3)", "list"),
        ("C(g, levels=g)", "beforehand"),
        ("C(g, lvls=['a'])", "C(data, contrast, levels)"),
        ("bs(x)", "df or knots"),
        ("bs(x, df=2)", "from 3"),
        ("bs(x, dof=4)", "bs(x, df, knots"),
        ("bs(x, df=w)", "setting"),
        ("poly(x, 2.5)", "whole number"),
        ("x.nonsense()", "nonsense"),
        ("np.nonsense(x)", "nonsense"),
        ("I(x * 9**9**9)", "out of range"),
    ],
)
def test_misuse_names_the_remedy(term, words, data):
    assert words in refusal(f"y ~ {term}", data)


def test_a_failure_in_the_callers_function_keeps_its_traceback(data):
    def broken(x):
        return {}["rate"]

    with pytest.raises(lf.LinformError, match=r"broken\(x\).*KeyError") as caught:
        lf.ols("y ~ I(2 * broken(x))", data).fit()
    assert isinstance(caught.value.__cause__, KeyError)


FIFTY = " + ".join(f"x{i}" for i in range(50))


@pytest.mark.parametrize(
    ("terms", "limit"),
    [
        (f"({FIFTY})**10", "20,000"),
        (FIFTY.replace("+", "*"), "20,000"),
        (f"poly({FIFTY.replace('+', ',')}, degree=10, raw=True)", "20,000"),
        ("(" * 51 + "x0" + ")" * 51, "50"),
        ("abs(" * 51 + "x0" + ")" * 51, "50"),
        ("I(" + "-" * 400 + "x0)", "deep|long|valid"),
        ("poly(x0, 51)", "50"),
        ("poly(x0, 51, raw=True)", "50"),
        ("I(x0**51)", "50"),
        ("I((x0**8)**8)", "50"),
        ("bs(x0, df=60, degree=51)", "50"),
        ("bs(x0, df=10**9)", "10,000"),
        ("te(cr(x0, df=30), cr(x1, df=30), cr(x2, df=30))", "10,000"),
    ],
    ids=range(13),
)
def test_limits(terms, limit):
    values = np.random.default_rng(1).random((60, 51))
    frame = pd.DataFrame(values, columns=["y", *FIFTY.split(" + ")])
    assert re.search(limit, refusal(f"y ~ {terms}", frame))
