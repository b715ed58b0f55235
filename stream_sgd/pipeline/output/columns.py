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


def has_more_classes(path: Path, header: bytes, length: int) -> bool:
    """Whether it is a file of this header and length, to which `rewrite` has added classes."""
    with path.open("rb") as file:
        records, own = _records(file), _fields(header)
        names, length = next(records, []), length - len(header)
        more = [place for place, name in enumerate(names) if name not in own]
        if [name for name in names if name in own] != own or names[-1] != own[-1]:
            return False
        while more and length > 0 and len(cells := next(records, [])) == len(names):
            if any(cells[place] not in (b"0", b"") for place in more):
                return False
            length -= sum(len(cell) + 1 for place, cell in enumerate(cells) if place not in more)
    return (
        bool(more)
        and length in (0, -len(header))
        and all(re.match(rb'"?p_', names[n]) for n in more)
    )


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
