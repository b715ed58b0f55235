"""libsvm lines, `label index:value ...`, to a column of labels and a column of maps."""

import re

import numpy as np
import pyarrow as pa

from stream_sgd.data import arrow
from stream_sgd.data.cells import numbers
from stream_sgd.errors import SettingError
from stream_sgd.jit.byte_scan import copy_span, next_of
from stream_sgd.jit.compile import compiled, inlined
from stream_sgd.jit.intrinsics import COPIED, unsigned
from stream_sgd.jit.types import Bounds, Bytes, Integers
from stream_sgd.read.formats import scanner
from stream_sgd.read.formats.scanner import END, GOOD, LINE, START, STATUS, Records
from stream_sgd.read.layout.infer import Inference
from stream_sgd.read.layout.layout import Head, Layout, Raw

FEATURES = "index:value"
FIRST_LINE = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s*#[^\r\n]*+)*+\s*"  # Comments,
    rb"(?:[^\s:,;]+[ \t]+)?(?:qid:\d+ +)?"  # a label,
    rb"\d+:[-+.\d]+(?:[eE][-+]?\d+)?(?:\s|$)"  # and a pair.
)
LONGEST_INDEX = 18

COMMENT, MALFORMED, UNSORTED = -1, -2, -3
_SPACE, _COLON, _HASH, _ZERO, _NINE, _Q = b" :#09q"


def read_head(head: bytes, final: bool, inference: Inference) -> Head | None:
    if mentions := inference.roles.features.mentions():
        raise SettingError(mentions[0][0], "cannot be used with libsvm, which has no columns.")
    scanned = scanner.scan(head, scanner.Framing(), final)
    if not len(scanned.table):
        return None
    names = inference.roles.target or "target", FEATURES
    return Head(Layout("libsvm", names), (0, int(scanned.table[0, END]) + 1))


def parse(data: bytes, scanned: Records | None, layout: Layout) -> Raw:
    scanned = scanned or scanner.scan(data, layout.framing)
    text, table = np.frombuffer(scanned.data, np.uint8), scanned.table
    most = int(np.count_nonzero(text == _COLON))
    parts = np.empty((3, len(text) + COPIED), np.uint8)  # The labels, the indices, the values.
    bounds = np.zeros((3, max(most, len(table)) + 1), np.int32)
    spans, states = np.zeros(len(table) + 1, np.int64), np.zeros(len(table), np.int64)
    order = np.empty(most, np.int64)
    _split(text, table, parts, bounds, spans, order, states)

    count = spans[-1]
    labels = arrow.from_bytes(parts[0], bounds[0, : len(table) + 1])
    indices, spelt = (arrow.from_bytes(parts[n], bounds[n, : count + 1]) for n in (1, 2))
    floats, faults = numbers.parse(spelt, numbers.Style(), "")
    values = arrow.from_numpy(floats)
    faulty = np.searchsorted(spans, list(faults), side="right") - 1
    problems = scanned.problems(1) | dict(zip(faulty.tolist(), faults.values(), strict=True))
    for row in np.flatnonzero(states == MALFORMED).tolist():
        problems[row] = "the line is not a label and pairs of index:value"

    is_kept, is_unsorted = np.abs(floats) > 0, (states == UNSORTED).any()
    if is_unsorted or not is_kept.all():
        keep, rows_of = np.flatnonzero(is_kept), np.repeat(np.arange(len(table)), np.diff(spans))
        if is_unsorted:
            keep = keep[np.lexsort((order[keep], rows_of[keep]))]
            is_repeat = (np.diff(order[keep]) == 0) & (np.diff(rows_of[keep]) == 0)
            problems |= dict.fromkeys(rows_of[keep[1:][is_repeat]].tolist(), "an index comes twice")
        indices, values = (column.take(arrow.from_numpy(keep)) for column in (indices, values))
        spans = np.searchsorted(rows_of[keep], np.arange(len(table) + 1))
    maps = pa.MapArray.from_arrays(arrow.from_numpy(spans.astype(np.int32)), indices, values)

    rows, places = np.flatnonzero(states != COMMENT), np.cumsum(states != COMMENT) - 1
    columns = dict(zip(layout.names, (labels, maps), strict=True))
    if len(rows) < len(table):
        columns = {name: column.take(arrow.from_numpy(rows)) for name, column in columns.items()}
    problems = {int(places[row]): problem for row, problem in problems.items()}
    return Raw(columns, table[rows, LINE], problems, lambda row: scanned.text(rows[row]))


@compiled
def _split(
    text: Bytes,
    table: Integers,
    parts: Bytes,
    bounds: Bounds,
    spans: Integers,
    order: Integers,
    states: Integers,
) -> None:
    """Copy each line's label, indices and values into `parts`; `order` gets each index's number."""
    count = 0
    for row in range(len(table)):
        at, stop, words = table[row, START], table[row, END], 0
        bounds[0, row + 1] = bounds[0, row]
        while at < stop and table[row, STATUS] == GOOD:
            if text[at] <= _SPACE:
                at += 1
                continue
            if text[at] == _HASH:
                states[row] = states[row] if words else COMMENT
                break
            start, colon, index = at, at, 0
            at = next_of(text, at, stop, _SPACE, 0, _SPACE)
            while colon < at and _ZERO <= text[unsigned(colon)] <= _NINE:
                colon, index = colon + 1, index * 10 + text[unsigned(colon)] - _ZERO
            is_pair = start < colon < at - 1 and text[unsigned(colon)] == _COLON
            colon = colon if is_pair else next_of(text, colon, at, _COLON, _COLON, _COLON)
            is_ascii, words = next_of(text, start, at, 0x80, 0x80, 0xFF) == at, words + 1
            if colon == at and words == 1 and is_ascii:
                _append(text, start, at, parts, bounds, 0, row)
            elif colon - start == 3 and colon < at and text[start] == _Q:
                continue  # qid names a query, and is not a feature.
            elif not (is_ascii and is_pair) or colon - start > LONGEST_INDEX:
                states[row], count = MALFORMED, spans[row]
                break
            else:
                while text[start] == _ZERO and start + 1 < colon:
                    start += 1
                if count > spans[row] and index <= order[count - 1]:
                    states[row] = UNSORTED
                _append(text, start, colon, parts, bounds, 1, count)
                _append(text, colon + 1, at, parts, bounds, 2, count)
                order[count] = index
                count += 1
        spans[row + 1] = count


@inlined
def _append(
    text: Bytes, start: int, stop: int, parts: Bytes, bounds: Bounds, part: int, cell: int
) -> None:
    bounds[part, cell + 1] = copy_span(text, start, stop, parts[part], bounds[part, cell])
