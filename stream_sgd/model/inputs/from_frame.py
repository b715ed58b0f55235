"""pandas frames and series to Arrow. The command line never imports this module."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stream_sgd.data import arrow
from stream_sgd.data.column import Column
from stream_sgd.data.infer import kind_of_value
from stream_sgd.data.values import LARGEST_NUMBER, is_missing, to_category, to_number, to_weight
from stream_sgd.jit.types import Floats, Integers
from stream_sgd.model.encoding import tokens
from stream_sgd.model.encoding.encoder import Encoder, by_name_key
from stream_sgd.model.encoding.from_arrow import in_column


def to_table(frame: Any, encoder: Encoder) -> tuple[arrow.Table, dict[str, Column]]:
    """A frame's features. Raises ValueError if any value would make a bad row."""
    if isinstance(frame, np.ndarray):
        frame = pd.DataFrame(frame)
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"Expected a pandas DataFrame, not {type(frame).__name__}.")
    if frame.columns.has_duplicates:
        raise ValueError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}.")
    columns: dict[str, arrow.Array] = {}
    found: dict[str, Column] = {}
    for (key, name), (_, series) in zip(by_name_key(frame).items(), frame.items(), strict=True):
        known = encoder.columns.by_key.get(key)
        if not (known or encoder.features.uses(name)) or (first := _first_value(series)) is None:
            continue
        is_category = isinstance(series.dtype, pd.CategoricalDtype)
        natural = "categorical" if is_category else kind_of_value(first)
        column = known or Column("", kind=encoder.features.kind_of(name) or natural)
        found[str(name)] = column._replace(name=str(name))
        with in_column(name):
            columns[str(name)] = _to_cells(series, column)
    return pa.RecordBatch.from_pydict(columns), found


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
    series = pd.Series(values, dtype=object if isinstance(values, list | tuple) else None)
    if len(series) != rows:
        raise ValueError(f"The frame has {rows:,} rows, but {what} has {len(series):,}.")
    return series


def _first_value(series: Any) -> Any:
    if len(series) and not is_missing(first := series.iloc[0]):
        return first
    return next((value for value in series.dropna() if not is_missing(value)), None)


def _numbers(series: Any, parse: Callable[[Any], float]) -> Floats:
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
    is_moments = column.kind == "datetime" and series.dtype.kind == "M"
    if is_moments or isinstance(series.dtype, pd.StringDtype):
        cells = pa.chunked_array(pa.array(series, from_pandas=True)).combine_chunks()
    else:
        codes, values = pd.factorize(series)
        spell = to_category if column.kind == "categorical" else str
        cells = arrow.from_strings(["", *map(spell, values)]).take(arrow.from_numpy(codes + 1))
    if column.missing and not is_moments:  # It was first learnt from a file, so read it as one.
        cells, faults = column.parse(cells.cast(pa.string()))
        if faults:
            raise ValueError(faults[min(faults)])
    return tokens.moments_of_column(cells) if column.kind == "datetime" else cells
