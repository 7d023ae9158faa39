"""Fits on a real cluster of worker processes, started here on loopback."""

import os
import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from distributed import Client, LocalCluster, WorkerPlugin
from numpy.testing import assert_allclose

import linform as lf

FORMULA = "y ~ center(x) + I(x**2) + g"
PARTITIONS, ROWS_EACH = 12, 10_000


@pytest.fixture(scope="module")
def client():
    # Idle workers would otherwise fetch partitions from busy ones, which blurs what is measured.
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=50,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def frame():
    rng, rows = np.random.default_rng(0), PARTITIONS * ROWS_EACH
    x, g = rng.normal(5, 1, rows), np.sort(rng.choice(list("abc"), rows))
    y = x + (g == "c") + x * rng.normal(size=rows)
    return pd.DataFrame({"x": x, "g": g, "y": y, "unused": x})


@pytest.fixture(scope="module")
def expected(frame):
    return smf.ols(FORMULA, frame.astype({"g": "category"})).fit(cov_type="HC1")


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    for number in range(PARTITIONS):
        piece = frame.iloc[number * ROWS_EACH : (number + 1) * ROWS_EACH]
        piece.to_parquet(folder / f"part.{number}.parquet", index=False)
    return folder


def test_only_small_summaries_travel(client, folder, expected):
    results = []

    def scheduler(graph, keys, **options):
        results.append(client.get(graph, keys, **options))
        return results[-1]

    with dask.config.set(scheduler=scheduler):
        fit = lf.ols(FORMULA, dd.read_parquet(folder)).fit(cov_type="HC1")
    assert_allclose(fit.params, expected.params, rtol=1e-9)
    assert_allclose(fit.bse, expected.bse, rtol=1e-9)
    one_column_of_one_partition = 8 * ROWS_EACH
    assert max(len(pickle.dumps(result)) for result in results) < one_column_of_one_partition


def test_rows_out_are_lazy_and_line_up_with_the_data(client, folder, expected):
    data = dd.read_parquet(folder)
    fit = lf.ols(FORMULA, data).fit()
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("This must compute nothing.")):
        both = data.assign(resid=fit.resid, predicted=fit.predict(data))
    both = both.compute()
    assert_allclose(both["resid"], expected.resid, atol=1e-9)
    assert_allclose(both["predicted"], expected.fittedvalues, rtol=1e-9)


def test_a_refusal_on_a_worker_reaches_the_caller(client, folder):
    data = dd.read_parquet(folder)
    data["x"] = data["x"].where(data["g"] != "c", np.inf)
    with pytest.raises(lf.DataError, match="x is infinite"):
        lf.ols("y ~ x", data).fit()


def test_a_worker_that_dies_mid_fit_changes_nothing(client, folder, expected, tmp_path):
    armed = tmp_path / "armed"

    class DieHoldingSummaries(WorkerPlugin):
        """Ends one worker's process, with no farewell, when it has finished a third summary."""

        finished = 0

        def transition(self, key, start, finish, **_):
            self.finished += finish == "memory" and start == "executing" and "summarise" in str(key)
            if self.finished == 3:
                try:
                    armed.unlink()
                except FileNotFoundError:
                    return
                os._exit(1)

    model = lf.ols(FORMULA, dd.read_parquet(folder))
    before = set(client.run(os.getpid).values())
    armed.touch()
    client.register_plugin(DieHoldingSummaries())
    fit = model.fit(cov_type="HC1")
    client.wait_for_workers(2, timeout=60)
    assert len(before - set(client.run(os.getpid).values())) == 1
    assert fit.nobs == expected.nobs
    assert_allclose(fit.params, expected.params, rtol=1e-9)
    assert_allclose(fit.bse, expected.bse, rtol=1e-9)
