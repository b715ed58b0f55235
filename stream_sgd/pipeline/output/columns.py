"""Gives a CSV file of predictions a column for a new class, or takes it away again."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from stream_sgd.checkpoint import archive

_FIELD = re.compile(rb'("(?:[^"]|"")*"|[^,\n]*)[,\n]')


def rewrite(path: Path, header: bytes) -> None:
    """Put the file under another header. A class that was not yet known had a probability of 0."""
    mode, path = path.stat().st_mode, path.resolve()
    with path.open("rb") as old, archive.replacing(path, mode) as new:
        records = _records(old)
        names = next(records)
        places = [names.index(name) if name in names else -1 for name in _fields(header)]
        prediction = names.index(b"prediction")
        new.write(header)
        for cells in records:
            cells.append(b"0" if cells[prediction] else b"")
            new.write(b",".join([cells[place] for place in places]) + b"\n")


def has_more_classes(path: Path, header: bytes) -> bool:
    """Whether a file has this header, but for more probabilities."""
    with path.open("rb") as file:
        names, own = next(_records(file), []), _fields(header)
    more = [name for name in names if name not in own]
    is_rest_same = [name for name in names if name in own] == own
    return bool(more) and is_rest_same and all(re.match(rb'"?p_', name) for name in more)


def _records(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Fields as they are spelt. A last record that a crash has cut short is left out."""
    record = b""
    for line in lines:
        record += line
        if record.endswith(b"\n") and record.count(b'"') % 2 == 0:
            yield _fields(record)
            record = b""


def _fields(record: bytes) -> list[bytes]:
    return _FIELD.findall(record) if b'"' in record else record[:-1].split(b",")
