"""Columns to lines of CSV or JSON, by Arrow's string functions."""

import json
from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from stream_sgd.data import arrow
from stream_sgd.data.values import NUMBER_PATTERN
from stream_sgd.jit.types import Floats

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"


def numbers(values: Floats) -> arrow.Array:
    """The shortest text that reads back as the same float; null for NaN."""
    return arrow.from_floats(values).cast(pa.string())


def csv_text(column: arrow.Array) -> arrow.Array:
    """Users' text as CSV cells that no spreadsheet takes for a formula. -1 stays as it is."""
    if not pc.any(pc.match_substring_regex(column, rf'{_FORMULA}|[",\r\n]')).as_py():
        return column
    is_harmless = pc.match_substring_regex(column, f"^(?:{NUMBER_PATTERN}|[-+])$")
    is_formula = pc.and_not(pc.match_substring_regex(column, _FORMULA), is_harmless)
    column = pc.if_else(is_formula, _joined(["'", column]), column)
    in_quotes = _joined(['"', pc.replace_substring(column, '"', '""'), '"'])
    return pc.if_else(pc.match_substring_regex(column, r'[",\r\n]'), in_quotes, column)


def json_text(column: arrow.Array) -> arrow.Array:
    if pc.any(pc.match_substring_regex(column, r'["\\\x00-\x1f]')).as_py():
        return arrow.blank_out(arrow.map_to_strings(column, json.dumps), column.is_null())
    return _joined(['"', column, '"'])


def csv_header(names: Iterable[str]) -> bytes:
    return (",".join(csv_text(arrow.from_strings(names)).to_pylist()) + "\n").encode()


def csv_lines(columns: Iterable[arrow.Array]) -> bytes:
    """Lines of cells that are already spelt for CSV. Null is empty."""
    parts = [part for column in columns for part in (column, ",")]
    return _lines([*parts[:-1], "\n"], null="")


def json_lines(columns: Mapping[str, arrow.Array]) -> bytes:
    """Objects of values that are already spelt for JSON."""
    parts: list[arrow.Array | str] = []
    for name, column in columns.items():
        parts += [f"{', ' if parts else '{'}{json.dumps(name)}: ", column]
    return _lines([*parts, "}\n"], null="null")


def _lines(parts: list[arrow.Array | str], null: str) -> bytes:
    joined = _joined(parts, null_handling="replace", null_replacement=null)
    return arrow.to_bytes(joined)[0].tobytes()


def _joined(parts: list[arrow.Array | str], **options: str) -> arrow.Array:
    operands = (arrow.text(part) if isinstance(part, str) else part for part in [*parts, ""])
    return pc.binary_join_element_wise(*operands, **options)
