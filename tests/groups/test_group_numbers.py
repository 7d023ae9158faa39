"""Each group's numbers are those of a separate fit."""

import gc
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linform as lf
from linform.design import features
from linform.groups.separate import SeparateFits
from linform.inference.estimate import Estimate
from linform.linalg import batches
from support.exact import ExactFit, fractions
from support.hard_problems import hard_problems
from support.panels import assert_matches_statsmodels, panel


@pytest.fixture
def single_fits(monkeypatch):
    """The groups that were fitted one by one."""
    codes, regress = [], SeparateFits.regress

    def recording(self, code):
        codes.append(code)
        return regress(self, code)

    monkeypatch.setattr(SeparateFits, "regress", recording)
    return codes


def assert_exact(table, exact):
    coef = exact.coef.astype(float)
    assert (abs(table["estimate"] - coef) <= 1e-9 * np.maximum(abs(coef), exact.bse)).all()
    assert_allclose(table["std_error"], exact.bse, rtol=1e-9)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "formula",
    ["y ~ x + z", "y ~ f * x + I(z**2)", "y ~ 0 + x + z", "y ~ 0 + f + z", "y ~ C(f, Sum) + x:z"],
)
def test_stacked_groups_match_statsmodels(formula, weights, single_fits):
    data = panel(9)
    model = lf.wls(formula, data, weights=weights) if weights else lf.ols(formula, data)
    assert_matches_statsmodels(model.fit_by("g"), formula, data, weights=weights)
    assert not single_fits


@pytest.mark.parametrize("formula", ["y ~ f + x", "y ~ f * x"])
def test_factors_that_stay_as_codes(formula, single_fits):
    data = panel(9, size=70, levels=14)
    fits = lf.wls(formula, data, weights="w").fit_by("g")
    assert_matches_statsmodels(fits, formula, data, weights="w")
    assert not single_fits


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "HC3"},
        {"cov_type": "HC1", "use_t": False},
        {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}},
        {"use_t": False},
    ],
)
def test_covariances(options):
    data = panel(9)
    fits = lf.ols("y ~ x + z", data).fit_by("g", **options)
    assert_matches_statsmodels(fits, "y ~ x + z", data, **options)


@pytest.mark.parametrize("form", ["name", "series", "array"])
def test_clusters_follow_each_groups_rows(form):
    data = panel(3)
    clusters = {"name": "firm", "series": data["firm"].sort_index(), "array": data["firm"].values}
    model = lf.ols("y ~ x", data)
    table = model.fit_by("g", cov_type="cluster", cov_kwds={"groups": clusters[form]}).tidy()
    for group, rows in data.groupby("g"):
        expected = sm.OLS(rows["y"], sm.add_constant(rows["x"])).fit(
            cov_type="cluster", cov_kwds={"groups": rows["firm"]}, use_t=True
        )
        assert_allclose(table[table["g"] == group]["p_value"], expected.pvalues, rtol=1e-8)


@pytest.mark.parametrize("method", ["pinv", "normal", "gd", "lsmr", lf.Ridge(3.0)])
def test_solvers(method):
    data = panel(9)
    table = lf.ols("y ~ x + z + f", data).fit_by("g", method).tidy()
    for group, rows in data.groupby("g"):
        expected = lf.ols("y ~ x + z + f", rows).fit(method).tidy()
        own = table[table["g"] == group]
        assert_allclose(own[["estimate", "std_error"]], expected.iloc[:, :2], rtol=1e-5)


@given(
    ordered=st.booleans(),
    block=st.sampled_from([7, 64, 4096]),
    cells=st.sampled_from([1, 100, 2**23]),
    seed=st.integers(0, 99),
)
def test_order_and_the_sizes_of_the_work_change_nothing(ordered, block, cells, seed):
    data = panel(10, 30, seed).sample(frac=0.7, random_state=seed)
    data = data.sort_values("g", ascending=False) if ordered else data
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(features, "MOST_ROWS", block)
        patch.setattr(batches, "BATCH_CELLS", cells)
        patch.setattr(batches, "_WINDOW_ROWS", 50)
        patch.setattr(batches, "_WINDOW_ROWS_PER_GROUP", 1)
        table = lf.ols("y ~ x", data).fit_by("g").tidy()
    expected = [np.polyfit(rows["x"], rows["y"], 1)[::-1] for _, rows in data.groupby("g")]
    assert_allclose(table["estimate"], np.concatenate(expected), rtol=1e-9)


def test_groups_far_from_the_common_centre_share_a_second_pass(single_fits):
    data = panel()
    data["x"] += 1000 * data["g"]
    data["y"] += 500 * data["g"] ** 2
    table = lf.ols("y ~ x", data).fit_by("g").tidy()
    assert not single_fits
    for group, rows in data.groupby("g"):
        exact = ExactFit.of([fractions(np.ones(len(rows))), fractions(rows["x"])], rows["y"])
        assert_exact(table[table["g"] == group], exact)


def test_a_quintic_keeps_its_rank_in_a_group_far_from_the_others():
    data = panel(9, 20)
    data["x"] += np.where(data["g"] == 4, 1e5, 0)
    table = lf.ols("y ~ poly(x, 5, raw=True)", data).fit_by("g").tidy()
    rows = data[data["g"] == 4]
    exact = ExactFit.of([fractions(rows["x"]) ** power for power in range(6)], rows["y"])
    assert_exact(table[table["g"] == 4], exact)


def test_a_coefficient_far_below_its_standard_error_keeps_its_digits():
    x = np.arange(7.0)
    # A sixth difference is orthogonal to every quintic, so the coefficients are exactly 1.
    y = np.vander(x, 6).sum(axis=1) + 1e6 * np.array([1, -6, 15, -20, 15, -6, 1])
    data = pd.DataFrame({"x": np.tile(x, 12), "y": np.tile(y, 12), "g": np.arange(84) // 7})
    table = lf.ols("y ~ poly(x, 5, raw=True)", data).fit_by("g").tidy()
    assert_allclose(table["estimate"], 1, rtol=1e-12)


@given(hard_problems(), st.sampled_from([0, 1, 30, 1e4]))
def test_a_hard_group_among_others_keeps_the_promise(problem, distance):
    hard = problem.data.assign(key=0)
    numbers = [name for name in hard.select_dtypes(float) if name != "w"]
    moved = hard.assign(**{name: hard[name] + distance * hard[name].std() for name in numbers})
    data = pd.concat([hard, *(moved.assign(key=key) for key in range(1, 10))], ignore_index=True)
    weights = "w" if problem.weighted else np.ones(len(data))
    with warnings.catch_warnings(action="ignore", category=lf.LinformWarning):
        table = lf.wls(problem.formula, data, weights=weights).fit_by("key").tidy()
    table = table[table["key"] == 0]
    assert_exact(table, problem.exact(table.index, 1))


def test_the_columns_are_learnt_from_all_rows():
    data = panel()
    model = lf.ols("y ~ center(z) + bs(x, df=4) + w.shift(1).fillna(0)", data)
    fits, inside = model.fit_by("g"), (data["g"] == 3).to_numpy()
    expected = sm.OLS(model.endog[inside], model.exog[inside]).fit()
    table = fits.tidy()
    assert_allclose(table[table["g"] == 3]["estimate"], expected.params, rtol=1e-8)
    assert_allclose(fits[3].params, expected.params, rtol=1e-8)


@pytest.mark.parametrize("lacking", ["level 00", "level 02"])
def test_a_level_that_a_group_lacks_is_aliased_there(lacking):
    data = panel().query("not (g == 5 and f == @lacking)")
    with pytest.warns(lf.RankDeficiencyWarning, match=r"1 of 12 groups \(5\)") as caught:
        fits = lf.ols("y ~ f + z", data).fit_by("g")
    assert [warning.filename for warning in caught] == [__file__]
    table, expected = fits.tidy().query("g == 5"), lf.ols("y ~ f + z", data.query("g == 5")).fit()
    assert table["estimate"].isna().tolist() == [False, False, True, False]
    assert_allclose(table.loc["z"].iloc[1:], expected.tidy().loc["z"], rtol=1e-9)
    assert_allclose(fits.glance().iloc[5, 1:], expected.glance().iloc[0], rtol=1e-9)
    assert list(fits[5].aliased) == ["f[T.level 02]"]


def test_a_column_that_varies_only_by_rounding_is_dependent():
    data = panel()
    data["z"] += 1e9
    inside = data["g"] == 2
    data.loc[inside, "z"] = np.resize([1e9 + 5, np.nextafter(1e9 + 5, 0)], inside.sum())
    with pytest.warns(lf.RankDeficiencyWarning):
        table = lf.ols("y ~ z", data).fit_by("g").tidy()
    assert table[table["estimate"].isna()]["g"].tolist() == [2]


def test_columns_that_span_a_constant_in_one_group_only():
    data = panel()
    data.loc[data["g"] == 1, "z"] = 4.0
    assert_matches_statsmodels(lf.ols("y ~ 0 + z + x", data).fit_by("g"), "y ~ 0 + z + x", data)


def test_zero_weights_do_not_count():
    data = panel()
    data.loc[data["firm"] == 0, "w"] = 0
    fits = lf.wls("y ~ x", data, weights="w").fit_by("g")
    assert_matches_statsmodels(fits, "y ~ x", data[data["w"] > 0], weights="w")


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ f * z"])
def test_shuffled_groups_of_unequal_sizes(formula, single_fits):
    data = panel(9, size=140, levels=14).sample(frac=1, random_state=0)
    data.loc[data.index[::17], "g"] = None
    fits = lf.wls(formula, data, weights="w", missing="drop").fit_by("g")
    assert_matches_statsmodels(fits, formula, data.dropna(), weights="w")
    assert not single_fits


@pytest.mark.parametrize("by", ["g", ["g", "firm"]])
def test_sorted_groups_are_read_in_place_across_blocks(by, monkeypatch):
    monkeypatch.setattr(features, "MOST_ROWS", 100)
    monkeypatch.setattr(batches, "_ROWS_PER_CALL", 1)
    data = panel(9, size=140).sample(frac=0.95, random_state=0).sort_values(by)
    fits = lf.wls("y ~ x + z", data, weights="w").fit_by(by)
    assert_matches_statsmodels(fits, "y ~ x + z", data, by=by, weights="w")


def test_groups_of_equal_size_keep_their_own_factor_tables(single_fits):
    data = panel(9, size=210, levels=14)
    data["h"] = np.random.default_rng(0).integers(0, 13, len(data))
    formula = "y ~ f + C(h) + x"
    assert_matches_statsmodels(lf.ols(formula, data).fit_by("g"), formula, data)
    assert not single_fits


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("formula", ["y ~ x + z + f", "y ~ 0 + f + z", "y ~ 0 + x + z"])
def test_robust_errors_are_batched(cov_type, formula, single_fits):
    data = panel(9, 30)
    data["x"] += np.where(data["g"] == 4, 1000, 0) * formula.startswith("y ~ x")
    fits = lf.wls(formula, data, weights="w").fit_by("g", cov_type=cov_type)
    tidy, glance = fits.tidy(), fits.glance().set_index("g")
    assert not single_fits
    for group, rows in data.groupby("g"):
        expected = sm.WLS.from_formula(formula, rows, weights=rows["w"]).fit(cov_type=cov_type)
        assert_allclose(tidy[tidy["g"] == group]["std_error"], expected.bse, rtol=1e-8)
        assert_allclose(glance.loc[group], fits[group].glance().iloc[0], rtol=1e-8)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC3"])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + z", "y ~ 0 + x + z", "y ~ f + x"])
def test_tiny_groups_get_what_they_would_alone(cov_type, formula):
    data = panel(40, 7).sample(frac=0.45, random_state=0)
    with pytest.warns(lf.LinformWarning):
        fits = lf.ols(formula, data).fit_by("g", cov_type=cov_type)
    alone = [fits[group] for group in fits]
    expected = pd.concat([fit.tidy() for fit in alone])
    assert_allclose(fits.tidy().iloc[:, 1:3], expected.iloc[:, :2], rtol=1e-8, atol=1e-12)
    expected = pd.concat([fit.glance() for fit in alone])
    assert_allclose(fits.glance().iloc[:, 1:], expected, rtol=1e-7, atol=1e-12)


def test_groups_of_two_rows_are_batched(single_fits):
    data = panel(500, 2)
    with pytest.warns(lf.RankDeficiencyWarning, match="500 of 500 groups.*only 2 rows"):
        table = lf.ols("y ~ x", data).fit_by("g").tidy().loc["x"]
    assert single_fits == [0]
    steps = data.groupby("g")[["x", "y"]].first() - data.groupby("g")[["x", "y"]].last()
    assert_allclose(table["estimate"], steps["y"] / steps["x"], rtol=1e-9)
    assert table["std_error"].isna().all()


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + C(id)",
        "y ~ 0 + C(id) + C(id):x",
        "y ~ f + C(id)",
        "y ~ x * C(id, Sum)",
        "y ~ x + C(id, Helmert())",
        "y ~ 0 + x + C(id, Diff)",
    ],
)
def test_each_group_gets_its_own_levels_of_a_large_factor(formula):
    data = panel(9, 42)
    data["id"] = 5 * data["g"] + data["firm"]  # neighbouring groups share two
    fits = lf.ols(formula, data).fit_by("g")
    assert_matches_statsmodels(fits, formula, data)
    assert list(fits[3].params.index) == list(fits.tidy().query("g == 3").index)


def test_a_text_key_under_the_dot_has_no_columns(single_fits):
    data = panel(30, 8)[["y", "x", "z", "g"]]
    data["g"] = "store " + data["g"].astype(str)
    fits = lf.ols("y ~ .", data).fit_by("g")
    assert_matches_statsmodels(fits, "y ~ x + z", data)
    assert not single_fits
    rows = data[data["g"] == "store 7"]
    assert_allclose(fits["store 7"].predict(rows), lf.ols("y ~ x + z", rows).fit().fittedvalues)


@pytest.mark.parametrize("options", [{}, {"use_correction": False, "df_correction": False}])
def test_one_way_clusters_are_batched(options, single_fits):
    data = panel(10, 42).query("firm < 4 + g % 3")
    data["x"] += np.where(data["g"] == 4, 1000, 0)
    data.loc[(data["g"] == 2) & (data["firm"] == 0), "w"] = 0
    data.loc[data["g"] == 7, "firm"] %= 2  # too few for a meat of full rank
    model = lf.wls("y ~ x + z", data, weights="w")
    fits = model.fit_by("g", cov_type="cluster", cov_kwds={"groups": "firm", **options})
    tidy, glance = fits.tidy(), fits.glance().set_index("g")
    assert not single_fits
    for group, rows in data[data["w"] > 0].groupby("g"):
        expected = sm.WLS.from_formula("y ~ x + z", rows, weights=rows["w"]).fit(
            cov_type="cluster", cov_kwds={"groups": rows["firm"], **options}, use_t=True
        )
        found = tidy[tidy["g"] == group][["std_error", "p_value"]]
        assert_allclose(found.T, [expected.bse, expected.pvalues], rtol=1e-7)
        assert_allclose(glance.loc[group], fits[group].glance().iloc[0], rtol=1e-8)


def test_a_named_reference_stays_where_a_group_has_it():
    data = panel(9, 42)
    data["id"] = 7 * data["g"] + data["firm"]
    formula = "y ~ C(id, Treatment(10))"
    with pytest.warns(lf.LinformWarning, match="8 of 9 groups.*lacks the reference.*against 0"):
        fits = lf.ols(formula, data).fit_by("g")
    expected = sm.OLS.from_formula(formula, data[data["g"] == 1]).fit()
    assert_allclose(fits[1].params[expected.params.index], expected.params)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + x + z", "y ~ x * z"])
@pytest.mark.parametrize("n_clusters", [2, 3, 4])
def test_groups_with_about_as_many_clusters_as_columns(formula, n_clusters, single_fits):
    data = panel(20, 42).assign(firm=lambda rows: rows["firm"] % n_clusters)
    data.loc[data["g"] == 3, "g"] = None
    fits = lf.ols(formula, data, missing="drop").fit_by("g", cluster="firm")
    tidy, glance = fits.tidy(), fits.glance().set_index("g")
    assert len(single_fits) <= 1
    for group, rows in data.groupby("g"):
        expected = sm.OLS.from_formula(formula, rows).fit(
            cov_type="cluster", cov_kwds={"groups": rows["firm"]}
        )
        assert_allclose(tidy[tidy["g"] == group]["std_error"], expected.bse, rtol=1e-8)
        f = expected.fvalue if expected.df_model < n_clusters else np.nan
        assert_allclose(glance.loc[group, "fvalue"], f, rtol=1e-7)


def test_many_separate_groups_are_not_held_whole():
    data = panel(60, 42)
    data["id"] = 7 * data["g"] + data["firm"]
    gc.collect()
    before = sum(isinstance(each, Estimate) for each in gc.get_objects())
    fits = lf.ols("y ~ x + C(id)", data).fit_by("g")
    gc.collect()
    assert sum(isinstance(each, Estimate) for each in gc.get_objects()) <= before
    expected = sm.OLS.from_formula("y ~ x + C(id)", data[data["g"] == 59]).fit()
    assert_allclose(fits[59].resid, expected.resid)


def test_a_missing_cluster_label_or_very_many_clusters_leave_the_batch_whole(
    single_fits, monkeypatch
):
    monkeypatch.setattr(batches, "BATCH_CELLS", 100)
    data = panel(12, 42).astype({"firm": float})
    data.loc[data.index[data["g"] == 5][0], "firm"] = np.nan
    with pytest.warns(lf.LinformWarning, match=r"1 of 12 groups \(5\) could not be fitted"):
        fits = lf.ols("y ~ x", data).fit_by("g", cluster="firm")
    assert single_fits == [5]
    tidy = fits.tidy()
    for group, rows in data[data["g"] != 5].groupby("g"):
        expected = sm.OLS.from_formula("y ~ x", rows).fit(
            cov_type="cluster", cov_kwds={"groups": rows["firm"].astype(int)}
        )
        assert_allclose(tidy[tidy["g"] == group]["std_error"], expected.bse, rtol=1e-8)


@pytest.mark.parametrize("term", ["dummy", "C(dummy)", "C(1 - dummy)"])
@pytest.mark.parametrize("n_clusters", [3, 7])
def test_a_level_within_one_cluster_gets_no_standard_error(term, n_clusters):
    data = panel(12, 84).assign(firm=lambda rows: rows["firm"] % n_clusters)
    data["dummy"] = np.where(data["g"] == 5, data["firm"] == 0, data["z"] > data["z"].median()) * 1
    with pytest.warns(lf.LinformWarning, match=r"1 of 12 groups \(5\).*within one cluster"):
        table = lf.ols(f"y ~ x + {term}", data).fit_by("g", cluster="firm").tidy()
    assert set(table[table["std_error"].isna()]["g"]) == {5}


def small_integers(seed, sizes, count=40):
    """Groups of a few rows, many of them with a constant column or a response fitted exactly."""
    rng = np.random.default_rng(seed)
    g = np.arange(count).repeat(rng.choice(sizes, count))
    x, z, y = rng.integers(0, 3, (3, len(g)))
    firm = np.arange(len(g)) % 5  # more clusters than columns
    treated = rng.random(len(g)) < rng.choice([0, 0, 0.5, 1], count)[g]
    data = pd.DataFrame({"g": g, "x": x, "z": z / 10 + 7, "y": y + 20, "treated": treated * 1})
    return data.assign(f=rng.choice(list("abc"), len(g)), firm=firm, w=rng.integers(1, 4, len(g)))


def assert_as_alone(formula, data, **options):
    """The numbers, the NaNs, the failures and the warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        fits = lf.wls(formula, data, weights="w").fit_by("g", **options)
    alone, warned = {}, {}
    for group, rows in data.groupby("g"):
        with warnings.catch_warnings(record=True, action="always") as own, suppress(lf.DataError):
            alone[group] = lf.wls(formula, rows, weights="w").fit(**options)
        for each in own:
            warned.setdefault(each.category, {}).setdefault(group, str(each.message))
    assert list(fits) == list(alone)
    expected = pd.concat([fit.tidy() for fit in alone.values()])
    assert_allclose(fits.tidy().iloc[:, 1:3], expected.iloc[:, :2], rtol=1e-9, atol=1e-11)
    expected = pd.concat([fit.glance() for fit in alone.values()])
    assert_allclose(fits.glance().iloc[:, 1:], expected, rtol=1e-6, atol=1e-11)
    found = [(each.category, str(each.message)) for each in caught]
    found = {kind: text for kind, text in found if "got a warning" in text}
    assert found.keys() == warned.keys()
    for kind, messages in warned.items():
        assert found[kind].startswith(f"{len(messages)} of ")
        assert found[kind].endswith(f"For {min(messages)}: {messages[min(messages)]}")


@pytest.mark.parametrize(
    "options", [{}, {"cov_type": "HC1"}, {"cov_type": "HC3"}, {"cluster": "firm"}]
)
@pytest.mark.parametrize(
    ("seed", "formula"),
    list(enumerate(["y ~ x", "y ~ z * treated", "y ~ x + I(x**2)", "y ~ 0 + x + treated"])),
)
def test_dependent_columns_and_exact_fits_get_what_they_would_alone(seed, formula, options):
    assert_as_alone(formula, small_integers(seed, [1, 2, 3, 4, 8]), **options)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + treated", "y ~ x * treated", "y ~ f + x"])
@pytest.mark.parametrize("size", [2, 3, 8])
def test_dependent_columns_and_exact_fits_are_batched(formula, size, single_fits):
    with warnings.catch_warnings(action="ignore", category=lf.LinformWarning):
        lf.ols(formula, small_integers(0, [size], count=300)).fit_by("g")
    assert len(single_fits) <= 2


@pytest.mark.parametrize(
    "formula", ["y ~ f * x", "y ~ 0 + x + f", "y ~ C(f, Sum)", "y ~ x + x:C(f, Treatment('b'))"]
)
def test_a_factor_that_loses_a_column_is_identified_as_it_would_be_alone(formula):
    with pytest.warns(lf.LinformWarning):
        fits = lf.ols(formula, small_integers(1, [3, 5, 8])).fit_by("g")
    expected = pd.concat([fit.tidy() for fit in fits.values()])
    assert_allclose(fits.tidy().iloc[:, 1:3], expected.iloc[:, :2], rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("column", ["z", "y"])
def test_what_the_common_centre_rounds_away_is_not_constant(column):
    data = panel(12, 6)
    data[column] += 100
    data.loc[data["g"] == 5, column] *= 1e-40
    table = lf.ols("y ~ z", data).fit_by("g").tidy().query("g == 5")
    rows = data[data["g"] == 5]
    assert_exact(table, ExactFit.of([fractions(np.ones(6)), fractions(rows["z"])], rows["y"]))


@pytest.mark.parametrize("use_correction", [True, False])
def test_groups_in_a_single_cluster_are_refused_together(use_correction, single_fits):
    data = panel(12, 14)
    data.loc[data["g"] > 7, "firm"] = 0
    data.loc[data["g"] == 9, "y"] = 3.0
    options = {"groups": "firm", "use_correction": use_correction}
    with pytest.warns(lf.LinformWarning, match="4 of 12 groups.*could not be fitted"):
        fits = lf.ols("y ~ x", data).fit_by("g", cov_type="cluster", cov_kwds=options)
    with pytest.raises(lf.DataError) as refusal:
        lf.ols("y ~ x", data[data["g"] == 11]).fit(cov_type="cluster", cov_kwds=options)
    assert fits.failures == dict.fromkeys(range(8, 12), str(refusal.value))
    assert single_fits == [8]
