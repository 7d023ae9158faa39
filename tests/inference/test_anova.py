import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.anova import anova_lm

import linform as lf
from linform.design import features
from support.survey import ExactPolynomial, both, survey

FRAME = survey()
FORMULAS = ["y ~ x + I(x**2) + z", "y ~ a * b", "y ~ a * x * z + b", "y ~ 0 + a + x", "y ~ a / x"]


def assert_same(ours, theirs):
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-8, atol=1e-12)


def fit(formula, frame=FRAME, **options):
    return lf.ols(formula, frame, missing="drop").fit(**options)


def ssr(formula, frame):
    return both(formula, frame)[1].ssr


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("typ", [1, 2, "II"])
def test_matches_statsmodels(formula, typ):
    ours, theirs = both(formula, FRAME)
    assert_same(lf.anova_lm(ours, typ=typ), anova_lm(theirs, typ=typ))


@pytest.mark.parametrize("contrast", ["Treatment", "Treatment(2)", "Helmert", "Poly", "Sum"])
@pytest.mark.parametrize("weighted", [False, True])
def test_type_3_is_the_sum_to_zero_answer(contrast, weighted):
    formula = "y ~ C(a, {0}) * C(b, {0}) + C(a, {0}) * x"
    ours = both(formula.format(contrast), FRAME, weighted)[0]
    theirs = anova_lm(both(formula.format("Sum"), FRAME, weighted)[1], typ=3)
    table = lf.anova_lm(ours, typ=3)
    assert_same(table, theirs.set_axis(theirs.index.str.replace("Sum", contrast)))


def test_weighted_type_1_is_a_sequence_of_weighted_fits():
    steps = [both(f"y ~ {terms}", FRAME, True) for terms in ("1", "a", "a + x", "a * x")]
    table = lf.anova_lm(steps[-1][0])
    assert_allclose(table.sum_sq[:-1], -np.diff([theirs.ssr for _, theirs in steps]))


@pytest.mark.parametrize("typ", [2, 3])
@pytest.mark.parametrize(
    "options", [{"cov_type": "HC3"}, {"cov_type": "cluster", "cov_kwds": {"groups": FRAME.firm}}]
)
def test_robust_tests_beside_plain_sums_of_squares(typ, options):
    table = lf.anova_lm(fit("y ~ a * x + z", **options), typ=typ)
    theirs = anova_lm(both("y ~ C(a, Sum) * x + z", FRAME, **options)[1], typ=typ)
    assert_allclose(table[["df", "F", "PR(>F)"]], theirs[["df", "F", "PR(>F)"]], rtol=1e-8)
    assert_allclose(table.sum_sq, lf.anova_lm(fit("y ~ a * x + z"), typ=typ).sum_sq)


def test_classical_tests_say_that_they_ignore_a_robust_covariance():
    small, large = fit("y ~ x", cov_type="HC1"), fit("y ~ x + z", cov_type="HC1")
    calls = (lf.anova_lm, [large]), (lf.anova_lm, [small, large]), (large.compare_f_test, [small])
    for call, fits in calls:
        with pytest.warns(lf.LinformWarning, match="ignores cov_type='HC1'"):
            call(*fits)


@pytest.mark.parametrize("typ", [1, 2, 3])
@pytest.mark.parametrize("method", ["qr", "pinv"])
def test_a_term_that_adds_nothing(typ, method):
    with pytest.warns(lf.RankDeficiencyWarning):
        aliased = fit("y ~ a + x + I(2 * x) + z", method=method)
    table = lf.anova_lm(aliased, typ=typ)
    assert_allclose(table.loc["I(2 * x)", ["sum_sq", "df", "F"]], [0, 0, np.nan])
    assert_same(table.drop("I(2 * x)"), lf.anova_lm(fit("y ~ a + x + z"), typ=typ))


def test_an_empty_cell():
    frame = FRAME.query("not (a == 'north' and b == 'p')")
    with pytest.warns(lf.RankDeficiencyWarning):
        fits = fit("y ~ a * b", frame), fit("y ~ C(a, Helmert) * C(b, Treatment(3))", frame)
    cells = ssr("y ~ cell", frame.assign(cell=frame.a + frame.b))
    additive = ssr("y ~ a + b", frame)
    table = lf.anova_lm(fits[0], typ=2)
    gains = [ssr("y ~ b", frame) - additive, ssr("y ~ a", frame) - additive, additive - cells]
    assert_allclose(table.sum_sq, [*gains, cells])
    assert table.df.tolist()[:3] == [2, 3, 5]
    # Only the rows of the table that are complete have means to compare.
    means = frame.groupby(["a", "b"]).y.agg(["mean", "size"]).drop("north")
    difference = means["mean"]["south"].sum() - means["mean"]["far west"].sum()
    for each in fits:
        line = lf.anova_lm(each, typ=3).iloc[1]
        assert_allclose([line.sum_sq, line.df], [difference**2 / (1 / means["size"]).sum(), 1])


@pytest.mark.parametrize("typ", [2, 3])
@pytest.mark.parametrize(
    ("start", "terms"),
    [
        ("1", ["a:x", "b:x"]),
        ("0", ["a", "b"]),
        ("z", ["a:b", "a:c"]),
        ("0", ["a:b:x", "a:c:x", "b:c:x"]),
    ],
)
def test_a_shared_margin_belongs_to_neither_term(start, terms, typ):
    frame = FRAME.assign(c=FRAME.firm % 2 == 0)

    def formula(terms):
        return "y ~ " + " + ".join([start, *terms])

    full = both(formula(terms), frame)[1]
    tables = [lf.anova_lm(fit(formula(each), frame), typ=typ) for each in (terms, terms[::-1])]
    assert_same(tables[0], tables[1].loc[tables[0].index])
    if typ == 2:
        for term in terms:
            without = both(formula([each for each in terms if each != term]), frame)[1]
            assert_allclose(
                tables[0].loc[term, ["F", "PR(>F)", "df"]], full.compare_f_test(without)
            )


def test_a_factor_nested_in_another():
    frame = FRAME.assign(region=FRAME.firm // 6)
    with pytest.warns(lf.RankDeficiencyWarning):
        table = lf.anova_lm(fit("y ~ C(region) + C(firm)", frame), typ=2)
    assert table.df.tolist()[:2] == [0, 14]
    assert_allclose(table.sum_sq.iloc[1], ssr("y ~ C(region)", frame) - ssr("y ~ C(firm)", frame))


def test_a_large_mean_under_the_users_own_dummies(monkeypatch):
    monkeypatch.setattr(features, "MOST_ROWS", 64)
    frame = survey(600).assign(p=lambda f: 1.0 * (f.b == "p"), q=lambda f: 1 - f.p)
    frame["y"] += 1e12
    ours = fit("y ~ 0 + p + q + year", frame)
    theirs = both("y ~ p + year", frame.assign(y=frame.y - 1e12))[1]
    assert_allclose([ours.rsquared, ours.fvalue], [theirs.rsquared, theirs.fvalue], rtol=1e-8)
    assert_allclose(lf.anova_lm(ours).F["year"], theirs.tvalues["year"] ** 2, rtol=1e-8)
    robust = [each.get_robustcov_results("HC1").fvalue for each in (ours, theirs)]
    assert_allclose(*robust, rtol=1e-8)


def test_raw_powers_and_a_large_offset_against_fractions():
    frame = survey(40)
    frame["y"] += 1e12
    ours = fit("y ~ year + I(year**2) + I(year**3) + I(year**4)", frame)

    def exact(powers):
        return ExactPolynomial.of_powers(frame.year, frame.y, powers).ssr

    sequential = [float(exact(range(k)) - exact(range(k + 1))) for k in range(1, 5)]
    assert_allclose(lf.anova_lm(ours).sum_sq[:-1], sequential, rtol=1e-9)
    last = [float(exact(set(range(5)) - {k}) - exact(range(5))) for k in range(5)]
    assert_allclose(lf.anova_lm(ours, typ=3).sum_sq[:-1], last, rtol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_nested_fits(weighted):
    formulas = "y ~ 1", "y ~ x", "y ~ x + a", "y ~ a * x + z"
    ours, theirs = zip(*(both(formula, FRAME, weighted) for formula in formulas), strict=True)
    assert_allclose(ours[3].compare_f_test(ours[1]), theirs[3].compare_f_test(theirs[1]))
    assert_same(lf.anova_lm(*ours[2:]), anova_lm(*theirs[2:]))
    expected = anova_lm(*theirs)
    # Every F has the largest model's variance below it, and so its degrees of freedom.
    expected["Pr(>F)"] = stats.f.sf(expected.F, expected.df_diff, theirs[-1].df_resid)
    assert_same(lf.anova_lm(*ours), expected)


@pytest.mark.parametrize(
    ("smaller", "larger"),
    [
        ("y ~ I(x + z)", "y ~ x + z"),
        ("y ~ poly(x, 2)", "y ~ x + I(x**2) + I(x**3)"),
        ("y ~ year", "y ~ C(year)"),
        ("y ~ 0 + x", "y ~ x"),
        ("y ~ 1", "y ~ 0 + a"),
        ("y ~ x", "y ~ bs(x, df=5)"),
    ],
)
def test_nesting_goes_by_values_not_names(smaller, larger):
    small, large = fit(smaller), fit(larger)
    df = small.df_resid - large.df_resid
    f = (small.ssr - large.ssr) / df / large.scale
    assert_allclose(large.compare_f_test(small), [f, stats.f.sf(f, df, large.df_resid), df])


@pytest.mark.parametrize(
    ("smaller", "message"),
    [
        (lambda: fit("y ~ x", FRAME[1:]), "different rows"),
        (lambda: fit("y ~ x", FRAME.assign(y=FRAME.y.values[::-1])), "different rows"),
        (lambda: lf.wls("y ~ x", FRAME, weights="w").fit(), "different rows or weights"),
        (lambda: fit("w ~ x"), "different responses"),
        (lambda: fit("y ~ w"), "not nested"),
        (lambda: fit("y ~ x", FRAME.assign(x=[0, *FRAME.x[1:]])), "not nested"),
        (lambda: fit("y ~ x * z"), "larger model"),
        (lambda: fit("y ~ x", method="ridge"), "least-squares"),
    ],
)
def test_fits_that_cannot_be_compared(smaller, message):
    small, large = smaller(), fit("y ~ x + z")
    with pytest.raises(lf.LinformError, match=message):
        large.compare_f_test(small)
    with pytest.raises(lf.LinformError, match=message):
        lf.anova_lm(small, large)


def test_other_refusals():
    one = fit("y ~ x")
    with pytest.raises(lf.LinformError, match="same model"):
        one.compare_f_test(fit("y ~ I(x + 1)"))
    with pytest.raises(lf.LinformError, match="1, 2 or 3"):
        lf.anova_lm(one, typ=4)
    with pytest.raises(lf.LinformError, match="describes one fit"):
        lf.anova_lm(one, one, typ=2)
    with pytest.raises(lf.LinformError, match="needs a fit"):
        lf.anova_lm()
    with pytest.raises(lf.LinformError, match="full set of contrasts"):
        lf.anova_lm(fit("y ~ C(a, [[1], [0], [-1]])"), typ=3)


@pytest.mark.parametrize("typ", [2, 3])
@pytest.mark.parametrize("robust", ["hc0", "HC3"])
def test_the_robust_keyword(typ, robust):
    fits = both("y ~ C(a, Sum) * x + z", FRAME)
    options = {"typ": typ, "robust": robust, "test": "F"}
    tests = ["df", "F", "PR(>F)"]
    assert_same(lf.anova_lm(fits[0], **options)[tests], anova_lm(fits[1], **options)[tests])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"robust": "hc3"}, "no robust form"),
        ({"robust": "cluster", "typ": 2}, "robust must be one of"),
        ({"test": "Chisq"}, "test must be one of 'F'"),
    ],
)
def test_keywords_that_cannot_be_honoured(options, message):
    with pytest.raises(lf.LinformError, match=message):
        lf.anova_lm(fit("y ~ x"), **options)
