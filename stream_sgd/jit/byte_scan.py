"""Finding and copying short stretches of bytes without a loop over them, for compiled code."""

from stream_sgd.jit.compile import between, inlined
from stream_sgd.jit.intrinsics import CHUNK, COPIED, bytes_between, copy_bytes, lowest_bit, unsigned
from stream_sgd.jit.types import Bytes


@inlined
def next_of(text: Bytes, at: int, stop: int, first: int, low: int, high: int) -> int:
    """The next place that holds `first`, or a byte from `low` to `high`; or else `stop`."""
    while at < stop and at + CHUNK <= len(text):
        found = bytes_between(text, (at,), first, first) | bytes_between(text, (at,), low, high)
        if found:
            return int(min(at + lowest_bit(found), stop))
        at += CHUNK
    while at < stop and text[at] != first and not low <= text[at] <= high:
        at += 1
    return min(at, stop)


@inlined
def copy_span(text: Bytes, start: int, stop: int, to: Bytes, written: int) -> int:
    """Append `text[start:stop]` to what is written in `to`, which has COPIED bytes to spare."""
    if stop - start <= COPIED <= len(text) - start:
        copy_bytes(to, (written,), text, (start,))
    else:
        for at in between(start, stop):
            to[unsigned(written + at - start)] = text[at]
    return written + stop - start
