"""However the rows are cut up, inference gives what it gives in memory."""

from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import dask.dataframe as dd
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import linform as lf
from support.partitions import as_dask, as_parquet, cut
from support.survey import survey

FORMULA = "y ~ a * x + z"
FRAME = survey(90).sort_values("firm", ignore_index=True)
FRAME = FRAME.assign(
    z=FRAME.z.mask(FRAME.index.isin([0, 1, 40])),
    x=FRAME.x.mask(FRAME.index == 70, 1e4),
    w=FRAME.w.mask(FRAME.firm == 4, 0),
    name=FRAME.firm.map("firm {}".format),
)
COVARIANCES = [
    ("HC1", None),
    ("HC3", None),
    ("cluster", {"groups": "name"}),
    ("cluster", {"groups": ["firm", "year"]}),
    ("HAC", {"maxlags": 7}),
]
# Few clusters can give a negative variance. That too must be the same everywhere.
pytestmark = pytest.mark.filterwarnings("ignore:Two-way clustering")


def model(data, formula=FORMULA):
    return lf.wls(formula, data, weights="w", missing="drop")


def assert_same_inference(data):
    streamed, whole = model(data).fit(), model(FRAME).fit()
    for kind, options in COVARIANCES:
        ours, expected = (
            fit.get_robustcov_results(kind, **(options or {})) for fit in (streamed, whole)
        )
        assert_allclose(ours.conf_int(), expected.conf_int(), rtol=1e-8)
    smaller = model(FRAME, "y ~ I(x + z)").fit()
    assert_allclose(streamed.compare_f_test(smaller), whole.compare_f_test(smaller))
    assert_allclose(lf.anova_lm(streamed, typ=3), lf.anova_lm(whole, typ=3), rtol=1e-8)
    (influence,) = dask.compute(streamed.get_influence().summary_frame())
    assert_allclose(influence, whole.get_influence().summary_frame(), rtol=1e-6, atol=1e-10)


@settings(max_examples=5)
@given(st.lists(st.integers(0, len(FRAME)), max_size=6))
@example([0, 2, 3, 3, 5, 89])
def test_parquet_files(cuts):
    with TemporaryDirectory() as folder:
        assert_same_inference(as_parquet(cut(FRAME, cuts), Path(folder)))


def test_dask_partitions():
    with dask.config.set(scheduler="synchronous"):
        assert_same_inference(as_dask(cut(FRAME, [2, 2, 5, 41, 60])))


def test_influence_stays_lazy_on_dask():
    influence = model(dd.from_pandas(FRAME, 3)).fit().get_influence()
    distances, tails = influence.cooks_distance
    assert dask.is_dask_collection(distances)
    expected = model(FRAME).fit().get_influence().cooks_distance
    assert_allclose(np.array(dask.compute(distances, tails)), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.get_robustcov_results("HC3"),
        lambda fit: fit.get_robustcov_results("HAC", maxlags=2),
        lambda fit: fit.get_influence().hat_matrix_diag,
    ],
)
def test_rows_that_change_their_order_are_not_told_apart_by_position(ask):
    rng = np.random.default_rng(0)
    data = dd.from_pandas(FRAME[["y", "x"]], 2)
    shuffled = data.map_partitions(lambda rows: rows.sample(frac=1, random_state=rng), meta=data)
    with pytest.raises(lf.DataError, match="persist"):
        ask(lf.ols("y ~ x", shuffled, missing="drop").fit())
