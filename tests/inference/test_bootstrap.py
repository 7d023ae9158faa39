"""The wild bootstrap against plain refits."""

from itertools import product

import dask.dataframe as dd
import numpy as np
import patsy
import pytest
from numpy.testing import assert_allclose

import linform as lf
from linform.design import features
from linform.inference.hypotheses import bootstrap
from support.absorbed import jobs, without_singletons
from support.cr2 import ExplicitCR2
from support.partitions import as_parquet, cut
from support.survey import survey

FRAME = survey().assign(firm=lambda frame: frame.firm % 10)
ALL_SIGNS = np.array(list(product([1, -1], repeat=10))).T
either_weights = pytest.mark.parametrize("weighted", [False, True])


def fitted(formula, data, weighted=False, **options):
    weights = "w" if weighted else 1
    return lf.wls(formula, data, weights=weights, missing="drop").fit(**options)


def refitted_p(formula, data, weighted, kind, clusters, draws, null):
    """For x = null. ``draws`` has a row for each cluster in order, and a column for each refit."""
    y, design = patsy.dmatrices(formula, data, return_type="dataframe")
    roots = np.sqrt(data.w.to_numpy()) if weighted else np.ones(len(data))
    x, column = design.to_numpy() * roots[:, None], list(design).index("x")
    shifted = y.to_numpy()[:, 0] * roots - null * x[:, column]
    others = np.delete(x, column, axis=1)
    means = others @ np.linalg.lstsq(others, shifted, rcond=1e-12)[0]
    codes = np.unique(clusters, return_inverse=True)[1]
    samples = np.column_stack([shifted, means[:, None] + (shifted - means)[:, None] * draws[codes]])

    solver = np.linalg.pinv(x, 1e-12)
    coef = solver @ samples
    if kind == "CR2":
        makers = ExplicitCR2(design, y.iloc[:, 0], codes, roots**2).makers
        scores = np.array([maker[column] for maker in makers]) @ samples
    else:
        gaps = (1 - np.diag(x @ solver)) ** {"HC2": 0.5, "HC3": 1}.get(kind, 0)
        members = np.eye(len(draws))[codes].T
        scores = members * (solver[column] / gaps) @ (samples - x @ coef)
    t = np.abs(coef[column]) / np.linalg.norm(scores, axis=0)
    return np.mean(t[1:] >= t[0] * (1 - 1e-12))


def assert_agrees(fit, null, refit, **options):
    """The p-value is the refits', and theirs passes 0.1 at each end of the 90% interval."""
    (row,) = fit.wild_bootstrap(f"x = {null}", alpha=0.1, **options).itertuples()
    assert row.p_value == refit(null)
    step = 1e-6 * row.std_error
    for end, outward in (row.conf_low, -step), (row.conf_high, step):
        assert refit(end + outward) < 0.1 <= refit(end - outward)


@either_weights
@pytest.mark.parametrize("kind", ["cluster", "CR2"])
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + a * z + C(firm)"])
@pytest.mark.filterwarnings("ignore:.*lies within one cluster")
def test_all_signs_of_ten_clusters(formula, kind, weighted):
    fit = fitted(formula, FRAME, weighted, cov_type=kind, cluster="firm")
    assert_agrees(
        fit,
        1.2,
        lambda null: refitted_p(formula, FRAME, weighted, kind, FRAME.firm, ALL_SIGNS, null),
    )
    row = fit.wild_bootstrap("x = 0")
    assert list(row.index) == ["x = 0"]
    assert_allclose(row.iloc[0, :3], fit.tidy().loc["x"].iloc[:3])
    assert fit.wild_bootstrap("x = 1e6")["p_value"].item() == 2 / 1024


@either_weights
@pytest.mark.parametrize("kind", ["HC1", "HC2", "HC3"])
def test_all_signs_of_ten_rows(kind, weighted):
    data, rows = FRAME[:10], np.arange(10)
    fit = fitted("y ~ x + z", data, weighted, cov_type=kind)
    assert_agrees(
        fit, 1, lambda null: refitted_p("y ~ x + z", data, weighted, kind, rows, ALL_SIGNS, null)
    )


def test_webbs_weights_under_ten_clusters():
    data = FRAME.assign(firm=FRAME.firm % 5)
    weights = np.sqrt([0.5, 1, 1.5])
    every = np.array(list(product([*weights, *-weights], repeat=5))).T
    exact = refitted_p("y ~ x + z", data, False, "cluster", data.firm, every, 1)
    row = fitted("y ~ x + z", data, cluster="firm").wild_bootstrap("x = 1", reps=50_000)
    assert abs(row["p_value"].item() - exact) < 4 * (exact * (1 - exact) / 50_000) ** 0.5
    assert "Webb" in repr(row)


def drawn_signs(count, reps, seed):
    """Bit j of a cluster's word is its sign in replication j, 64 replications at a time."""
    words = np.random.PCG64(seed).random_raw((-(-reps // 64), count)).T.astype("<u8", order="C")
    return 1.0 - 2 * np.unpackbits(words.view(np.uint8), axis=1, count=reps)


@either_weights
@pytest.mark.parametrize(
    ("kind", "cluster"),
    [("cluster", "worker"), ("cluster", "area"), ("CR2", "area"), ("HC1", None), ("HC3", None)],
)
@pytest.mark.parametrize("factors", [[], ["worker"], ["worker", "firm", "year"]])
def test_random_signs_and_absorbed_effects(factors, kind, cluster, weighted, monkeypatch):
    monkeypatch.setattr(features, "MOST_ROWS", 40)
    monkeypatch.setattr(bootstrap, "_TOTALS_AT_ONCE", 2000)
    data = without_singletons(jobs(0), ["worker", "firm", "year"]).eval("area = (town + firm) % 12")
    clusters = data[cluster] if cluster else np.arange(len(data))
    signs = drawn_signs(len(set(clusters)), 299, seed=5)
    dummies = "y ~ x + z" + "".join(f" + C({factor})" for factor in factors)
    formula = f"y ~ x + z | {' + '.join(factors)}" if factors else dummies
    fit = fitted(formula, data, weighted, cov_type=kind, cluster=cluster)

    def refit(null):
        return refitted_p(dummies, data, weighted, kind, clusters, signs, null)

    assert_agrees(fit, 2.1, refit, reps=299, seed=5)


@pytest.mark.parametrize("options", [{"cluster": "firm"}, {"cov_type": "HC1"}])
def test_the_draws_do_not_depend_on_the_source_or_on_unused_rows(options, tmp_path):
    frame = survey().reset_index(drop=True)
    frame = frame.assign(x=frame.x.mask(frame.z > 4), w=frame.w.mask(frame.firm % 8 == 3, 0))
    clean = frame.dropna().query("w > 0")
    expected = fitted("y ~ x + a", clean, True, **options).wild_bootstrap("x = 1.2", 499)
    for data in frame, as_parquet(cut(frame, [2, 2, 70]), tmp_path), dd.from_pandas(frame, 3):
        fit = fitted("y ~ x + a", data, True, **options)
        assert_allclose(fit.wild_bootstrap("x = 1.2", 499), expected, rtol=1e-7)


def test_raw_powers_dependent_columns_and_groups():
    expected = fitted("y ~ x + poly(year, 5)", FRAME, cluster="firm").wild_bootstrap("x = 1.2")
    with pytest.warns(lf.RankDeficiencyWarning):
        fit = fitted("y ~ x + poly(year, 5, raw=True) + I(2 * year)", FRAME, cluster="firm")
    assert_allclose(fit.wild_bootstrap("x = 1.2"), expected, rtol=1e-7)
    north = FRAME[FRAME.a == "north"]
    fits = lf.ols("y ~ x", FRAME).fit_by("a", cluster=FRAME.firm)
    expected = refitted_p("y ~ x", north, False, "cluster", north.firm, ALL_SIGNS, 1)
    assert fits["north"].wild_bootstrap("x = 1")["p_value"].item() == expected


def test_a_test_that_cannot_reject_has_an_unbounded_interval():
    row = fitted("y ~ x", FRAME, cluster="firm").wild_bootstrap("x", alpha=0.001)
    assert row[["conf_low", "conf_high"]].to_numpy().tolist() == [[-np.inf, np.inf]]


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, ["x"], 'cluster=, or with cov_type="HC1"'),
        ({"cov_type": "HAC", "cov_kwds": {"maxlags": 1}}, ["x"], 'has cov_type="HAC"'),
        ({"cluster": ["firm", "year"]}, ["x"], "one grouping"),
        ({"cluster": "firm", "method": "ridge"}, ["x"], "with inference"),
        ({"cluster": "firm"}, ["x, z"], "one constraint, not 2"),
        ({"cluster": "firm"}, ["x", 0], "reps must be"),
        ({"cluster": "firm"}, ["x", 99.5], "reps must be"),
        ({"cluster": "firm"}, ["x", 99, None], "seed must be"),
        ({"cluster": "firm"}, ["x", 99, 0, 95], "alpha must be"),
    ],
)
def test_refusals(options, arguments, message):
    with pytest.raises(lf.LinformError, match=message):
        fitted("y ~ x + z", FRAME, **options).wild_bootstrap(*arguments)


def test_no_bootstrap_without_a_standard_error_or_rows(tmp_path):
    with pytest.warns(lf.LinformWarning, match="are NaN"):
        fit = fitted("y ~ b", FRAME, cluster="b")
    with pytest.raises(lf.LinformError, match="is NaN"):
        fit.wild_bootstrap("b[T.q]")
    with pytest.raises(lf.LinformError, match="is zero"):
        fitted("I(2 * x) ~ x", FRAME, cluster="firm").wild_bootstrap("x = 2")
    fit.save(tmp_path / "fit.json")
    with pytest.raises(lf.LinformError, match="loaded fit"):
        lf.load(tmp_path / "fit.json").wild_bootstrap("b[T.q]")


def test_a_p_value_of_zero_prints_as_the_least_that_the_draws_can_tell(houses):
    fit = lf.ols("price ~ size", houses).fit(cov_type="HC1")
    row = fit.wild_bootstrap("size = 0", reps=199)
    assert row["p_value"].item() == 0
    assert "<0.005 " in repr(row)
