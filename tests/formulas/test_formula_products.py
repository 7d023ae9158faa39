"""Products of booleans, and formulas whose products grow past all bounds."""

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_array_equal

import linform as lf

RNG = np.random.default_rng(0)
FLAGS = pd.DataFrame(RNG.random((30, 60)) < 0.5).add_prefix("p").assign(y=RNG.normal(size=30))


def chain(operator, count, start=0):
    return operator.join(f"p{number}" for number in range(start, start + count))


@pytest.mark.parametrize("terms", ["I(p0*p1)", "0 + I(p0*p1)", "C(p0*p1)", "np.maximum(p0, p1)"])
def test_a_product_of_booleans_is_a_factor_as_in_patsy(terms):
    model, expected = lf.ols(f"y ~ {terms}", FLAGS), patsy.dmatrix(terms, FLAGS)
    assert model.exog_names == expected.design_info.column_names
    assert_array_equal(model.exog, expected)


def test_a_product_of_booleans_still_counts_and_keeps_its_gaps():
    data = FLAGS.assign(p0=FLAGS.p0.astype("boolean").mask(FLAGS.index < 5))
    model = lf.ols("y ~ I(p0*p1 + p2)", data, missing="drop")
    assert_array_equal(model.exog[:, 1], (FLAGS.p0.astype(int) * FLAGS.p1 + FLAGS.p2)[5:])


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (chain("/", 2000), "more than 50 variables"),
        (chain(":", 60), "more than 50 variables"),
        (chain("*", 13) + "/p1" * 500, "20,000 terms"),
        ("+".join(["p1"] * 100_000), "20,000 terms"),
        ("+".join(chain(":", 10, start) for start in range(2)), "lack their lower terms"),
    ],
    ids=["nested", "crossed", "repeated", "long", "without margins"],
)
def test_a_formula_that_would_take_long_is_refused(terms, message):
    with pytest.raises(lf.FormulaError, match=message):
        lf.ols(f"y ~ {terms}", FLAGS)
