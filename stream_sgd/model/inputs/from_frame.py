"""pandas frames and series to Arrow. The command line never imports this module."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stream_sgd.data import arrow
from stream_sgd.data.column import Column
from stream_sgd.data.provisional import Tally
from stream_sgd.data.values import (
    LARGEST_NUMBER,
    Category,
    is_missing,
    name_key,
    to_category,
    to_items,
    to_number,
    to_weight,
    twin_key,
)
from stream_sgd.errors import quoted
from stream_sgd.jit.types import Floats, Integers
from stream_sgd.model.encoding import tokens
from stream_sgd.model.encoding.encoder import Encoder, by_name_key
from stream_sgd.model.encoding.from_arrow import in_column
from stream_sgd.model.inputs.kinds import fitting, new_column, reviewed

HEAD_ROWS = 1_000  # As for a file.


def to_table(
    frame: Any, encoder: Encoder, tallies: dict[str, Tally | None] | None = None
) -> tuple[arrow.Table, dict[str, Column]]:
    """A frame's features. Raises ValueError if any value would make a bad row.

    If it is to be learnt, provisional columns are reviewed, and `tallies` gets their new ones.
    """
    if isinstance(frame, np.ndarray):
        frame = pd.DataFrame(frame)
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"Expected a pandas DataFrame, not {type(frame).__name__}.")
    if frame.columns.has_duplicates:
        raise ValueError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}.")
    columns: dict[str, arrow.Array] = {}
    found: dict[str, Column] = {}
    keys = {name: key for key, name in by_name_key(list(frame), encoder.columns).items()}
    for name, series in frame.items():
        known = encoder.columns.by_key.get(key := keys[name])
        if not (known or encoder.features.uses(name)) or (first := _first_value(series)) is None:
            continue
        column, tally = known, encoder.tallies.get(key)
        if column is None:
            column, tally = _new_column(str(name), series, first, encoder)
        if tally and tallies is not None:
            column, tallies[key] = reviewed(
                column, tally, series.dropna().iloc[: tally.wanted].tolist()
            )
        found[key] = column._replace(name=str(name), is_twin=key != name_key(name))
        with in_column(name):
            is_lenient = tally and column.kind in ("numeric", "datetime")
            if is_lenient and series.dtype.kind == "O":
                early = np.flatnonzero(series.notna())[: tally.wanted if tally else 0]
                series = series.astype(object).copy()
                series.iloc[early] = [fitting(column, value) for value in series.iloc[early]]
            columns[key] = _to_cells(series, column)
    return pa.RecordBatch.from_pydict(columns), found


def require_columns(frame: Any, columns: list[Column]) -> None:
    names = list(map(str, frame.columns if hasattr(frame, "columns") else range(frame.shape[1])))
    keys = {*map(name_key, names), *map(twin_key, names)}
    if lacking := [column.name for column in columns if column.key not in keys]:
        raise ValueError(
            f"The frame lacks {', '.join(map(quoted, lacking[:8]))}, which the model uses. Add "
            "each, with NaN if its values are unknown; or if absent means 0, set sparse=True."
        )


def refuse_other_order(frame: Any, **others: Any) -> None:
    """Rows are paired by position. With the same index in another order, that may not be meant."""
    for name, values in others.items():
        are_indexed = isinstance(values, pd.Series) and isinstance(frame, pd.DataFrame)
        if not are_indexed or values.index.equals(frame.index):
            continue
        # An index that only counts the rows says nothing, unless the other has the same numbers.
        is_shared, counting = values.index.isin(frame.index), pd.RangeIndex(len(frame))
        has_counter = counting.equals(frame.index) or counting.equals(values.index)
        if is_shared.all() if has_counter else is_shared.any():
            raise ValueError(
                f"{name} has the frame's index, but with other rows or in another order. To pair "
                f"them by index, pass {name}.loc[frame.index]; by position, {name}.to_numpy()."
            )


def to_numbers(values: Any, rows: int, what: str) -> Floats:
    with in_column(what):
        return _numbers(_to_series(values, rows, what), to_number)


def to_weights(values: Any, rows: int) -> Floats:
    if np.ndim(values) == 0:
        return np.full(rows, to_weight(values))
    weights = to_numbers(values, rows, "w")
    to_weight(weights.min(initial=0))
    return weights


def to_labels(values: Any, rows: int) -> tuple[list[Any], Integers]:
    """The different labels, and each row's place among them: -1 if it has none."""
    codes, labels = pd.factorize(_to_series(values, rows, "y"))
    return labels.tolist(), codes.astype(np.int64)


def series_like(frame: Any, values: Any) -> Any:
    return pd.Series(values, index=getattr(frame, "index", None))


def labels_like(frame: Any, labels: list[Any], numbers: Integers) -> Any:
    return series_like(frame, pd.Series(labels).array.take(numbers))


def frame_like(frame: Any, columns: Mapping[Any, Floats]) -> Any:
    return pd.DataFrame(columns, index=getattr(frame, "index", pd.RangeIndex(len(frame))))


def _to_series(values: Any, rows: int, what: str) -> Any:
    if getattr(values, "ndim", 1) > 1:
        raise ValueError(f"{what} must have one dimension, as a series has")
    series = pd.Series(values, dtype=object if isinstance(values, list | tuple) else None)
    if len(series) != rows:
        raise ValueError(f"The frame has {rows:,} rows, but {what} has {len(series):,}.")
    return series


def _new_column(
    name: str, series: Any, first: Any, encoder: Encoder
) -> tuple[Column, Tally | None]:
    values = [first]
    if isinstance(series.dtype, pd.CategoricalDtype):
        values = [Category(to_category(value)) for value in series.cat.categories[:HEAD_ROWS]]
    elif isinstance(first, str):
        values = [
            value for value in series.dropna().iloc[:HEAD_ROWS] if not is_missing(value)
        ] or values
    return new_column(name, values, encoder.features, encoder.sparse)


def _first_value(series: Any) -> Any:
    if len(series) and not is_missing(first := series.iloc[0]):
        return first
    return next((value for value in series.dropna() if not is_missing(value)), None)


def _numbers(series: Any, parse: Callable[[Any], float]) -> Floats:
    series = series.dt.total_seconds() if series.dtype.kind == "m" else series
    if series.dtype.kind in "biuf":
        numbers: Floats = np.require(series.to_numpy(np.float64, na_value=np.nan), None, "C")
        for extreme in np.fmin.reduce(numbers, initial=0), np.fmax.reduce(numbers, initial=0):
            if abs(extreme) > LARGEST_NUMBER:
                to_number(extreme)
        return numbers
    codes, values = pd.factorize(series)
    return np.asarray(np.array([*map(parse, values), np.nan])[codes])


def _to_cells(series: Any, column: Column) -> arrow.Array:
    if column.kind == "numeric":
        return column.parse(arrow.from_numpy(_numbers(series, column.parse_value)))[0]
    if column.kind == "tags":
        texts = ("" if is_missing(value) else json.dumps(to_items(value)) for value in series)
        return arrow.from_strings(texts)
    is_moments = column.kind == "datetime" and series.dtype.kind == "M"
    if is_moments or isinstance(series.dtype, pd.StringDtype):
        cells = pa.chunked_array(pa.array(series, from_pandas=True)).combine_chunks()
    else:
        codes, values = pd.factorize(series)
        spell = to_category if column.kind == "categorical" else str
        cells = arrow.from_strings(["", *map(spell, values)]).take(arrow.from_numpy(codes + 1))
    is_number = column.kind == "datetime" and series.dtype.kind in "iuf"
    if (column.rewrites_values or is_number) and not is_moments:
        cells, faults = column.parse(cells.cast(pa.string()))
        if faults:
            raise ValueError(faults[min(faults)])
    return tokens.moments_of_column(cells) if column.kind == "datetime" else cells
