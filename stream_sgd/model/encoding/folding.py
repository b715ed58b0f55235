"""Oslo, oslo and OSLO are one category. Only its key is folded, so its first spelling is shown.

A code keeps its case: a value with a digit, of one or two letters, or with capitals in odd places.
"""

import numpy as np

from stream_sgd.jit.compile import inlined
from stream_sgd.jit.types import Bytes
from stream_sgd.model.encoding.tokenizer import decode, encode

LONGEST_WORD = 64  # Bytes.
SHORTEST_WORD = 3  # Letters.

# By code point, up to the last of Greek Extended: its kind, and the way to its lower case.
OTHER, DIGIT, LOWER, UPPER = range(4)
_CHARACTERS = list(map(chr, range(0x2000)))
_KINDS = np.array(
    [UPPER * c.isupper() or LOWER * c.islower() or c.isdigit() for c in _CHARACTERS], np.uint8
)
_TO_LOWER = np.array([ord(c.lower()[0]) - ord(c) for c in _CHARACTERS], np.int32)

_NO, _OK, _TRUE, _FALSE = (int.from_bytes(word) for word in (b"no", b"ok", b"true", b"false"))
_ZERO, _ONE = b"01"


@inlined
def fold(text: Bytes, at: int, stop: int, to: int) -> int:
    """Write an ordinary word in lower case from `to` on, and return its end; or for a code, 0.

    true and false become 1 and 0, as Python's are.
    """
    if stop - at > LONGEST_WORD:
        return 0
    end, letters, capitals, before, packed = to, 0, 0, OTHER, 0
    while at < stop:
        point, at = decode(text, at)
        kind = int(_KINDS[point]) if point < len(_KINDS) else OTHER
        if kind == DIGIT or (kind == UPPER and before == LOWER) or (kind == LOWER and capitals > 1):
            return 0
        if kind == UPPER:
            point += _TO_LOWER[point]
        end, packed = encode(text, end, point), packed << 8 | point
        letters, capitals, before = (
            letters + (kind >= LOWER),
            (capitals + 1) * (kind == UPPER),
            kind,
        )
    if end - to <= 5 and (packed == _TRUE or packed == _FALSE):
        text[to] = _ONE if packed == _TRUE else _ZERO
        return to + 1
    return end if letters >= SHORTEST_WORD or packed == _NO or packed == _OK else 0
