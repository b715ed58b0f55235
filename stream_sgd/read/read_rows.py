"""`read_rows`: the rows that `run` would learn, as dicts, for a loop of one's own."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stream_sgd.data import arrow, column_groups
from stream_sgd.data.batch import BadRow
from stream_sgd.data.feature_settings import FeatureSettings, Kind, to_feature_settings
from stream_sgd.data.values import Category, Row, Task, Text, to_items
from stream_sgd.read.bad_rows import warn, within_limit
from stream_sgd.read.block import Block
from stream_sgd.read.reader import Reader, open_source
from stream_sgd.read.settings import Roles, SourceSettings
from stream_sgd.read.sources.source import Source

DICTS_AT_ONCE = 1_024

Example = tuple[dict[str, Any], Any]


def read_rows(
    path: str | Path,
    target: str | None = None,
    *,
    task: Task | None = None,
    classes: Sequence[Any] | None = None,
    id: str | None = None,
    features: Mapping[str, Any] | FeatureSettings | None = None,
    on_bad_row: Callable[[BadRow], None] = warn,
    **source: Any,
) -> Iterator[Example]:
    """Yield `(x, y)` for each row of a file, a glob or "-" for stdin, reading little ahead.

    A missing value is None, and so is `y` in an unlabelled row. With no `task`, the head says
    whether the target holds numbers or labels. The other keywords are a pipeline's `source` keys.

    >>> x, y = next(read_rows("pipelines/data/credit_data.csv", target="default"))
    >>> x["Age"], x["Job"], y
    (30.0, 'freelance', 'good')
    """
    task = "classification" if classes else task
    features = to_feature_settings(features)
    roles = Roles(task=task, target=target, id=id, classes=classes, features=features)
    return _rows(open_source(SourceSettings(path=str(path), **source), roles), on_bad_row)


def _rows(source: Source, on_bad_row: Callable[[BadRow], None]) -> Iterator[Example]:
    kinds, changed = dict[str, Kind | None](), set[str]()
    with Reader(source) as reader:
        for block in filter(None, within_limit(reader, source.settings.max_bad_rows)):
            now = {name: column.kind for name, column in block.columns.items()}
            changed |= {name for name, kind in now.items() if kinds.get(name, kind) != kind}
            kinds |= now
            for start in range(0, len(block), DICTS_AT_ONCE):
                part = slice(start, start + DICTS_AT_ONCE)
                pairs = zip(_dicts(block, part), _targets(block, part), strict=False)
                for row, (x, y) in enumerate(pairs, start):
                    if row in block.bad:
                        on_bad_row(block.bad[row])
                    elif changed:  # Until a row has been learnt, and so has told the model.
                        yield Row(x, changed), y
                        changed = changed if y is None else set()
                    else:
                        yield x, y


def _dicts(block: Block, part: slice) -> Iterator[dict[str, Any]]:
    table = block.table[part]
    if block.layout.format == "libsvm":
        return map(dict, table[0].to_pylist())
    pending = [c.name for c in block.layout.columns.values() if c.role == "feature" and not c.kind]
    found = column_groups.columns(table)
    present = [column for name, column in block.columns.items() if name in found]
    names = [*(column.name for column in present), *pending]
    columns = [_values(found[column.name], column.kind) for column in present]
    cells = zip(repeat(None), *columns, *(repeat(None) for _ in pending))
    return (dict(zip(names, row[1:], strict=True)) for row in cells)


def _values(column: arrow.Array, kind: Kind | None) -> list[Any]:
    if pa.types.is_floating(column.type):
        column = arrow.blank_out(column, pc.is_nan(column))
    if not pa.types.is_string(column.type):
        return list(column.to_pylist())
    # Their types tell a model the kind, which it would otherwise guess from the first of them.
    if kind == "categorical":
        texts, codes = arrow.distinct(column)
        values = [*(Category(text) if text else None for text in texts), None]
        return [values[code] for code in codes.tolist()]
    typed: Callable[[str], Any] = Text if kind == "text" else to_items
    return [typed(value) if value else None for value in column.to_pylist()]


def _targets(block: Block, part: slice) -> Iterator[Any]:
    for target in block.targets[part].tolist():
        if math.isnan(target):
            yield None
        elif block.labels:
            yield block.labels[int(target)]
        else:  # A whole number may be a label, which should come back as 1 and not as 1.0.
            yield int(target) if target.is_integer() and abs(target) < 2**53 else target
