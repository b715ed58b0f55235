"""`read_rows`: the rows that `run` would learn, as dicts, for a loop of one's own."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from stream_sgd import arrow, grids
from stream_sgd.features import Features, Kind, to_features
from stream_sgd.read.block import BadRow, Block
from stream_sgd.read.guard import Guard
from stream_sgd.read.reader import Reader
from stream_sgd.read.settings import Roles, Source
from stream_sgd.read.sources import Inputs
from stream_sgd.values import Category, Task, Text

DICTS_AT_ONCE = 1_024

log = logging.getLogger(__name__)


def warn(bad: BadRow) -> None:
    log.warning(f"Skipping {bad.file}, line {bad.line}: {bad.reason}.")


def read_rows(
    path: str | Path,
    target: str | None = None,
    *,
    task: Task | None = None,
    classes: Sequence[Any] | None = None,
    id: str | None = None,
    features: Mapping[str, Any] | Features | None = None,
    on_bad_row: Callable[[BadRow], None] = warn,
    **source: Any,
) -> Iterator[tuple[dict[str, Any], Any]]:
    """Yield `(x, y)` for each row of a file, a glob or "-" for stdin, reading little ahead.

    A missing value is None, and so is `y` in an unlabelled row. With no `task`, the head says
    whether the target holds numbers or labels. The other keywords are a pipeline's `source` keys.

    >>> x, y = next(read_rows("pipelines/data/credit_data.csv", target="default"))
    >>> x["Age"], x["Job"], y
    (30.0, 'freelance', 'good')
    """
    task = "classification" if classes else task
    roles = Roles(task=task, target=target, id=id, classes=classes, features=to_features(features))
    return _rows(Inputs(Source(path=str(path), **source), roles), on_bad_row)


def _rows(
    inputs: Inputs, on_bad_row: Callable[[BadRow], None]
) -> Iterator[tuple[dict[str, Any], Any]]:
    guard = Guard(inputs.source.max_bad_rows)
    with Reader(inputs) as reader:
        for whole in filter(None, reader):
            fault = guard.check(whole)
            stop = fault.start if fault else len(whole)
            for start in range(0, stop, DICTS_AT_ONCE):
                part = slice(start, min(start + DICTS_AT_ONCE, stop))
                for row, pair in enumerate(
                    zip(_dicts(whole, part), _targets(whole, part), strict=False), start
                ):
                    if row in whole.bad:
                        on_bad_row(whole.bad[row])
                    else:
                        yield pair
            if fault:
                raise fault.error


def _dicts(block: Block, part: slice) -> Iterator[dict[str, Any]]:
    table, kinds = block.table[part], block.layout.kinds
    if block.layout.format == "libsvm":
        return map(dict, table[0].to_pylist())
    pending = [c.name for c in block.layout.columns.values() if c.role == "feature" and not c.kind]
    found = grids.columns(table)
    names = [*(name for name in kinds if name in found), *pending]
    columns = [_values(found[name], kind) for name, kind in kinds.items() if name in found]
    cells = zip(repeat(None), *columns, *(repeat(None) for _ in pending))
    return (dict(zip(names, row[1:], strict=True)) for row in cells)


def _values(column: arrow.Array, kind: Kind) -> list[Any]:
    if pa.types.is_floating(column.type):
        column = arrow.blank_out(column, pc.is_nan(column))
    values: list[Any] = column.to_pylist()
    if not pa.types.is_string(column.type):
        return values
    if kind == "text":
        return [Text(value) if value else None for value in values]
    # A model would take a plain string that starts like 2025-01-31 for a date.
    return [Category(value) if value[4:5] == "-" else value or None for value in values]


def _targets(block: Block, part: slice) -> Iterator[Any]:
    for target in block.targets[part].tolist():
        if math.isnan(target):
            yield None
        elif block.labels:
            yield block.labels[int(target)]
        else:  # A whole number may be a label, which should come back as 1 and not as 1.0.
            yield int(target) if target.is_integer() and abs(target) < 2**53 else target
