"""Cells that look like plain numbers, parsed by pyarrow in one go.

Their signs are taken off first, because pyarrow's branch on an unpredictable sign is slow.
"""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from stream_sgd.data import arrow
from stream_sgd.data.values import LARGEST_NUMBER
from stream_sgd.jit.byte_scan import copy_span
from stream_sgd.jit.compile import compiled
from stream_sgd.jit.intrinsics import COPIED, unsigned
from stream_sgd.jit.types import Bounds, Bytes, Floats, Integers

EMPTY, NOT_PLAIN = 0, 2  # Stored instead of a sign of 1 or -1. Such a cell is parsed as "0".

_PLUS, _MINUS, _POINT, _COMMA, _ZERO, _NINE = b"+-.,09"


def parse(column: arrow.Array, decimal: str) -> tuple[Floats, Integers] | None:
    """The values, and the indices of the cells that are neither empty nor plain, which are NaN.

    Returns None if pyarrow refuses a cell that looked plain, such as 1.2.3.
    """
    text, bounds = arrow.to_bytes(column)
    digits = np.empty(len(text) + len(column) + COPIED, np.uint8)
    digit_bounds, signs = np.empty_like(bounds), np.empty(len(column), np.int8)
    _split_signs(text, bounds, digits, digit_bounds, signs)
    try:
        pointed = with_points(digits[: digit_bounds[-1]], decimal)
        values = arrow.to_floats(arrow.from_bytes(pointed, digit_bounds))
    except pa.ArrowInvalid:
        return None
    if _put_signs_back(values, signs):
        return values, np.flatnonzero(np.isnan(values) & (signs != EMPTY))
    return values, np.zeros(0, np.int64)


def with_points(text: Bytes, decimal: str) -> Bytes:
    """Under a decimal comma, the text with its commas and points swapped."""
    if decimal == ".":
        return text
    swapped: Bytes = text ^ ((text == _COMMA) | (text == _POINT)) * np.uint8(_COMMA ^ _POINT)
    return swapped


@compiled
def _split_signs(
    text: Bytes, bounds: Bounds, digits: Bytes, digit_bounds: Bounds, signs: Any
) -> None:
    written = digit_bounds[0] = start = 0
    for cell in range(len(signs)):
        stop = int(bounds[cell + 1])
        sign = NOT_PLAIN if start < stop else EMPTY
        if start < stop and np.uint8(text[unsigned(stop - 1)] - _ZERO) <= _NINE - _ZERO:
            is_negative = text[unsigned(start)] == _MINUS
            start += is_negative | (text[unsigned(start)] == _PLUS)
            if np.uint8(text[unsigned(start)] - _POINT) <= _NINE - _POINT:
                sign, written = 1 - 2 * is_negative, copy_span(text, start, stop, digits, written)
        if not sign & 1:
            digits[unsigned(written)], written = _ZERO, written + 1
        signs[cell], digit_bounds[cell + 1], start = sign, written, stop


@compiled
def _put_signs_back(values: Floats, signs: Any) -> int:
    """Cells that are not plain, or too large, become NaN. Returns how many are not empty."""
    left = 0
    for cell in range(len(values)):
        is_known = ((signs[cell] & 1) == 1) & (values[cell] <= LARGEST_NUMBER)
        values[cell] = values[cell] * signs[cell] if is_known else math.nan
        left += (not is_known) & (signs[cell] != EMPTY)
    return left
