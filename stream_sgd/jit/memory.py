"""Making and growing the arrays that compiled code works in."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_sgd.jit.simd import WIDTH
from stream_sgd.jit.types import Floats

CACHE_LINE = 64


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that eight lanes never straddle two."""
    size = math.prod(shape)
    room = np.zeros(size + WIDTH)
    start = -room.ctypes.data % CACHE_LINE // room.itemsize
    return room[start : start + size].reshape(shape)


def enlarged(array: Floats, *shape: int) -> Floats:
    """A copy of `array` in the corner of larger zeros."""
    larger = aligned_zeros(*shape)
    larger[tuple(map(slice, array.shape))] = array
    return larger


def whole_vectors(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


def lengthened(array: NDArray[Any], length: int) -> NDArray[Any]:
    longer = np.zeros(max(length, len(array)), array.dtype)
    longer[: len(array)] = array
    return longer
