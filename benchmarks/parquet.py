"""Fits a Parquet file that need not fit in memory, beside pyarrow's bare read of it.

    python benchmarks/parquet.py ROWS [--columns 10] [--folder PATH]

The file takes 8 bytes a value, 8 GB for 100M rows of 10 columns, and is removed afterwards. The
fit runs on a tenth of the rows too, to show that memory stays flat. Each measurement has a new
process, so that its peak memory is its own, the interpreter and the libraries included.
"""

import argparse
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import linform as lf

ROW_GROUP = 2**20
ROUNDS = 2
MOST_MEGABYTES, MOST_RATIO = 500, 2


def write(path, rows, columns):
    """Write y = 1 + 2·x1 + 3·x2 + ... + noise."""
    rng = np.random.default_rng(0)
    names = ["y", *(f"x{number}" for number in range(1, columns))]
    with pq.ParquetWriter(path, pa.schema(dict.fromkeys(names, pa.float64()))) as writer:
        for start in range(0, rows, ROW_GROUP):
            values = rng.standard_normal((columns, min(ROW_GROUP, rows - start)))
            values[0] += 1 + np.arange(2, columns + 1) @ values[1:]
            writer.write_table(pa.table(list(values), names))


def read_row_groups(path):
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            file.read_row_group(group)


def read_batches(path):
    with pq.ParquetFile(path, pre_buffer=False) as file:
        for _ in file.iter_batches():
            pass


def fit(path):
    result = lf.ols("y ~ .", path).fit()
    truth = np.arange(1, len(result.params) + 1)
    if not (abs(result.params - truth) < 6 * result.bse).all():
        raise AssertionError(f"The coefficients are wrong:\n{result.tidy()}")


def measured(work, path):
    """The best seconds of a few rounds, and the process's peak megabytes."""
    process, finished, peaks = psutil.Process(), threading.Event(), []

    def sample():
        while not finished.wait(0.005):
            peaks.append(process.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    seconds = []
    for _ in range(ROUNDS):
        start = perf_counter()
        work(path)
        seconds.append(perf_counter() - start)
    finished.set()
    return min(seconds), max([*peaks, process.memory_info().rss]) / 1e6


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", type=lambda text: int(float(text)), help="such as 1e8")
    parser.add_argument("--columns", type=int, default=10, help="the response included")
    parser.add_argument("--folder", help="where to put the file")
    given = parser.parse_args()
    print(f"{'Rows':>13}  {'Read (s)':>9}  {'Fit (s)':>9}  {'Fit / read':>10}  {'Peak (MB)':>9}")
    for rows in (given.rows // 10, given.rows):
        with tempfile.TemporaryDirectory(dir=given.folder) as folder:
            path = Path(folder, "data.parquet")
            write(path, rows, given.columns)
            reads = [in_new_process(measured, way, path) for way in (read_row_groups, read_batches)]
            seconds, megabytes = in_new_process(measured, fit, path)
        read = min(reads)[0]
        ratio = seconds / read
        print(f"{rows:>13,}  {read:>9.2f}  {seconds:>9.2f}  {ratio:>10.2f}  {megabytes:>9.0f}")
    print(f"Goals at 100M rows: at most {MOST_RATIO}× the read, under {MOST_MEGABYTES} MB.")


if __name__ == "__main__":
    main()
