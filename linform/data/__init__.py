"""Where rows come from, and how any dtype becomes numbers or codes.

`opening.open_source` turns the caller's data into a `Source`, which runs a pass over its
partitions. Each partition is a `Table`, whose columns are in the form that `columns` describes.
`alignment` matches weights, clusters and subsets with the rows, and `changes` notices edits.
`misreading` spots a file that was read wrongly, and `pickled` stands in for the data in a pickle.
"""
