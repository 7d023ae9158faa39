"""One frame, cut into pieces in each of the ways that linform can read."""

from itertools import pairwise

import dask.dataframe as dd


def cut(frame, cuts):
    """Pieces between the given positions. A repeated position gives an empty piece."""
    return [frame.iloc[start:stop] for start, stop in pairwise([0, *sorted(cuts), len(frame)])]


def as_parquet(pieces, folder):
    for number, piece in enumerate(pieces):
        piece.to_parquet(folder / f"part-{number}.parquet", row_group_size=7)
    return folder


def as_dask(pieces):
    return dd.from_map(lambda piece: piece, pieces, meta=pieces[0].iloc[:0])


def computed(result):
    return result.compute() if hasattr(result, "compute") else result
