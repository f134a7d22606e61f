"""Prepares a pandas DataFrame for export as an Arrow stream."""

from typing import Any

import pandas


def snapshot_frame(frame: pandas.DataFrame) -> pandas.DataFrame:
    """Returns a shallow copy of `frame`, with its index as leading columns and its periods as their start times.

    While the copy is alive, pandas copies a column of `frame` before it modifies that column.
    """
    snapshot = frame.reset_index(drop=True)
    for position, (name, values) in enumerate(_list_index_columns(frame)):
        while name in snapshot.columns:
            name = f"index_{name}"
        snapshot.insert(position, name, values)
    for position, dtype in enumerate(snapshot.dtypes):
        value_type = dtype.categories.dtype if isinstance(dtype, pandas.CategoricalDtype) else dtype
        if isinstance(value_type, pandas.PeriodDtype):
            snapshot.isetitem(position, snapshot.iloc[:, position].astype(value_type).dt.start_time.array)
    return snapshot


def _list_index_columns(frame: pandas.DataFrame) -> list[tuple[Any, Any]]:
    """Returns the name and the values of each index level, except row numbers and copies of a column."""
    index, columns = frame.index, []
    for level, name in enumerate(index.names):
        values = index.get_level_values(level)
        if name is None:
            if index.nlevels > 1:
                columns.append((f"level_{level}", values))
            elif not pandas.api.types.is_integer_dtype(values) and (len(values) or values.dtype != object):
                columns.append(("index", values))
        elif name not in frame.columns or not values.equals(pandas.Index(frame[name])):
            columns.append((name, values))
    return columns
