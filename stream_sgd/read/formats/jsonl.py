"""JSON Lines to columns. pyarrow parses blocks of known keys and types, and `json` the others."""

import json
import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from stream_sgd.data import arrow
from stream_sgd.data.cells import numbers
from stream_sgd.data.values import MOST_COLUMNS, name_key, to_category
from stream_sgd.errors import UsageError, quoted, suggestion
from stream_sgd.read.formats import scanner
from stream_sgd.read.formats.scanner import END, GOOD, LINE, START, STATUS, Records
from stream_sgd.read.layout.infer import HEAD_ROWS, Inference
from stream_sgd.read.layout.layout import Head, Layout, Raw

DEEPEST = 32  # An object that is nested deeper is one value.
NOT_AN_OBJECT = "this is not a JSON object"
TWICE = "is there twice, as letter case and outer spaces do not count"
_TYPES = {"float": pa.float64(), "int": pa.int64(), "bool": pa.bool_(), "str": pa.string()}

log = logging.getLogger(__name__)

KeyPath = tuple[str, ...]


def read_head(head: bytes, final: bool, inference: Inference) -> Head | None:
    scanned = scanner.scan(head, scanner.Framing(), final)
    if not len(scanned.table):
        return None
    earlier = inference.earlier.names if inference.earlier else ()
    raw = _parse_each_line(scanned, Layout("jsonl", earlier), HEAD_ROWS)
    twice = [problem for problem in raw.problems.values() if problem.endswith(TWICE)]
    if 2 * len(twice) > len(raw.lines):
        raise UsageError(f"{inference.file}: {twice[0]}. Rename one.")
    found = list(raw.columns)
    names = tuple(dict.fromkeys([*earlier, *found]))
    if head.lstrip(b" \t\r\n\xef\xbb\xbf").startswith((b"[", b"{\n", b"{\r")):
        raise UsageError(
            f"{inference.file} is JSON, but not JSON Lines, which has one object on each line. "
            "Convert it: `jq -c '.[]'` does, as does pandas' to_json(orient='records', lines=True)."
        )
    _check_keys(found, inference, final and len(scanned.table) <= HEAD_ROWS)
    return Head(Layout("jsonl", names), (0, int(scanned.table[0, END]) + 1))


def _check_keys(keys: list[str], inference: Inference, is_whole: bool) -> None:
    """Any key may be absent, but an input with no target, or no model column, is a mistake."""
    roles, file = inference.roles, inference.file
    needed = [column.name for column in roles.needed]
    wanted = needed if roles.predicting else [roles.target] if roles.target else []
    if keys and wanted and set(map(name_key, wanted)).isdisjoint(map(name_key, keys)):
        hint = suggestion(wanted[0], keys)
        problem = f"{file} has no key {quoted(wanted[0])}{' so far' * (not is_whole)}. {hint}"
        if is_whole and (roles.predicting or not (inference.earlier or roles.id)):
            raise UsageError(problem)
        if roles.predicting or not roles.id:
            log.warning(problem)


def parse(data: bytes, scanned: Records | None, layout: Layout) -> Raw:
    if scanned is None and layout.types and (columns := _parse_block(data, layout)):
        lines = np.arange(len(next(iter(columns.values()))))
        return Raw(columns, lines, {}, scanner.text_by_line(data))
    return _parse_each_line(scanned or scanner.scan(data, layout.framing), layout)


def _parse_block(data: bytes, layout: Layout) -> dict[str, arrow.Array] | None:
    """The columns, if each line is an object with known keys and their usual types."""
    tree: dict[str, Any] = {}
    for name, (path, kind) in layout.types.items():
        if column := layout.columns.get(name):
            node = tree
            for key in path[:-1]:
                node = node.setdefault(key, {})
            if kind not in _TYPES or not isinstance(node, dict) or path[-1] in node:
                return None
            node[path[-1]] = _TYPES["float" if kind == "int" and column.kind == "numeric" else kind]
    try:
        table = pyarrow.json.read_json(
            pa.py_buffer(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=pa.schema(list(_struct(tree)))),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    found = dict(zip(table.schema.names, table.columns, strict=True))
    if len(table) != scanner.count_lines(data) or len(found) < table.num_columns:
        return None
    if not found.keys() <= set(layout.names):
        return None
    columns = {}
    for name, column in layout.columns.items():
        cells = found[name].combine_chunks() if name in found else pa.nulls(len(table), pa.string())
        if cells.null_count < len(cells) and (name not in layout.types or column.kind is None):
            return None
        if cells.type == pa.string():
            columns[name] = cells
        elif column.kind == "numeric":
            columns[name] = numbers.checked(cells)
        elif cells.type == pa.int64():
            columns[name] = cells.cast(pa.string())
        else:
            columns[name] = arrow.map_to_strings(cells, _as_cell)
    # pyarrow takes a line of `null` for an object with no keys.
    has_no_empty_row = any(column.null_count == 0 for column in columns.values())
    return columns if has_no_empty_row or b"null" not in data else None


def _struct(tree: Mapping[str, Any]) -> Any:
    types = {key: _struct(node) if isinstance(node, dict) else node for key, node in tree.items()}
    return pa.struct(types)


def _parse_each_line(scanned: Records, layout: Layout, most: int | None = None) -> Raw:
    table, problems, objects = scanned.table[:most], scanned.problems(1), list[Any]()
    for row, (start, end, status) in enumerate(table[:, [START, END, STATUS]].tolist()):
        try:
            objects.append(_decode(scanned.data[start:end].decode()) if status == GOOD else {})
        except (ValueError, RecursionError) as error:
            problems[row] = f"{NOT_AN_OBJECT}: {getattr(error, 'msg', error)}"
            objects.append({})
    raw = parse_objects(objects, layout)
    problems = raw.problems | problems
    return raw._replace(lines=table[:, LINE], problems=problems, text_of=scanned.text)


class _Repeats(dict[str, Any]):
    """An object with a key that it has twice."""

    key: str


def _to_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) == len(pairs):
        return found
    repeats = _Repeats(found)
    repeats.key = Counter(key for key, _ in pairs).most_common(1)[0][0]
    return repeats


_decode = json.JSONDecoder(object_pairs_hook=_to_object).decode


def dotted_keys(record: dict[str, Any], above: str = "") -> tuple[str, ...]:
    """The names of an object's columns."""
    names = [above + key for key in record] if above else list(record)
    if dict in map(type, record.values()) and above.count(".") < DEEPEST:
        for key, value in record.items():
            names += dotted_keys(value, f"{above}{key}.") if type(value) is dict else ()
    return tuple(names)


def parse_objects(objects: list[Any], layout: Layout, only_known: bool = False) -> Raw:
    """Decoded JSON values as rows."""
    known, problems = {name_key(name): name for name in layout.names}, {}
    cells: dict[str, list[Any]] = {name: [None] * len(objects) for name in layout.columns}
    places: dict[KeyPath, list[Any] | None] = {}
    paths: dict[str, KeyPath] = {}

    def put(record: dict[str, Any], above: KeyPath, row: int) -> None:
        if isinstance(record, _Repeats):
            problems[row] = f"the key {quoted(record.key)} {TWICE}"
        for key, value in record.items():
            path = (*above, key)
            if isinstance(value, dict) and len(path) < DEEPEST:
                put(value, path, row)
                continue
            if path not in places:
                if (dotted := ".".join(path)) != dotted.encode(errors="replace").decode():
                    problems[row] = "a key is not valid Unicode"
                    continue
                name = known.setdefault(name_key(dotted), dotted)
                if not only_known and name not in cells and len(cells) <= MOST_COLUMNS:
                    cells[name] = [None] * len(objects)
                places[path], paths[name] = cells.get(name), path
            if (column := places[path]) is not None and value is not None:
                if column[row] is not None:
                    problems[row] = f"the key {quoted('.'.join(path))} {TWICE}"
                column[row] = value

    for row, record in enumerate(objects):
        if isinstance(record, dict):
            put(record, (), row)
        else:
            problems[row] = NOT_AN_OBJECT
    columns, types = {}, {}
    for name, values in cells.items():
        counts = Counter(map(type, values))
        del counts[NoneType]
        if counts:
            usual = counts.most_common(1)[0][0]
            types[name] = paths[name], (float if usual is int and counts[float] else usual).__name__
        column = layout.columns.get(name)
        is_numeric = column and column.kind == "numeric" and counts.keys() <= {int, float}
        columns[name] = _to_column(values, bool(is_numeric))
    textual = frozenset(name for name, (_, kind) in types.items() if kind in ("str", "list"))
    return Raw(columns, np.arange(len(objects)), problems, lambda _: "", textual, types)


def _to_column(values: list[Any], is_numeric: bool) -> arrow.Array:
    if is_numeric:
        with suppress(OverflowError):
            return numbers.checked(arrow.from_numpy(np.array(values, np.float64)))
    return arrow.from_strings("" if value is None else _as_cell(value) for value in values)


def _as_cell(value: Any) -> str:
    """A value as a CSV cell would have it."""
    if isinstance(value, str):
        return value
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return to_category(value) if is_number else json.dumps(value, ensure_ascii=False)
