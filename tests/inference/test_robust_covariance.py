import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import linform as lf
from linform.design import features
from linform.inference.covariance import totals
from linform.inference.covariance.sandwich import SANDWICHES, Meat, Sandwich, register
from support.exact import fractions
from support.partitions import as_parquet, cut
from support.survey import ExactPolynomial, both, errors_of, survey

FRAME = survey()
KINDS = {
    **{kind: (kind, lambda frame: None) for kind in ("HC0", "HC1", "HC2", "HC3")},
    "cluster": ("cluster", lambda frame: {"groups": frame.firm}),
    "two-way": ("cluster", lambda frame: {"groups": frame[["firm", "year"]]}),
    "HAC": ("HAC", lambda frame: {"maxlags": 4}),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def options(kind, frame):
    return {"cov_type": KINDS[kind][0], "cov_kwds": KINDS[kind][1](frame)}


def clustered(groups, frame=FRAME, formula="y ~ x + a"):
    return lf.ols(formula, frame, missing="drop").fit("qr", "cluster", {"groups": groups})


@every_kind
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ a * x + I(x**2)", "y ~ 0 + b + z"])
def test_matches_statsmodels(kind, weighted, formula):
    ours, theirs = both(formula, FRAME, weighted, **options(kind, FRAME))
    assert_allclose(ours.cov_params(), theirs.cov_params(), rtol=1e-8, atol=1e-12)
    assert_allclose(ours.pvalues, theirs.pvalues, rtol=1e-7)
    assert_allclose(ours.conf_int(0.1), theirs.conf_int(0.1), rtol=1e-8)


@every_kind
def test_normal_reference(kind):
    ours, theirs = both("y ~ x + a", FRAME, use_t=False, **options(kind, FRAME))
    assert_allclose(ours.pvalues, theirs.pvalues, rtol=1e-8)
    assert_allclose([ours.fvalue, ours.f_pvalue], [theirs.fvalue, theirs.f_pvalue], rtol=1e-8)


@pytest.mark.parametrize(
    ("cov_type", "cov_kwds"),
    [
        ("hac", {"maxlags": 0}),
        ("HAC", {"maxlags": 149, "use_correction": True, "kernel": "bartlett"}),
        ("cluster", {"groups": FRAME.firm, "use_correction": False, "df_correction": False}),
    ],
)
def test_keywords(cov_type, cov_kwds):
    ours, theirs = both("y ~ x + z", FRAME, cov_type=cov_type, cov_kwds=cov_kwds)
    assert_allclose(ours.conf_int(), theirs.conf_int(), rtol=1e-9)


@every_kind
@pytest.mark.filterwarnings("ignore:Two-way clustering")
def test_many_blocks_and_a_coded_factor(kind, monkeypatch):
    monkeypatch.setattr(features, "MOST_ROWS", 64)
    frame = survey(600).assign(day=np.arange(600) % 15)
    ours, theirs = both("y ~ C(day) + C(day):x + z", frame, True, **options(kind, frame))
    known = ours.bse.notna()
    assert known.tolist() == (np.diag(theirs.cov_params()) > 0).tolist()
    assert_allclose(ours.bse[known] ** 2, np.diag(theirs.cov_params())[known], rtol=1e-8)


@every_kind
def test_dropped_rows_and_zero_weights_are_as_if_absent(kind):
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.z > 4), w=FRAME.w.mask(FRAME.firm % 8 == 3, 0))
    ours = lf.wls("y ~ x + a", frame, weights="w", missing="drop").fit(**options(kind, frame))
    clean = frame.dropna().query("w > 0")
    theirs = both("y ~ x + a", clean, True, **options(kind, clean))[1]
    assert_allclose(ours.conf_int(), theirs.conf_int(), rtol=1e-9)


@every_kind
def test_aliased_columns(kind):
    model = lf.ols("y ~ x + I(2 * x) + z", FRAME)
    with pytest.warns(lf.RankDeficiencyWarning):
        qr, pinv = (model.fit(method, **options(kind, FRAME)) for method in ("qr", "pinv"))
    one, x, z = both("y ~ x + z", FRAME, **options(kind, FRAME))[1].bse
    assert_allclose(qr.bse, [one, x, np.nan, z], rtol=1e-9)
    assert_allclose(pinv.bse, [one, np.nan, np.nan, z], rtol=1e-9)


@every_kind
def test_no_spare_rows(kind):
    frame = FRAME.head(3)
    with pytest.warns(lf.RankDeficiencyWarning):
        fit = lf.ols("y ~ x + z", frame).fit(**options(kind, frame))
    assert fit.bse.isna().all()


@every_kind
@pytest.mark.parametrize("unit", [1e-90, 1e90])
def test_units_do_not_matter(kind, unit):
    scaled = FRAME.assign(x=FRAME.x * unit, y=FRAME.y * unit)
    fit = lf.ols("y ~ x", scaled).fit(**options(kind, FRAME))
    assert_allclose(fit.bse / [unit, 1], both("y ~ x", FRAME, **options(kind, FRAME))[1].bse)


def test_quintic_in_years_against_fractions():
    frame = survey(40)
    model = lf.ols("y ~ poly(year, 5, raw=True)", frame)
    exact = ExactPolynomial.of_powers(frame.year, frame.y, range(6))
    for kind, power in {"HC0": 0, "HC2": 1, "HC3": 2}.items():
        assert_allclose(model.fit(cov_type=kind).bse, errors_of(exact.hc(power)), rtol=1e-10)
    scores = exact.shifts * exact.resid[:, None]
    lags = np.abs(np.subtract.outer(range(40), range(40)))
    bartlett = np.array([fractions(row) for row in np.maximum(4 - lags, 0) / 4])
    fit = model.fit(cov_type="HAC", cov_kwds={"maxlags": 3})
    assert_allclose(fit.bse, errors_of(scores.T @ bartlett @ scores), rtol=1e-10)
    together = np.equal.outer(frame.firm.values, frame.firm.values).astype(object)
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": "firm", "use_correction": False})
    assert_allclose(fit.bse, errors_of(scores.T @ together @ scores), rtol=1e-10)


@pytest.mark.parametrize("wild", [1e3, 999_999, 1e8])
@pytest.mark.parametrize(("kind", "power"), [("HC0", 0), ("HC2", 1), ("HC3", 2)])
def test_a_wild_predictor_is_not_leverage_one(wild, kind, power):
    frame = survey(30)
    frame.iloc[7, 0] = wild
    exact = ExactPolynomial.of_powers(frame.x, frame.y, range(2))
    fit = lf.ols("y ~ x", frame).fit(cov_type=kind)
    assert_allclose(fit.bse, errors_of(exact.hc(power)), rtol=1e-7)


def test_a_quiet_group_beside_a_noisy_one():
    frame = FRAME.assign(y=FRAME.y * np.where(FRAME.a == "far west", 1e-7, 1))
    quiet = frame.y[frame.a == "far west"]
    fit = lf.ols("y ~ a", frame).fit(cov_type="HC2")
    assert_allclose(fit.bse["Intercept"], quiet.sem(), rtol=1e-7)


@pytest.mark.parametrize("kind", ["HC2", "HC3"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("level", "unknown"), [("zz", [4]), ("aa", [0, 1, 2, 3, 4])])
def test_leverage_one(kind, weighted, level, unknown):
    frame = FRAME.assign(b=[level, *FRAME.b[1:]])
    model = lf.wls("y ~ b + x", frame, weights="w") if weighted else lf.ols("y ~ b + x", frame)
    with pytest.warns(lf.LinformWarning, match="1 row with leverage 1"):
        fit = model.fit(cov_type=kind)
    assert_allclose(fit.params, model.fit().params)
    assert np.flatnonzero(fit.bse.isna()).tolist() == unknown
    known = fit.bse.dropna()
    without = both("y ~ b + x", frame[1:], weighted, cov_type=kind)[1]
    assert_allclose(known, without.bse[known.index], rtol=1e-9)
    assert_allclose(fit.t_test("b[T.q] - b[T.r]").sd, without.t_test("b[T.q] - b[T.r]").sd)


def test_every_way_to_give_clusters():
    firm, year = FRAME.firm, FRAME.year
    one, two = clustered("firm").bse, clustered(["firm", "year"]).bse
    labels = firm.map("firm {}".format)
    spare = labels.astype(pd.CategoricalDtype([*labels.unique(), "unused"]))
    for groups in ["firm"], firm[::-1], firm.values, labels.tolist(), spare, firm.to_frame():
        assert_allclose(clustered(groups).bse, one, rtol=1e-12)
    table = FRAME[["firm", "year"]]
    for groups in ("year", labels), table[::-1], table.values, table.values.tolist(), [firm, year]:
        assert_allclose(clustered(groups).bse, two, rtol=1e-12)


def test_cluster_is_short_for_the_groups():
    model = lf.ols("y ~ x + z", FRAME)
    expected = both("y ~ x + z", FRAME, **options("cluster", FRAME))[1].bse
    for fit in model.fit(cluster="firm"), model.fit(cov_type="cluster", cluster=FRAME.firm):
        assert fit.cov_type == "cluster"
        assert_allclose(fit.bse, expected, rtol=1e-10)
    some = FRAME[FRAME.b == "q"]
    expected = both("y ~ x + z", some, **options("cluster", some))[1].bse
    assert_allclose(model.fit_by("b", cluster="firm")["q"].bse, expected, rtol=1e-10)


def test_clusters_in_batches(monkeypatch):
    monkeypatch.setattr(totals, "_BATCH_CELLS", 40)
    frame = FRAME.assign(firm=np.arange(150) % 70)
    ours, theirs = both("y ~ a + x", frame, True, **options("two-way", frame))
    assert_allclose(ours.bse, theirs.bse, rtol=1e-10)


@pytest.mark.parametrize("kind", ["cluster", "two-way", "HAC"])
@pytest.mark.filterwarnings("ignore:Two-way clustering")
def test_a_large_factor_has_sparse_scores(kind, monkeypatch, tmp_path):
    monkeypatch.setattr(features, "MOST_ROWS", 128)
    monkeypatch.setattr(totals, "_BATCH_CELLS", 1500)
    rows = np.arange(900)
    frame = survey(900).assign(shop=rows % 150, firm=rows * 7 % 401)
    frame = frame.assign(w=frame.w.mask(rows % 11 == 0, 0))
    clean = frame.query("w > 0")
    expected = both("y ~ C(shop) + x", clean, True, **options(kind, clean))[1].cov_params()
    settings = {"cluster": {"groups": "firm"}, "two-way": {"groups": ["firm", "year"]}}
    for data in frame, as_parquet(cut(frame, [2, 2, 500]), tmp_path):
        model = lf.wls("y ~ C(shop) + x", data, weights="w")
        fit = model.fit("qr", KINDS[kind][0], settings.get(kind, {"maxlags": 4}))
        assert_allclose(fit.cov_params(), expected, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("kind", ["HC3", "cluster", "two-way", "HAC"])
def test_a_large_factor_is_never_written_out(kind):
    rows, levels = np.arange(30_000), 300
    frame = survey(len(rows)).assign(shop=rows % levels, firm=rows // 4)
    model = lf.ols("y ~ C(shop) + x", frame)
    model.fit(**options(kind, frame))
    tracemalloc.start()
    model.fit(**options(kind, frame))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(rows) * levels / 5


def test_labels_for_only_the_rows_that_were_used():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.z > 4))
    used = frame.dropna()
    expected = both("y ~ x + a", used, **options("cluster", used))[1].bse
    for groups in used.firm, used.firm[::-1], used.firm.values, used.firm.astype(str).tolist():
        assert_allclose(clustered(groups, frame).bse, expected, rtol=1e-10)
    expected = both("y ~ x + a", used, **options("two-way", used))[1].bse
    assert_allclose(clustered(used[["firm", "year"]], frame).bse, expected, rtol=1e-10)
    for groups in used.firm[1:], used.firm.values[1:]:
        with pytest.raises(lf.DataError, match=r"lacks the rows|has 150 rows"):
            clustered(groups, frame)


def test_a_missing_label_matters_only_in_a_row_that_counts():
    frame = FRAME.assign(firm=FRAME.firm.mask(FRAME.z > 5))
    with pytest.raises(lf.DataError, match=f"missing in firm.*{frame.index[frame.z > 5][0]}"):
        clustered("firm", frame)
    expected = clustered("firm", frame.dropna()).bse
    assert_allclose(clustered("firm", frame.assign(y=frame.y.mask(frame.z > 5))).bse, expected)
    weightless = lf.wls("y ~ x + a", frame, weights=1.0 * (frame.z <= 5))
    assert_allclose(weightless.fit("qr", "cluster", {"groups": "firm"}).bse, expected)


def test_two_ways_where_rows_without_weight_lack_one_label():
    frame = FRAME.assign(w=FRAME.w.mask(FRAME.z > 3, 0))
    expected = both("y ~ x", used := frame.query("w > 0"), True, **options("two-way", used))[1]
    assert len(used) < len(frame)
    model = lf.wls("y ~ x", frame.assign(year=frame.year.mask(frame.w == 0)), weights="w")
    for groups in ["firm", "year"], ["year", "firm"]:
        assert_allclose(model.fit(cluster=groups).bse, expected.bse)


def test_absorbing_unit_dummies_keeps_the_clusters():
    frame = FRAME.assign(t=FRAME.x - FRAME.groupby("firm").x.transform("mean"))
    with pytest.warns(lf.LinformWarning, match=r"end it with `\| firm`"):
        clustered("firm", frame, "y ~ t + C(firm)")
    fit = clustered("firm", frame, "y ~ t | firm")
    within = frame.assign(y=frame.y - frame.groupby("firm").y.transform("mean"))
    expected = smf.ols("y ~ t", within).fit(**options("cluster", frame))
    assert_allclose(fit.bse["t"], expected.bse["t"], rtol=1e-9)


def test_absorbed_effects_with_labels_for_only_the_rows_that_were_used():
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.z > 4))
    used = frame.dropna()
    within = used[["x", "y"]] - used.groupby("firm")[["x", "y"]].transform("mean")
    expected = smf.ols("y ~ x", within).fit(**options("cluster", used))
    assert_allclose(clustered(used.firm.values, frame, "y ~ x | firm").bse, expected.bse["x"])


def test_a_negative_two_way_variance_is_explained():
    frame = FRAME.assign(firm=FRAME.firm % 2, year=FRAME.year % 2)
    theirs = smf.ols("y ~ x + b", frame).fit(**options("two-way", frame))
    with pytest.warns(lf.LinformWarning, match="negative variance"):
        ours = clustered(["firm", "year"], frame, "y ~ x + b")
    assert ours.bse.isna().tolist() == (np.diag(theirs.cov_params()) < 0).tolist()


def test_clusters_with_nothing_but_their_own_dummies():
    with pytest.warns(lf.LinformWarning, match=r"are NaN.*Keep the clusters.*`\| b`") as caught:
        fit = clustered("b", formula="y ~ b")
    assert "HC" not in str(caught[0].message)
    tests = fit.f_test("b[T.q], b[T.r]").fvalue, fit.fvalue, lf.anova_lm(fit, typ=2).F["b"]
    assert np.isnan([*fit.bse, *tests]).all()


@pytest.mark.parametrize("kind", ["cluster", "two-way"])
@pytest.mark.parametrize("dummies", ["C(firm)", "C(firm, Sum)", "0 + C(firm)", "C(firm) * z"])
def test_the_clusters_own_dummies_get_no_stars(dummies, kind, tmp_path):
    formula = f"y ~ {dummies} + x"
    theirs = smf.wls(formula, FRAME, weights=FRAME.w).fit(**options(kind, FRAME))
    with pytest.warns(lf.LinformWarning, match="within one cluster"):
        fit = lf.wls(formula, FRAME, weights="w").fit(**options(kind, FRAME))
    fit.save(tmp_path / "fit.json")
    for each in fit, lf.load(tmp_path / "fit.json"):
        assert list(each.pvalues.dropna().index) == ["x"]
        assert_allclose(each.bse["x"], theirs.cov_params().x.x ** 0.5)
        assert np.isnan(each.t_test(fit.params.index[2]).pvalue)
    assert "own dummies" in str(fit.compare_statsmodels())


@pytest.mark.parametrize("contrast", ["Treatment", "Sum", "Helmert"])
@pytest.mark.parametrize("name", ["alone", "single"])
def test_a_level_in_one_cluster_gets_no_test_whatever_its_name(name, contrast):
    frame = FRAME.assign(g=FRAME.b.mask(FRAME.firm == 3, name))
    with pytest.warns(lf.LinformWarning, match="within one cluster"):
        fit = clustered("firm", frame, f"y ~ x + C(g, {contrast})")
    with pytest.warns(lf.LinformWarning, match="in 4 rows"):
        pairs = fit.pairwise("g")
    assert (pairs.p_value.isna() == pairs.index.str.contains(name)).all()


@pytest.mark.parametrize("formula", ["y ~ g * post", "y ~ 0 + C(post) * g"])
@pytest.mark.parametrize("name", ["alone", "single"])
def test_one_treated_cluster_gets_no_test_whatever_its_name(name, formula):
    frame = FRAME.assign(g=np.where(FRAME.firm == 3, name, "rest"), post=np.arange(150) % 2)
    with pytest.warns(lf.LinformWarning, match="within one cluster"):
        errors = clustered("firm", frame, formula).bse
    assert errors.filter(like=":").isna().tolist() == [True]


def test_a_level_without_noise_is_no_cluster_with_a_dummy():
    frame = FRAME.assign(offered=FRAME.firm % 2, y=FRAME.y * (FRAME.firm % 2))
    theirs = smf.ols("y ~ C(offered)", frame).fit(**options("cluster", frame))
    assert_allclose(clustered("firm", frame, "y ~ C(offered)").bse.iloc[1], theirs.bse.iloc[1])


@pytest.mark.parametrize(("kind", "power"), [("HC0", 0), ("HC3", 2)])
def test_a_joint_test_beside_a_wild_predictor(kind, power):
    frame = survey(20)
    frame.iloc[7, 0] = 9_999_999
    exact = ExactPolynomial.of([fractions(frame.z), fractions(frame.x), [1] * 20], frame.y)
    (a, b), (_, d) = exact.hc(power)[:2, :2]
    z, x, _ = exact.coef
    expected = float((d * z * z - 2 * b * z * x + a * x * x) / (a * d - b * b) / 2)
    fit = lf.ols("y ~ z + x", frame).fit(cov_type=kind)
    assert_allclose([fit.f_test("z, x").fvalue, fit.fvalue], expected, rtol=1e-7)


def test_switching_and_the_summary():
    fit = lf.ols("y ~ x + a", FRAME).fit().get_robustcov_results("cluster", groups="firm")
    assert_allclose(fit.bse, clustered("firm").bse)
    assert "17 clusters" in fit.summary().as_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cov_type": "sturdy"}, "must be one of.*'HAC'"),
        ({"cov_type": None}, "must be one of"),
        ({"use_t": "no"}, "True or False"),
        ({"cov_kwds": {"groups": "firm"}}, "would ignore"),
        ({"cov_type": "HC1", "cov_kwds": {"groups": "firm"}}, "takes no keywords"),
        ({"cov_type": "cluster"}, "needs the clusters"),
        ({"cov_type": "cluster", "cov_kwds": "firm"}, "must be a dict"),
        ({"cov_type": "cluster", "cov_kwds": {"group": "firm"}}, "Remove 'group'"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": "frim"}}, "frim"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": np.ones(150)}}, "single cluster"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": np.ones(9)}}, "9 values"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": FRAME}}, "one or two"),
        ({"cov_type": "cluster", "cov_kwds": {"groups": ["a", "b", "firm"]}}, "one or two"),
        ({"cov_type": "HC1", "cluster": "firm"}, "takes no clusters"),
        ({"cov_kwds": {"groups": "year"}, "cluster": "firm"}, "both give the clusters"),
        ({"cov_kwds": {"maxlags": 2}, "cluster": "firm"}, "Remove 'maxlags'"),
        ({"cov_type": "HAC"}, "needs maxlags"),
        ({"cov_type": "HAC", "cov_kwds": {"maxlags": -1}}, "not -1"),
        ({"cov_type": "HAC", "cov_kwds": {"maxlags": 1.5}}, "not 1.5"),
        ({"cov_type": "HAC", "cov_kwds": {"maxlags": 10**9}}, "only 150 rows"),
        ({"cov_type": "HAC", "cov_kwds": {"maxlags": 1, "kernel": "uniform"}}, "bartlett"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(lf.LinformError, match=message):
        lf.ols("y ~ x", FRAME).fit(**arguments)


class White(Sandwich):
    """The example in the docstring of ``Sandwich``."""

    def meat(self, estimate, scores):
        products = estimate.rows.reduce(partial(products_of, scores=scores))
        return Meat(scores.to_basis(products), "White's")


def products_of(part, scores):
    return sum(s @ s.T for s in map(scores.of, scores.blocks(part)))


@pytest.fixture
def white():
    register("White")(White)
    yield
    del SANDWICHES["White"]


@pytest.mark.usefixtures("white")
def test_a_new_sandwich_needs_only_to_be_registered(tmp_path):
    theirs = both("y ~ a + x", FRAME, True, cov_type="HC0")[1]
    for data in FRAME, as_parquet(cut(FRAME, [2, 2, 70]), tmp_path):
        fit = lf.wls("y ~ a + x", data, weights="w").fit(cov_type="white")
        assert_allclose(fit.cov_params(), theirs.cov_params(), rtol=1e-9)
        assert_allclose(fit.fvalue, theirs.fvalue, rtol=1e-9)
    assert "White's" in fit.summary().as_text()
    assert "non-linearity" in fit.check().index
    with pytest.raises(lf.LinformError, match="takes no keywords"):
        fit.get_robustcov_results("White", groups="firm")


@pytest.mark.usefixtures("white")
def test_a_new_sandwich_keeps_the_digits_of_small_variances():
    frame = FRAME.assign(y=FRAME.y * np.where(FRAME.a == "far west", 1e-7, 1))
    quiet = frame.y[frame.a == "far west"]
    fit = lf.ols("y ~ a", frame).fit(cov_type="White")
    assert_allclose(fit.bse["Intercept"], quiet.sem(ddof=0), rtol=1e-7)
