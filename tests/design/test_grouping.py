"""Labels become codes, whatever their type and however the rows are partitioned."""

import numpy as np
import pandas as pd
import pytest

from linform.design.grouping import Labels, group_rows

COLUMNS = {
    "floats": pd.Series([2.5, 1.0, None, 2.5, 7.0, 1.0]),
    "text": pd.Series(["b", "a", None, "b", "c", "a"]),
    "large integers": pd.Series([2**60 + 1, 2**60, None, 2**60 + 1, 2**61, 2**60], dtype="Int64"),
    "categories": pd.Series(pd.Categorical(["y", "z", None, "y", "x", "z"], list("zwyx"))),
    "periods": pd.Series(["2021", "2020", None, "2021", "2022", "2020"], dtype="period[Y]"),
    "tuples": pd.Series([(1, 2), (1, 1), None, (1, 2), (2, 0), (1, 1)]),
}


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_partitions_merge_into_the_groups_of_the_whole(column):
    pieces = [group_rows([column.iloc[rows]])[1] for rows in (slice(3), slice(0), slice(3, 6))]
    _, merged = Labels.merge(pieces)
    ordered = merged.take(merged.argsort())
    assert ordered.tolist() == [column[1], column[0], column[4]]
    codes, labels = group_rows([column])
    assert codes[2] == -1
    assert ordered.find(labels)[np.delete(codes, 2)].tolist() == [1, 0, 1, 2, 0]


def test_several_columns_give_the_combinations_that_occur():
    codes, labels = group_rows([pd.Series(["a", "b", "a", None, "a"]), np.array([1, 1, 2, 1, 1])])
    assert (len(labels), codes[3]) == (3, -1)
    assert labels.take(codes[[0, 1, 2, 4]]).tolist() == [("a", 1), ("b", 1), ("a", 2), ("a", 1)]


def test_integers_meet_floats_without_rounding():
    pieces = [group_rows([np.array(each)])[1] for each in ([2, 2**60, 2**60 + 1], [2.0, 3.5])]
    assert Labels.merge(pieces)[0].tolist() == [0, 1, 2, 0, 3]
    assert pieces[0].find(pieces[1]).tolist() == [0, -1]
