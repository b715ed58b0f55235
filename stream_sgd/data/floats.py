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

EMPTY, ODD = 0, 2  # In the place of a sign. Such a cell's size is 0.

_PLUS, _MINUS, _POINT, _COMMA, _ZERO, _NINE = b"+-.,09"


def parse(column: arrow.Array, decimal: str) -> tuple[Floats, Integers] | None:
    """The values, and the places of those that are left as NaN though they are not empty.

    None if a cell only looked plain.
    """
    text, bounds = arrow.to_bytes(column)
    sizes, size_bounds = np.empty(len(text) + len(column) + COPIED, np.uint8), np.empty_like(bounds)
    _split_signs(text, bounds, sizes, size_bounds, signs := np.empty(len(column), np.int8))
    try:
        pointed = with_points(sizes[: size_bounds[-1]], decimal)
        values = arrow.to_floats(arrow.from_bytes(pointed, size_bounds))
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
    text: Bytes, bounds: Bounds, sizes: Bytes, size_bounds: Bounds, signs: Any
) -> None:
    written = size_bounds[0] = start = 0
    for cell in range(len(signs)):
        stop = int(bounds[cell + 1])
        sign = ODD if start < stop else EMPTY
        if start < stop and np.uint8(text[unsigned(stop - 1)] - _ZERO) <= _NINE - _ZERO:
            is_negative = text[unsigned(start)] == _MINUS
            start += is_negative | (text[unsigned(start)] == _PLUS)
            if np.uint8(text[unsigned(start)] - _POINT) <= _NINE - _POINT:
                sign, written = 1 - 2 * is_negative, copy_span(text, start, stop, sizes, written)
        if not sign & 1:
            sizes[unsigned(written)], written = _ZERO, written + 1
        signs[cell], size_bounds[cell + 1], start = sign, written, stop


@compiled
def _put_signs_back(values: Floats, signs: Any) -> int:
    """What has no sign, or is too large, becomes NaN. Counts those of them that are not empty."""
    left = 0
    for cell in range(len(values)):
        is_known = ((signs[cell] & 1) == 1) & (values[cell] <= LARGEST_NUMBER)
        values[cell] = values[cell] * signs[cell] if is_known else math.nan
        left += (not is_known) & (signs[cell] != EMPTY)
    return left
