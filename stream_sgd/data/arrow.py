"""Arrow columns as numpy arrays and back, through their buffers.

pyarrow's own conversions import pandas, which takes longer than a small run does.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_sgd.jit.types import Bounds, Bytes, Flags, Floats, Integers

Array: TypeAlias = Any  # pyarrow.Array
Table: TypeAlias = Any  # pyarrow.RecordBatch


def to_floats(column: Array) -> Floats:
    """A numeric column, with NaN for null. It may share the column's memory."""
    column = column if column.type == pa.float64() else column.cast(pa.float64())
    values = stored_values(column, np.float64)
    if column.null_count:
        return np.where(to_flags(column.is_null()), np.nan, values)
    return values if values.flags.writeable else values.copy()


def to_integers(column: Array, null: int = -1) -> Integers:
    column = column.cast(pa.int64())
    values = stored_values(column, np.int64)
    if not column.null_count:
        return values.copy()
    return np.where(to_flags(column.is_null()), null, values)


def to_flags(column: Array) -> Flags:
    """A boolean column, with False for null."""
    return stored_values(pc.and_kleene(column, column.is_valid()).cast(pa.uint8()), np.bool_)


def stored_values(column: Array, dtype: Any, extra: int = 0) -> NDArray[Any]:
    """A view of a column's data buffer. The values at its nulls are undefined."""
    if len(column) == 0:
        return np.zeros(extra, dtype)
    start = column.offset * np.dtype(dtype).itemsize
    return np.frombuffer(column.buffers()[1], dtype, len(column) + extra, start)


def as_bytes(data: Any) -> Bytes:
    """A buffer as an array that is always read-only, so that numba compiles for one type."""
    array = np.frombuffer(data, np.uint8)
    array.flags.writeable = False
    return array


def to_bytes(column: Array) -> tuple[Bytes, Bounds]:
    """A string column's bytes, and the n + 1 places where its cells start and end."""
    bounds = stored_values(column, np.int32, extra=1)
    data = np.frombuffer(column.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]
    # numba compiles a function again for an array that is read-only.
    is_ready = bounds.flags.writeable and not bounds[0]
    return data if data.flags.writeable else data.copy(), bounds if is_ready else bounds - bounds[0]


def from_bytes(data: Bytes | bytes, bounds: Bounds | Integers) -> Array:
    buffers = pa.py_buffer(np.ascontiguousarray(bounds, np.int32)), pa.py_buffer(data)
    return pa.StringArray.from_buffers(len(bounds) - 1, *buffers)


def from_numpy(values: NDArray[Any]) -> Array:
    if values.dtype == np.bool_:
        return from_numpy(values.view(np.uint8)).cast(pa.bool_())
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


def from_floats(values: Floats) -> Array:
    """A column of floats, with null for NaN."""
    column = from_numpy(values)
    return blank_out(column, pc.is_nan(column))


def from_strings(texts: Iterable[str]) -> Array:
    cells = [text.encode(errors="replace") for text in texts]
    return from_bytes(b"".join(cells), np.cumsum([0, *map(len, cells)]))


def text(value: str) -> Any:
    """A string as an argument for `pyarrow.compute`."""
    return from_strings([value])[0]


def without_nulls(column: Array) -> Array:
    """A column of strings, with "" for null."""
    return pc.fill_null(column, text("")) if column.null_count else column


def blank_out(column: Array, rows: Array) -> Array:
    """`column`, with null where the boolean column `rows` is true."""
    return pc.if_else(rows, pa.nulls(1, column.type)[0], column)


def distinct(column: Array) -> tuple[list[Any], Integers]:
    """A column's different values, and each cell's place among them: -1 for null."""
    encoded = column.dictionary_encode()
    return encoded.dictionary.to_pylist(), to_integers(encoded.indices)


def map_to_strings(column: Array, rule: Callable[[Any], str]) -> Array:
    """Apply a Python rule to each different value, not to each cell. Null becomes ""."""
    values, codes = distinct(column)
    return from_strings(["", *map(rule, values)]).take(from_numpy(codes + 1))


def map_to_floats(column: Array, rule: Callable[[Any], float]) -> Floats:
    """Apply a Python rule to each different value, not to each cell. Null becomes NaN."""
    values, codes = distinct(column)
    return np.array([*map(rule, values), np.nan])[codes]


def apply_where(column: Array, suspects: Flags, rule: Callable[[Array], Array]) -> Array:
    """`column` with `rule` applied only to the cells that `suspects` flags."""
    mask = from_numpy(suspects)
    before = column.filter(mask)
    after = rule(before)
    return column if after == before else pc.replace_with_mask(column, mask, after)
