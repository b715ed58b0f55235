"""Cells that look like plain numbers, as floats that equal Python's own.

Most have eight characters at most. Those are a small whole number over a power of ten, so one
division rounds them exactly. pyarrow parses the others in one go, without their signs, because its
branch on an unpredictable sign is slow.
"""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from stream_sgd.data import arrow
from stream_sgd.data.values import LARGEST_NUMBER
from stream_sgd.jit.byte_scan import copy_span
from stream_sgd.jit.compile import compiled, inlined
from stream_sgd.jit.intrinsics import COPIED, eight_bytes, lowest_bit, unsigned
from stream_sgd.jit.types import Bounds, Bytes, Floats, Integers

SHORT = 8

_PLUS, _MINUS, _POINT, _COMMA, _ZERO, _NINE = b"+-.,09"
_POWERS_OF_TEN = 10.0 ** np.arange(SHORT)
_U = np.uint64
_EACH_BYTE = _U(0x0101010101010101)


def parse(column: arrow.Array, decimal: str) -> tuple[Floats, Integers] | None:
    """The values, and the indices of the cells that are neither empty nor plain, which are NaN.

    Returns None if pyarrow refuses a cell that looked plain, such as 1.2.3.
    """
    text, bounds = arrow.to_bytes(column)
    values, places = np.empty(len(column)), np.empty(len(column), np.int32)
    digits, digit_bounds = (
        np.empty(len(text) + len(column) + COPIED, np.uint8),
        np.empty_like(bounds),
    )
    count = _parse_short(text, bounds, ord(decimal), values, places, digits, digit_bounds)
    try:
        pointed = with_points(digits[: digit_bounds[count]], decimal)
        sizes = arrow.to_floats(arrow.from_bytes(pointed, digit_bounds[: count + 1]))
    except pa.ArrowInvalid:
        return None
    return values, places[: _put_in(sizes, places, values)].astype(np.int64)


def with_points(text: Bytes, decimal: str) -> Bytes:
    """Under a decimal comma, the text with its commas and points swapped."""
    if decimal == ".":
        return text
    swapped: Bytes = text ^ ((text == _COMMA) | (text == _POINT)) * np.uint8(_COMMA ^ _POINT)
    return swapped


@compiled
def _parse_short(
    text: Bytes,
    bounds: Bounds,
    mark: int,
    values: Floats,
    places: Bounds,
    digits: Bytes,
    digit_bounds: Bounds,
) -> int:
    """Returns how many cells are left. Each has its sign in `values`: NaN if it is not plain."""
    count = written = digit_bounds[0] = 0
    for cell in range(len(values)):
        start, stop, sign = int(bounds[cell]), int(bounds[cell + 1]), math.nan
        if start == stop:
            values[cell] = math.nan
            continue
        if np.uint8(text[unsigned(stop - 1)] - _ZERO) <= _NINE - _ZERO:
            is_negative = text[unsigned(start)] == _MINUS
            start += is_negative | (text[unsigned(start)] == _PLUS)
            sign = 1.0 - 2.0 * is_negative
            if stop - start <= SHORT <= len(text) - start:
                size = _short_decimal(eight_bytes(text, (start,)), stop - start, mark)
                if size >= 0.0:
                    values[cell] = sign * size
                    continue
        if not math.isnan(sign) and np.uint8(text[unsigned(start)] - _POINT) <= _NINE - _POINT:
            values[cell], written = sign, copy_span(text, start, stop, digits, written)
        else:
            values[cell], digits[unsigned(written)], written = math.nan, _ZERO, written + 1
        places[unsigned(count)], digit_bounds[unsigned(count + 1)], count = cell, written, count + 1
    return count


@inlined
def _short_decimal(word: Any, length: int, mark: int) -> float:
    """The number in a word's first bytes; or -1 unless they are digits, with one `mark` at most."""
    digits, decimals = (word ^ _EACH_BYTE * _U(_ZERO)) << _U(8 * (SHORT - length)), 0
    over_nine = (digits + _EACH_BYTE * _U(0x80 - 10) | digits) & _EACH_BYTE * _U(0x80)
    if over_nine:
        at = _U(lowest_bit(over_nine) - 7)
        if over_nine & (over_nine - _U(1)) or (digits >> at) & _U(0xFF) != _U(mark ^ _ZERO):
            return -1.0
        before = digits & ((_U(1) << at) - _U(1))
        digits, decimals = (
            digits >> at >> _U(8) << _U(8) << at | before << _U(8),
            7 - int(at >> _U(3)),
        )
    # Join neighbours: into numbers of two digits, then of four, then of eight.
    digits = (digits * _U(10) + (digits >> _U(8))) & _U(0x00FF00FF00FF00FF)
    digits = (digits * _U(100) + (digits >> _U(16))) & _U(0x0000FFFF0000FFFF)
    digits = (digits * _U(10_000) + (digits >> _U(32))) & _U(0xFFFFFFFF)
    return float(np.int64(digits) / _POWERS_OF_TEN[unsigned(decimals)])


@compiled
def _put_in(sizes: Floats, places: Bounds, values: Floats) -> int:
    """Returns how many are not plain, or too large. They are NaN, and listed first in `places`."""
    left = 0
    for k in range(len(sizes)):
        cell = unsigned(places[k])
        values[cell] = values[cell] * sizes[k] if sizes[k] <= LARGEST_NUMBER else math.nan
        places[unsigned(left)] = cell
        left += math.isnan(values[cell])
    return left
