"""CR2 against its explicit matrices, and against R's clubSandwich 0.5.8."""

import pickle
import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import linform as lf
from linform.inference.covariance import hat_blocks
from linform.storage import satterthwaite
from support.absorbed import jobs, without_singletons
from support.cr2 import ExplicitCR2
from support.partitions import as_parquet, cut
from support.survey import survey

# The tests with a dummy for each cluster are about the other coefficients.
pytestmark = pytest.mark.filterwarnings("ignore:.*lies within one cluster")

FRAME = survey()
GRUNFELD = sm.datasets.grunfeld.load_pandas().data
either_weights = pytest.mark.parametrize("weighted", [False, True])


def cr2(formula, data=FRAME, weighted=False, cluster="firm", **options):
    model = (
        lf.wls(formula, data, weights="w", **options)
        if weighted
        else lf.ols(formula, data, **options)
    )
    return model.fit(cov_type="CR2", cluster=cluster)


def explicit(formula, data=FRAME, weighted=False, cluster="firm"):
    y, x = patsy.dmatrices(formula, data, return_type="dataframe")
    return ExplicitCR2(x, y.iloc[:, 0], data[cluster], data.w if weighted else None)


def assert_agrees(fit, expected, names=None):
    names = list(fit.params.index if names is None else names)
    table, rows = fit.tidy().loc[names], [expected.picking([name]) for name in names]
    assert_allclose(table["std_error"], [expected.error(row) for row in rows], rtol=1e-8)
    assert_allclose(table["df"], [expected.df(row) for row in rows], rtol=1e-8)


# From vcovCR(type = "CR2", inverse_var = TRUE): the last two coefficients' errors and degrees of
# freedom by coef_test, then the F, degrees of freedom and p-value of both by Wald_test("HTZ").
@pytest.mark.parametrize(
    ("formula", "weighted", "errors", "df", "joint"),
    [
        (
            "invest ~ value + capital",
            False,
            [0.016666957421, 0.11070655329],
            [2.3534843542, 2.8898715416],
            [23.50023165, 1.4179211989, 0.081829416022],
        ),
        (
            "y ~ x + z",
            True,
            [0.18613928183, 0.19810897306],
            [11.536786806, 6.3732838291],
            [44.907777305, 8.4620914938, 3.1191299577e-05],
        ),
        *(
            (
                formula,
                True,
                [0.18040624416, 0.12345960723],
                [11.126916709, 6.4524706651],
                [70.833473993, 8.3717464334, 5.6686552436e-06],
            )
            for formula in ("y ~ x + z + C(firm)", "y ~ x + z | firm")
        ),
        *(
            (
                formula,
                False,
                [0.23275076712, 0.1141291862],
                [11.824299965, 6.8620996168],
                [62.155349079, 8.7649405493, 6.6492178433e-06],
            )
            for formula in ("y ~ x + z + C(firm) + C(year)", "y ~ x + z | firm + year")
        ),
    ],
)
def test_matches_club_sandwich(formula, weighted, errors, df, joint):
    fit = cr2(formula, GRUNFELD if "invest" in formula else FRAME, weighted)
    table = fit.tidy()[-2:]
    assert_allclose(table[["std_error", "df"]].T, [errors, df], rtol=1e-9)
    test = fit.f_test(list(table.index))
    assert_allclose([test.fvalue, test.df_denom, test.pvalue], joint, rtol=1e-9)
    if fit.df_model == 2:
        assert_allclose([fit.fvalue, fit.f_pvalue], joint[::2], rtol=1e-9)


def test_grunfelds_capital_loses_its_stars():
    plain = lf.ols("invest ~ value + capital", GRUNFELD).fit(cluster="firm")
    fit = plain.get_robustcov_results("CR2", groups="firm")
    assert round(plain.pvalues["capital"], 3) == 0.024
    assert fit.pvalues["capital"] == pytest.approx(0.13557877181)
    assert "df" not in plain.tidy()
    (row,) = (line for line in lf.table([plain, fit]).as_text().splitlines() if "capital" in line)
    assert row.count("*") == 2


@either_weights
@pytest.mark.parametrize(
    ("formula", "cluster"),
    [
        ("y ~ a * x + z", "firm"),
        ("y ~ x + C(firm)", "firm"),
        ("y ~ x + I(firm == 3)", "firm"),
        ("y ~ 0 + x + z", "b"),
        ("y ~ x", "pair"),
    ],
)
def test_matches_the_matrices(formula, cluster, weighted):
    frame = FRAME.assign(pair=np.arange(150) // 2)
    fit = cr2(formula, frame, weighted, cluster)
    names = ["x"] if "firm" in formula else None
    assert_agrees(fit, explicit(formula, frame, weighted, cluster), names)
    assert fit.bse.filter(like="firm").isna().all()


@either_weights
def test_clusters_in_batches(weighted, monkeypatch):
    monkeypatch.setattr(hat_blocks, "_BATCH_CELLS", 100)
    assert_agrees(cr2("y ~ x + z", weighted=weighted), explicit("y ~ x + z", weighted=weighted))


@either_weights
def test_a_cluster_with_nearly_all_the_leverage(weighted):
    frame = FRAME.assign(x=FRAME.x * np.where(FRAME.firm == 3, 1000, 1))
    assert_agrees(cr2("y ~ x + z", frame, weighted), explicit("y ~ x + z", frame, weighted))


def test_weights_of_any_spread_and_unit():
    frame = FRAME.assign(w=np.exp(3 * FRAME.x))
    expected = explicit("y ~ x + z + C(firm)", frame, True)
    for unit in 1e-30, 1e30:
        fit = cr2("y ~ x + z + C(firm)", frame.assign(w=frame.w * unit), True)
        assert_agrees(fit, expected, ["x", "z"])


def test_a_cluster_for_each_row_gives_hc2():
    fit = cr2("y ~ x + a", weighted=True, cluster=np.arange(150))
    expected = sm.WLS.from_formula("y ~ x + a", FRAME, weights=FRAME.w).fit(cov_type="HC2")
    assert_allclose(fit.cov_params(), expected.cov_params(), rtol=1e-9)


@either_weights
def test_every_test_and_interval_has_its_own_degrees_of_freedom(weighted):
    formula = "y ~ a + x + I(x**2)"
    fit, expected = cr2(formula, weighted=weighted), explicit(formula, weighted=weighted)

    def interval(row):
        reach = stats.t.isf(0.025, expected.df([row])) * expected.error([row])
        return expected.coef @ row + np.array([-reach, reach])

    rows = [[0, 1, -1, 0, 0], [0, 0, 0, 1, 8]]
    test = fit.t_test(rows)
    assert_allclose(test.df_denom, [expected.df([row]) for row in rows])
    assert_allclose(test.conf_int(), [interval(row) for row in rows])
    assert_allclose(fit.conf_int(), [interval(row) for row in np.eye(5)])
    assert_allclose(fit.slopes("x", at={"x": [4]})[["conf_low", "conf_high"]], [interval(rows[1])])
    new = pd.DataFrame({"a": ["north", "south"], "x": [1, 6], "w": 1})
    bounds = [interval([1, 1, 0, 1, 1]), interval([1, 0, 1, 6, 36])]
    assert_allclose(fit.get_prediction(new).conf_int(), bounds)
    assert_allclose(fit.augment(new)[["mean_ci_lower", "mean_ci_upper"]], bounds)
    assert_allclose(fit.pairwise("a", adjust=None)["df"].iloc[2], expected.df(rows[:1]))

    term = lf.anova_lm(fit, typ=2).loc["a"]
    assert_allclose(term[["F", "PR(>F)"]], expected.f_test(np.eye(5)[1:3]))
    assert_allclose([fit.fvalue, fit.f_pvalue], expected.f_test(np.eye(5)[1:]))
    assert fit.f_test(rows[1]).pvalue == pytest.approx(test.pvalue[1])


def test_a_prediction_whose_mean_has_no_error():
    fit = cr2("y ~ 0 + x")
    reach = stats.t.isf(0.025, 16) * fit.scale**0.5
    assert_allclose(fit.get_prediction({"x": [0]}).conf_int(obs=True), [[-reach, reach]])


def test_joint_tests_among_many_clusters():
    frame = FRAME.assign(firm=np.arange(150) // 2)
    fit = cr2("y ~ x + z + year", frame)
    expected = explicit("y ~ x + z + year", frame).f_test(np.eye(4)[1:])
    assert_allclose([fit.fvalue, fit.f_pvalue], expected, rtol=1e-8)


@either_weights
@pytest.mark.parametrize("cluster", ["worker", "firm", "town"])
@pytest.mark.parametrize("factors", [["worker"], ["worker", "firm", "year"]])
def test_absorbed_effects_equal_their_dummies(factors, cluster, weighted, monkeypatch):
    monkeypatch.setattr(hat_blocks, "_BATCH_CELLS", 20_000)
    data = without_singletons(jobs(0), factors)
    fit = cr2(f"y ~ x + z | {' + '.join(factors)}", data, weighted, cluster)
    formula = "y ~ x + z" + "".join(f" + C({factor})" for factor in factors)
    expected = explicit(formula, data, weighted, cluster)
    assert_agrees(fit, expected)
    assert_allclose([fit.fvalue, fit.f_pvalue], expected.f_test(expected.picking(["x", "z"])))


@pytest.mark.parametrize("effects", ["", " | year"])
def test_any_source_with_dropped_and_weightless_rows(effects, tmp_path):
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.z > 4), w=FRAME.w.mask(FRAME.firm % 8 == 3, 0))
    frame.loc[frame.index[:5], ["w", "firm"]] = 0, np.nan
    formula = "y ~ x + z" + (effects and " + C(year)")
    expected = explicit(formula, frame.dropna().query("w > 0"), True)
    for data in frame, as_parquet(cut(frame, [2, 2, 70]), tmp_path), dd.from_pandas(frame, 3):
        assert_agrees(cr2("y ~ x + z" + effects, data, True, missing="drop"), expected)


def test_dependent_columns_and_raw_powers():
    with pytest.warns(lf.RankDeficiencyWarning):
        fit = cr2("y ~ x + I(2 * x) + z")
    assert_agrees(fit, explicit("y ~ x + z"), ["x", "z"])
    assert fit.tidy().loc["I(2 * x)"].isna().all()
    raw = cr2("y ~ x + poly(year, 5, raw=True)").tidy().iloc[-1]
    centred = explicit("y ~ x + " + " + ".join(f"I((year - 2005.)**{k})" for k in range(1, 6)))
    last = np.eye(7)[-1:]
    assert_allclose(raw[["std_error", "df"]], [centred.error(last), centred.df(last)], rtol=1e-8)


def test_groups_have_a_column_of_degrees_of_freedom():
    table = lf.ols("y ~ x", FRAME).fit_by("a", cov_type="CR2", cluster="firm").tidy()
    expected = [explicit("y ~ x", rows).df([[0, 1]]) for _, rows in FRAME.groupby("a")]
    assert_allclose(table.loc["x", "df"], expected)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z | year", "y ~ 1"])
def test_a_saved_fit_keeps_its_degrees_of_freedom(formula, tmp_path):
    fit = cr2(formula, weighted=True)
    fit.save(tmp_path / "fit.json")
    loaded = lf.load(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(loaded.tidy(), fit.tidy())
    assert loaded.summary().as_text() == fit.summary().as_text()
    constraint = np.ones(len(fit.params))
    assert loaded.t_test(constraint).pvalue == fit.t_test(constraint).pvalue


def test_a_large_saved_fit_keeps_only_what_it_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(satterthwaite, "_MOST_SAVED", 0)
    fit = cr2("y ~ x + z")
    fit.save(tmp_path / "fit.json")
    lf.load(tmp_path / "fit.json").save(tmp_path / "again.json")
    loaded = lf.load(tmp_path / "again.json")
    assert loaded.summary().as_text() == fit.summary().as_text()
    assert lf.table([loaded]).as_text() == lf.table([fit]).as_text()
    assert_allclose(loaded.predict(FRAME), fit.fittedvalues)
    with pytest.raises(lf.LinformError, match="keeps only those of its summary"):
        loaded.t_test("x = z")


def test_the_summary_shows_the_degrees_of_freedom():
    text = cr2("invest ~ value + capital", GRUNFELD).summary().as_text()
    assert "Satterthwaite" in text
    assert "F(2, 1.4)" in text
    assert next(line for line in text.splitlines() if line.startswith("capital")).endswith("2.9")


def test_a_pickle_tests_new_constraints():
    fit = pickle.loads(pickle.dumps(cr2("y ~ x + z")))
    assert fit.t_test("x = z").df_denom == pytest.approx(explicit("y ~ x + z").df([[0, 1, -1]]))


@either_weights
def test_large_clusters_are_never_written_out(weighted):
    rng, rows, columns = np.random.default_rng(0), 100_000, 8
    frame = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    frame = frame.assign(w=rng.uniform(1, 2, rows), firm=np.arange(rows) % 3)
    model = lf.wls("x0 ~ . - firm", frame, weights=frame.pop("w") if weighted else 1)
    model.fit()
    tracemalloc.start()
    model.fit(cov_type="CR2", cluster="firm")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 8 * rows * columns


@pytest.mark.parametrize(
    ("cluster", "message"),
    [(None, "needs the clusters"), (["firm", "year"], "one grouping"), (np.ones(150), "single")],
)
def test_refusals(cluster, message):
    with pytest.raises(lf.LinformError, match=message):
        cr2("y ~ x", cluster=cluster)


def test_too_many_constraints_for_the_clusters():
    fit = cr2("invest ~ value + capital + I(value**2) + I(capital**2)", GRUNFELD)
    assert (
        explicit("invest ~ value + capital + I(value**2) + I(capital**2)", GRUNFELD).df(
            np.eye(5)[1:]
        )
        < 3
    )
    assert np.isnan(fit.fvalue)
    with pytest.raises(lf.LinformError, match="no degrees of freedom"):
        fit.f_test(np.eye(5)[1:])


def test_too_many_dummies_are_refused_and_the_remedy_works():
    frame = survey(1200).assign(firm=np.arange(1200) // 3)
    with pytest.raises(lf.LinformError, match=r"y ~ x \| firm"):
        cr2("y ~ x + C(firm)", frame)
    within = frame.assign(**frame[["x", "y"]] - frame.groupby("firm")[["x", "y"]].transform("mean"))
    assert_allclose(cr2("y ~ x | firm", frame).tidy(), cr2("y ~ 0 + x", within).tidy())


@pytest.mark.parametrize("cov_type", ["cluster", "CR2"])
@pytest.mark.parametrize("formula", ["y ~ x + law + C(year)", "y ~ x + law | state + year"])
def test_check_flags_a_treatment_that_one_cluster_holds(formula, cov_type):
    random = np.random.default_rng(0)
    state, year = np.divmod(np.arange(320), 8)
    x, y, w = *random.normal(size=(2, 320)), random.uniform(1, 2, 320)

    def row(n_treated):
        law = (state < n_treated) & (year > 3)
        data = {"y": y, "x": x, "w": w, "state": state, "year": year, "law": 1.0 * law}
        fit = lf.wls(formula, data, weights="w").fit(cov_type=cov_type, cluster="state")
        return fit.check().loc["few clusters"]

    assert row(1)["verdict"] == "problem"
    assert "estimate for law rests" in row(1)["finding"]
    assert row(15)["verdict"] == "ok"
