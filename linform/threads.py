"""Runs the pieces of a large pass side by side. NumPy releases the GIL for most of the work.

The pieces depend on the data's size alone, and their results are merged in order. So the number of
threads changes no digit.
"""

import multiprocessing
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")
T = TypeVar("T")

#: Below this many values, starting the threads costs what they save.
MANY_CELLS = 8_000_000
# About a tenth of a pass holds the GIL, so further threads would only wait for it.
_MOST_THREADS = 8
# On wider blocks the time goes to BLAS, whose own threads do as well or better.
_MOST_COLUMNS = 70


def row_ranges(n_rows: int, n_columns: int, shortest: int) -> list[range]:
    """`_MOST_THREADS` equal ranges of the rows, or a single one if threads would not pay."""
    is_small = n_rows * n_columns < MANY_CELLS or n_rows < _MOST_THREADS * shortest
    if is_small or n_columns > _MOST_COLUMNS:
        return [range(n_rows)]
    ends = [n_rows * number // _MOST_THREADS for number in range(_MOST_THREADS + 1)]
    return [range(start, stop) for start, stop in pairwise(ends)]


def in_threads(work: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """``[work(item) for item in items]``, on as many threads as BLAS may use.

    In a worker thread or process, as of Dask or joblib, the cores are taken and none is started.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if len(items) < 2 or not is_main or multiprocessing.parent_process():
        return [work(item) for item in items]
    errors = np.geterr()  # each thread has its own

    def run(item: Item) -> T:
        with np.errstate(**errors):
            return work(item)

    blas = _blas()
    allowed = min((each["num_threads"] for each in blas.info()), default=os.cpu_count() or 1)
    # BLAS gains little from its own threads on narrow blocks, and they would compete with these.
    with blas.limit(limits=1), ThreadPoolExecutor(min(allowed, _MOST_THREADS)) as pool:
        return list(pool.map(run, items))


@cache
def _blas() -> Any:
    """Looking for the loaded libraries takes a tenth as long as a pass."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
