"""The figures from R are those of emmeans 2.0.4, with weights="proportional"."""

import math
from fractions import Fraction

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import linform as lf
from linform.inference.hypotheses.multiplicity import studentized_range_isf, studentized_range_sf
from support.absorbed import jobs, without_singletons
from support.exact import ExactFit, fractions
from support.solving import quietly

FORMULA = "y ~ C(dose) * diet + x"
NAN = np.nan


@pytest.fixture(scope="module")
def trial():
    i = np.arange(60)
    dose = np.array([0, 1, 2, 5])[(i * 5 + i // 7) % 4]
    diet = np.where((i * i + i // 3) % 5 < 2, "high", "low")
    x, noise = (i * 37 % 23) / 4, (i * i * 13 % 31 - 15) / 8
    y = dose / 2 + (diet == "low") * (1 + dose / 5) + x / 3 + noise
    return pd.DataFrame({"dose": dose, "diet": diet, "x": x, "w": 1.0 + i % 3, "y": y})


def averaged_rows(formula, data, settings, weights=None):
    """patsy's columns with each setting put in every row, averaged."""
    info = patsy.dmatrix(formula.split("~")[1], data).design_info
    matrices = (patsy.dmatrix(info, data.assign(**setting)) for setting in settings)
    return np.array([np.average(np.asarray(matrix), 0, weights) for matrix in matrices])


def assert_combinations(table, fit, rows):
    assert_allclose(table.estimate, rows @ fit.params, rtol=1e-10)
    variances = np.einsum("ij,jk,ik->i", rows, fit.cov_params(), rows)
    assert_allclose(table.std_error, np.sqrt(variances), rtol=1e-9)


def test_means_match_emmeans(trial):
    fit = lf.ols(FORMULA, trial).fit()
    means = fit.means("dose")
    assert means.index.tolist() == [0, 1, 2, 5]
    assert list(means) == list(fit.tidy())
    assert "dose = 5" in repr(means)
    assert_allclose(means.estimate, [1.849123313, 2.327965999, 3.156541643, 4.720340344], 1e-9)
    assert_allclose(means.std_error, [0.2733520973, 0.2703073495, 0.2717069411, 0.4029276958], 1e-9)
    assert_allclose(means.conf_low, [1.300346079, 1.785301351, 2.611067198, 3.911429241], 1e-9)


def test_combinations_at_a_point_match_emmeans(trial):
    means = lf.ols(FORMULA, trial).fit().means(["dose", "diet"], at={"x": 2})
    assert means.index.names == ["x", "dose", "diet"]
    assert_allclose(means.estimate[:4], [0.8268053667, 2.07513104, 1.569387125, 2.323202037], 1e-9)
    assert means.std_error[2, 5, "low"] == pytest.approx(0.6424379203, rel=1e-9)


@pytest.mark.parametrize(
    ("adjust", "p_values", "first_lower_bound"),
    [
        ("tukey", [0.60368605, 7.0128261e-3, 1.7697977e-6, 0.14845299], -0.5453910869),
        ("holm", [0.22005515, 5.2843143e-3, 1.8012509e-6, 0.071014965], -0.5798203282),
        ("bonferroni", [1, 7.9264714e-3, 1.8012509e-6, 0.21304489], -0.5798203282),
        (None, [0.22005515, 1.3210786e-3, 3.0020848e-7, 0.035507482], -0.2953982903),
    ],
)
def test_pairs_match_emmeans(trial, adjust, p_values, first_lower_bound):
    pairs = lf.ols(FORMULA, trial).fit().pairwise("dose", adjust=adjust)
    assert pairs.index[[0, 2, 5]].tolist() == ["dose = 1 vs 0", "dose = 5 vs 0", "dose = 5 vs 2"]
    assert_allclose(pairs.estimate[:3], [0.4788426855, 1.30741833, 2.871217031], rtol=1e-8)
    assert_allclose(pairs.std_error[:3], [0.3856581166, 0.3846703312, 0.4871199581], rtol=1e-9)
    # R's ptukey is good to about 1e-10, whatever the size of p.
    assert_allclose(pairs.p_value[:4], p_values, rtol=1e-7, atol=1e-10)
    assert pairs.conf_low.iloc[0] == pytest.approx(first_lower_bound, rel=1e-7)


def test_each_point_is_a_family_of_its_own(trial):
    pairs = lf.ols(FORMULA, trial).fit().pairwise("dose", at={"diet": ["high", "low"]})
    assert_allclose(pairs.p_value["high"][:2], [0.5755444461, 0.4614489036], rtol=1e-8)
    assert_allclose(pairs.p_value["low"][:2], [0.9626233065, 0.007340619019], rtol=1e-7)


@pytest.mark.parametrize("method", ["qr", "pinv"])
def test_an_empty_cell_gives_nan_as_in_emmeans(trial, method):
    fit = quietly(lf.ols(FORMULA, trial.query("dose < 5 or diet == 'low'")), method)
    with pytest.warns(lf.RankDeficiencyWarning, match="NaN for 5"):
        means = fit.means("dose")
    assert_allclose(means.estimate, [1.874847418, 2.320441269, 3.228340152, NAN], rtol=1e-9)
    assert_allclose(means.std_error, [0.2610690033, 0.2643245676, 0.2605047298, NAN], rtol=1e-9)
    with pytest.warns(lf.RankDeficiencyWarning, match="NaN for dose = 5 vs 0"):
        pairs = fit.pairwise("dose")
    assert_allclose(pairs.p_value, [0.4623184945, 0.0017995757, NAN, 0.04699867271, NAN, NAN], 1e-7)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ C(dose) * np.log1p(x) + diet * I(x**2)",
        "y ~ 0 + C(dose, Sum):diet + x",
        "y ~ 0 + C(dose):x",
        "y ~ C(dose) + dose:x + C(many)",
    ],
)
def test_weighted_means_average_the_rows_used(trial, formula, cov_type):
    data = trial.assign(many=trial.index % 15, y=trial.y.mask(trial.index % 11 == 0))
    fit = lf.wls(formula, data, weights="w", missing="drop").fit(cov_type=cov_type)
    used = data.dropna()
    rows = averaged_rows(formula, used, [{"dose": dose} for dose in (0, 1, 2, 5)], used.w)
    assert_combinations(fit.means("dose"), fit, rows)
    assert_combinations(fit.pairwise("dose")[3:5], fit, rows[2:] - rows[1])


@pytest.mark.parametrize("formula", ["y ~ C(many) * diet + x", "y ~ C(many) * x + diet"])
def test_many_levels_and_their_combinations(trial, formula):
    data = pd.concat([trial] * 3, ignore_index=True).eval("many = index % 14")
    fit = lf.ols(formula, data).fit()
    cells = [{"diet": diet, "many": many} for diet in ("high", "low") for many in range(14)]
    rows = averaged_rows(formula, data, cells)
    assert_combinations(fit.means(["diet", "many"]), fit, rows)
    pairs = fit.pairwise(["diet", "many"])
    assert pairs.index[0] == "diet = high, many = 1 vs diet = high, many = 0"
    assert_combinations(pairs[:27], fit, rows[1:] - rows[0])
    rows = averaged_rows(formula, data, [{"x": 1.5, "many": many} for many in range(14)])
    assert_combinations(fit.means("many", at={"x": 1.5}), fit, rows)


def test_raw_powers_of_a_year_cost_no_digits(trial):
    data = trial.assign(year=1990 + 4 * trial.x, low=trial.diet == "low")
    means = lf.ols("y ~ low + poly(year, 6, raw=True)", data).fit().means("low")
    powers = [fractions(data.year) ** k for k in range(7)]
    exact = ExactFit.of([fractions(data.low * 1.0), *powers], data.y)
    mean = sum(b * Fraction(sum(x), 60) for b, x in zip(exact.coef[1:], powers, strict=True))
    assert_allclose(means.estimate, [float(mean), float(mean + exact.coef[0])], rtol=1e-11)
    orthogonal = lf.ols("y ~ low + poly(year, 6)", data).fit()
    assert_allclose(means.std_error, orthogonal.means("low").std_error, rtol=1e-10)


def test_a_term_that_was_left_out_counts_as_absent_unless_it_is_set(trial):
    fit = quietly(lf.ols(f"{FORMULA} + twice", trial.eval("twice = 2 * x + dose")), "qr")
    smaller = lf.ols(FORMULA, trial).fit()
    assert_allclose(fit.means("dose"), smaller.means("dose"), rtol=1e-9)
    with pytest.warns(lf.RankDeficiencyWarning):
        assert fit.means("dose", at={"twice": 1}).estimate.isna().all()


def test_a_perfect_fit_does_not_take_rounding_for_a_difference(trial):
    pairs = lf.ols("I(2 * x + (dose == 5)) ~ C(dose) + x", trial).fit().pairwise("dose")
    assert_allclose(pairs.estimate, [0, 0, 1, 0, 1, 1])
    assert pairs.p_value[pairs.estimate == 0].isna().all()


def test_ridge_gives_its_own_means_and_no_errors(trial):
    fit = lf.ols(FORMULA, trial).fit(lf.Ridge(5.0))
    expected = [fit.predict(trial.assign(dose=dose)).mean() for dose in (0, 1, 2, 5)]
    assert_allclose(fit.means("dose").estimate, expected)
    assert fit.pairwise("dose").iloc[:, 1:].isna().all(axis=None)


def test_every_source_and_a_loaded_fit_agree(trial, tmp_path):
    fit = lf.ols(FORMULA, trial).fit()
    trial.to_parquet(tmp_path / "trial.parquet")
    for data in pl.from_pandas(trial), dd.from_pandas(trial, 3), tmp_path / "trial.parquet":
        assert_allclose(lf.ols(FORMULA, data).fit().means("dose"), fit.means("dose"), rtol=1e-9)
    fit.save(tmp_path / "fit.json")
    loaded, at = lf.load(tmp_path / "fit.json"), {"diet": "low"}
    assert_allclose(loaded.means("dose", at), fit.means("dose", at))
    assert_allclose(loaded.pairwise("dose", at), fit.pairwise("dose", at))
    with pytest.raises(lf.LinformError, match="no rows to average diet"):
        loaded.means("dose")


def test_a_groups_fit_averages_its_own_rows(trial):
    formula = "y ~ C(dose) * x"
    fit = lf.ols(formula, trial).fit_by("diet")["high"]
    rows = averaged_rows(formula, trial.query("diet == 'high'"), [{"dose": 0}, {"dose": 1}])
    assert_combinations(fit.means("dose")[:2], fit, rows)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("terms", ["g * x + I(x**2)", "g + x + educ", "C(town) * z + g:x"])
def test_absorbed_effects_give_the_dummy_models_answers(terms, weights):
    data, factors = jobs(3, islands=2), ["worker", "firm"]
    options = {"weights": data.w if weights else np.ones(len(data))}
    fit = quietly(lf.wls(f"y ~ {terms} | worker + firm", data, **options), "qr")
    kept = without_singletons(data, factors)
    formula = f"y ~ C(worker) + C(firm) + {terms}"
    dummies = quietly(lf.wls(formula, kept, weights=kept.w if weights else kept.w * 0 + 1), "qr")
    for call in (
        lambda fit: fit.slopes("x"),
        lambda fit: fit.slopes("g", at={"x": [1, 2]}),
        lambda fit: fit.pairwise("g"),
        lambda fit: fit.means("g"),
        lambda fit: fit.means("g", at={"x": 1}),
    ):
        assert_allclose(call(fit), call(dummies), rtol=1e-7, equal_nan=False)


def test_what_needs_the_absorbed_effects_is_refused():
    fit = lf.ols("y ~ g + x:C(year) | worker + year", jobs(3)).fit(cluster="worker")
    for call in (
        lambda: fit.means("worker"),
        lambda: fit.slopes("year"),
        lambda: fit.means("g", at={"year": 2002}),
        lambda: fit.pairwise("g", at={"worker": 2}),
    ):
        with pytest.raises(lf.LinformError, match="fixed_effects"):
            call()
    assert fit.pairwise("g").std_error.iloc[0] == pytest.approx(fit.bse["g[T.b]"])
    slope = fit.slopes("x", at={"year": 2002}).std_error.item()
    assert slope == pytest.approx(fit.bse["x:C(year)[2002]"])


def test_each_pair_has_its_own_degrees_of_freedom_under_cr2(trial):
    data = trial.assign(site=trial.index % 9)
    fit = lf.ols("y ~ C(dose) + x", data).fit(cov_type="CR2", cluster="site")
    pairs, coefficients = fit.pairwise("dose")[:3], fit.tidy()[1:4]
    assert_allclose(pairs[["std_error", "df"]], coefficients[["std_error", "df"]])
    q = abs(coefficients.statistic) * 2**0.5
    assert_allclose(pairs.p_value, stats.studentized_range.sf(q, 4, coefficients.df), rtol=1e-7)


def test_the_normal_distribution_is_followed(trial):
    pairs = lf.ols(FORMULA, trial).fit(use_t=False).pairwise("dose")
    expected = stats.studentized_range.sf(abs(pairs.statistic) * 2**0.5, 4, np.inf)
    assert_allclose(pairs.p_value, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.means("x"), "not a factor"),
        (lambda fit: fit.means("does"), "Did you mean 'dose'"),
        (lambda fit: fit.means([]), "Name a factor"),
        (lambda fit: fit.means(["dose", "dose"]), "different ones"),
        (lambda fit: fit.pairwise("dose", at={"dose": 1}), "Leave it out of at="),
        (lambda fit: fit.pairwise("dose", adjust="sidak"), "adjust must be one of"),
    ],
)
def test_refusals(trial, call, message):
    with pytest.raises(lf.LinformError, match=message):
        call(lf.ols(FORMULA, trial).fit())


@pytest.mark.parametrize("df", [0.8, 1, 3, 50, 1e6, np.inf])
def test_the_range_of_two_is_a_t_statistic_far_into_the_tail(df):
    t = np.array([0, 0.01, 1, 3, 10, 30])
    assert_allclose(studentized_range_sf(t * 2**0.5, 2, df), 2 * stats.t.sf(t, df), rtol=1e-10)


@pytest.mark.parametrize(("k", "df"), [(3, 1), (5, 7.5), (20, 40), (300, 4), (300, 5000)])
def test_the_studentized_range_matches_scipy(k, df):
    q = np.array([2.0, 5.5, studentized_range_isf(0.05, k, df)])
    expected = stats.studentized_range.sf(q, k, df)
    assert_allclose(studentized_range_sf(q, k, df), expected, rtol=1e-8)
    assert expected[-1] == pytest.approx(0.05, rel=1e-8)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
@pytest.mark.parametrize("origin", [0, 2000])
def test_delta_gives_a_turning_point_wherever_x_starts(trial, origin, cov_type):
    formula = "y ~ diet + x + I(x**2)"
    near = lf.ols(formula, trial).fit(cov_type=cov_type)
    _, _, linear, square = near.params
    gradient = np.array([0, 0, -1 / (2 * square), linear / (2 * square**2)])
    fit = lf.ols(formula, trial.assign(x=trial.x + origin)).fit(cov_type=cov_type)
    row = fit.delta(lambda b: -b["x"] / (2 * b["I(x ** 2)"])).iloc[0]
    assert row.estimate == pytest.approx(origin - linear / (2 * square))
    assert row.std_error == pytest.approx((gradient @ near.cov_params() @ gradient) ** 0.5, 1e-8)


def test_delta_stays_inside_the_functions_domain(trial):
    fit = lf.ols("y ~ x", trial).fit()
    edge = fit.params["x"] - fit.bse["x"] / 100
    assert fit.delta(lambda b: math.log(b["x"] - edge)).std_error.item() == pytest.approx(100)


@pytest.mark.parametrize("method", ["qr", "pinv"])
def test_delta_is_nan_for_what_the_data_leave_open(trial, method):
    fit = quietly(lf.ols("y ~ C(dose > 1) + C(dose) + x", trial), method)
    with pytest.warns(lf.RankDeficiencyWarning):
        assert fit.delta(lambda b: b.iloc[1] / b["x"]).iloc[0].isna().all()
    found = fit.delta(lambda b: (b.iloc[1] + b["C(dose)[T.2]"]) / b["x"])
    expected = lf.ols("y ~ C(dose) + x", trial).fit().delta(lambda b: b["C(dose)[T.2]"] / b["x"])
    assert_allclose(found, expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("x / 2", "takes a function"),
        (lambda b: b["z"], "not one of the names"),
        (lambda b: 2 * b, "one real number"),
        (lambda b: np.log(-b["x"]), "is nan at fit.params"),
    ],
)
def test_delta_refusals(trial, function, message):
    with pytest.raises(lf.LinformError, match=message):
        lf.ols("y ~ x", trial).fit().delta(function)


@pytest.mark.parametrize("cov_type", ["cluster", "CR2"])
def test_levels_that_are_clusters_get_no_standard_errors(trial, cov_type, tmp_path):
    with pytest.warns(lf.LinformWarning, match="within one cluster"):
        fit = lf.ols("y ~ diet + x + C(dose)", trial).fit(cov_type=cov_type, cluster="dose")
    fit.save(tmp_path / "fit.json")
    for each in (fit, lf.load(tmp_path / "fit.json")):
        with pytest.warns(lf.LinformWarning, match="within one cluster"):
            pairs = each.pairwise("dose")
        assert_allclose(pairs.estimate[:3], fit.params.filter(like="dose"))
        assert pairs[["std_error", "p_value", "conf_low"]].isna().all(axis=None)
        with pytest.warns(lf.LinformWarning, match="in 4 rows"):
            assert each.means("dose").std_error.isna().all()
        assert each.means("diet").std_error.notna().all()
        assert_allclose(each.pairwise("diet").std_error, fit.bse["diet[T.low]"])
