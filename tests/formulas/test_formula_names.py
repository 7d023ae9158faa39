"""What a name in a formula stands for."""

import math

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import linform as lf

X = np.array([1.0, 2, 4, 7, 8, 11, 12, 15])
Y = np.array([2.0, 1, 5, 4, 9, 8, 14, 13])
RATE = 2.0


def column(term, **columns):
    return lf.ols(f"y ~ 0 + {term}", {"y": Y, **columns}).exog[:, 0]


@pytest.mark.parametrize("name", ["C", "I", "Q", "log", "yield", "class", "lambda", "size", "np"])
def test_a_called_name_is_the_function_and_any_other_the_column(name):
    data = {name: X}
    assert_array_equal(column(name, **data), X)
    assert_array_equal(column(f"I({name} - 1)", **data), X - 1)
    assert_array_equal(column(f"Q('{name}')", **data), X)
    assert_allclose(column(f"log({name})", **data), np.log(X))
    assert_allclose(column(f"np.sqrt({name})", **data), np.sqrt(X))
    assert_array_equal(column(f"C({name} > 5)", **data), X <= 5)
    assert lf.ols(f"{name} ~ y", {"y": Y, **data}).endog_names == name


def test_a_contrast_is_not_hidden_by_a_column_of_its_name():
    data = {"y": Y, "Sum": list("abcabcab")}
    assert lf.ols("y ~ C(Sum, Sum)", data).exog_names[1] == "C(Sum, Sum)[S.a]"


def test_the_callers_matrices_do_not_hide_functions():
    I = Q = C = log = np.eye(2)  # noqa: E741, F841
    model = lf.ols("y ~ I(log(Q('x'))) + C(x > 5)", {"y": Y, "x": X})
    assert_allclose(model.exog[:, 2], np.log(X))


@pytest.mark.parametrize(
    "name", ["Sepal.Length", "unit price", "2nd", "2020", "kg/m²", "50%", "a#"]
)
def test_odd_names_work_quoted_and_get_a_hint_unquoted(name):
    assert_array_equal(column(f"`{name}`", **{name: X}), X)
    assert_allclose(column(f'log(Q("{name}"))', **{name: X}), np.log(X))
    with pytest.raises(lf.FormulaError, match=f"`{name}`"):
        column(name, **{name: X})


@pytest.mark.parametrize("name", ['a "b"', "it's", "a\\b", "a~b", "a)", "a\tb", " padded "])
def test_backticks_take_any_text(name):
    assert_array_equal(column(f"`{name}`", **{name: X}), X)
    assert_array_equal(column(".", **{name: X}), X)


@pytest.mark.parametrize(
    ("typed", "stored"), [("größe", "größe"), ("µg", "µg"), ("μg", "µg"), ("é", "e\u0301")]
)
def test_accents_and_letters_that_python_rewrites(typed, stored):
    assert_array_equal(column(typed, **{stored: X}), X)
    assert_array_equal(column(f"I(2 * {typed})", **{stored: X}), 2 * X)


def test_two_names_that_python_would_merge():
    data = {"µg": X, "μg": Y}
    assert_array_equal(column("I(2 * µg)", **data), 2 * X)
    assert_array_equal(column("I(µg - μg)", **data), X - Y)


def test_the_dot_stands_for_every_other_column():
    data = pd.DataFrame({"y": Y, "a": X, "b c": X**2, "class": X**3, "w": Y + 1})

    def names(formula):
        return lf.wls(formula, data, weights="w").exog_names[1:]

    assert names("y ~ .") == ["a", 'Q("b c")', 'Q("class")']
    assert names("I(y / a) ~ .") == ['Q("b c")', 'Q("class")']
    assert names("y ~ . - Q('b c') - class") == ["a"]
    assert names("y ~ . - `a` - `b c` + I(a * 1.5)") == ['Q("class")', "I(a * 1.5)"]
    assert names("y ~ a * .")[-2:] == ['a:Q("b c")', 'a:Q("class")']
    assert names("y ~ (. - class)**2") == ["a", 'Q("b c")', 'a:Q("b c")']


def test_a_sum_of_two_thousand_columns():
    values = np.random.default_rng(0).normal(size=(5, 2001))
    names = [f"x{i}" for i in range(2000)]
    frame = pd.DataFrame(values, columns=["y", *names])
    for start in ("", "1 + "):
        model = lf.ols(f"y ~ {start}{' + '.join(names)}", frame)
        assert model.exog_names == ["Intercept", *names]
        assert_array_equal(model.exog[:, 1:], values[:, 1:])
    signs = np.where(np.arange(600) % 3 == 1, -1, 1)
    total = "".join(f" {'-+'[int(sign > 0)]} x{i}" for i, sign in enumerate(signs))
    assert_allclose(lf.ols(f"y ~ I({total})", frame).exog[:, 1], values[:, 1:601] @ signs)


def test_constants_are_frozen_when_the_model_is_made():
    k, knots, settings = 2.0, [5.0], {"shift": 1.0}
    formula = "y ~ I(k / x) + bs(x, knots=knots, degree=1) + log(x + settings['shift'])"
    data = {"y": Y, "x": X}
    expected = patsy.dmatrix(formula[4:].replace("log", "np.log"), data)
    model = lf.ols(formula, data)
    k, knots[0], settings["shift"] = 3.0, 9.0, 7.0
    assert_allclose(model.exog, expected, atol=1e-15)
    fit = model.fit()
    assert_allclose(fit.predict(data), expected @ fit.params.to_numpy())
    assert_allclose(lf.ols(formula, data).exog[:, 1], k / X)


def discounted(x):
    return _per_unit(x)


def _per_unit(x):
    return x / RATE


def test_functions_are_frozen_with_the_variables_that_they_read(monkeypatch):
    power = 2

    def raised(x):
        return x**power

    fit = lf.ols("y ~ raised(x) + discounted(x)", {"y": Y, "x": X}).fit()
    power = 3
    monkeypatch.setitem(globals(), "RATE", 5.0)
    assert_allclose(fit.predict({"x": [3.0]}), fit.params @ [1, 9, 1.5])


def test_the_same_text_follows_the_callers_definitions():
    data = {"y": Y, "x": X}
    assert_allclose(lf.ols("y ~ log(x)", data).exog[:, 1], np.log(X))

    def with_own_log():
        def log(x):
            return x + 1

        return lf.ols("y ~ log(x)", data).exog, lf.ols("y ~ log(x) + np.log(x)", data).exog

    alone, beside_numpys = with_own_log()
    assert_array_equal(alone[:, 1], X + 1)
    assert_allclose(beside_numpys[:, 1:], np.c_[X + 1, np.log(X)])


def test_a_loop_over_functions_and_constants():
    for f, k in [(np.log, 1), (np.sqrt, 1), (np.sqrt, 2), (math.exp, 0.1)]:
        assert_allclose(lf.ols("y ~ f(k * x)", {"y": Y, "x": X}).exog[:, 1], [*map(f, k * X)])


def test_a_column_wins_over_the_callers_variable():
    x = 5  # noqa: F841
    assert_array_equal(lf.ols("y ~ I(x + 1)", {"y": Y, "x": X}).exog[:, 1], X + 1)
