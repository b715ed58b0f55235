"""Files of predictions and rejects, which hold each row once however often a run is resumed."""

import logging
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from stream_sgd.checkpoint import archive
from stream_sgd.data import arrow
from stream_sgd.data.batch import BadRow
from stream_sgd.errors import UsageError, writing
from stream_sgd.pipeline.output import columns, lines
from stream_sgd.read.sources.positions import digest

REJECTS_HEADER = b"file,line,reason,text\n"
CLAIMED_BYTES = 256

log = logging.getLogger(__name__)

Claim = dict[str, Any]  # A checkpoint's note of an output file: its path, length and last bytes.


class OutputFile:
    """A file that is only appended to, and on resuming is cut back to its checkpoint's length.

    A run saves its Claim before it creates the file, so it only ever truncates a file of its own.
    """

    def __init__(self, path: Path, header: bytes, claim: Claim | None, restart: bool) -> None:
        self.path, self._header = path, header
        self._length, self._descriptor = 0, -1
        size = path.stat().st_size if path.exists() else 0
        if claim and size and self._holds(claim, size, header[:4] if restart else header):
            self._length = 0 if restart else claim["length"]
        elif size or path.is_dir():
            raise UsageError(
                f"{path} is there already, and is not as this run left it. It will not be "
                "overwritten: move it away, or have the run write elsewhere."
            )
        elif claim and claim["length"] > len(header) and not restart:
            log.warning(f"{path} has been moved or emptied. Starting a new one.")
        self._last = self._read(max(0, self._length - CLAIMED_BYTES), self._length)

    def open(self) -> None:
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            if os.fstat(self._descriptor).st_size > self._length:
                os.ftruncate(self._descriptor, self._length)
            archive.sync_folder(self.path.parent)
        if not self._length:
            self.write(self._header)

    def write(self, data: bytes) -> None:
        with writing(self.path):
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]
        self._length += len(data)
        self._last = (self._last + data[-CLAIMED_BYTES:])[-CLAIMED_BYTES:]

    def change_header(self, header: bytes) -> None:
        """If the run crashes before its next checkpoint, the resume changes it back."""
        self._follow_move()
        columns.rewrite(self.path, header)
        self.close()
        self._header, self._length = header, self.path.stat().st_size
        self._last = self._read(max(0, self._length - CLAIMED_BYTES), self._length)
        self.open()

    def sync(self) -> Claim:
        """Put all that has been written on the disk, and describe it for a checkpoint."""
        if self._descriptor >= 0:
            with writing(self.path):
                os.fsync(self._descriptor)
            self._follow_move()
        return {"length": self._length, "last": digest(self._last)}

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)

    def _follow_move(self) -> None:
        """If the file has been renamed, as logrotate does, go on in a new one."""
        stat = self.path.stat() if self.path.exists() else None
        if not (stat and (stat.st_size or os.path.samestat(stat, os.fstat(self._descriptor)))):
            self.close()
            self._length, self._last = 0, b""
            self.open()

    def _holds(self, claim: Claim, size: int, start: bytes) -> bool:
        """Whether the file starts with its header, and has the claimed bytes."""
        start = start or b'{"row": '
        last = self._read(max(0, claim["length"] - CLAIMED_BYTES), claim["length"])
        has_header = start.startswith(self._read(0, min(size, len(start))))
        return has_header and digest(last) == claim["last"]

    def _read(self, start: int, stop: int) -> bytes:
        if stop == 0:
            return b""
        with self.path.open("rb") as file:
            file.seek(start)
            return file.read(stop - start)


class OutputStream:
    """Stdout, a FIFO or a device, which cannot take anything back."""

    def __init__(self, path: Path | None, header: bytes, on_closed: Callable[[], None]) -> None:
        self._path, self._header, self._on_closed = path, header, on_closed
        self._is_closed = False

    def open(self) -> None:
        with writing(self._path or "stdout"):
            self._file = self._path.open("wb") if self._path else sys.stdout.buffer
        self.write(self._header)

    def write(self, data: bytes) -> None:
        try:
            if not self._is_closed:
                with writing(self._path or "stdout"):
                    self._file.write(data)
                    self._file.flush()
        except BrokenPipeError:
            self._is_closed = True
            self._on_closed()

    def close(self) -> None:
        if self._path and hasattr(self, "_file"):
            with suppress(BrokenPipeError):
                self._file.close()


def starts_as_predictions(path: Path) -> bool:
    with path.open("rb") as file:
        line = file.readline(1 << 16)
    return line.startswith((b"row,", b'{"row": ')) and b"prediction" in line


def reject_lines(rows: Iterable[BadRow]) -> bytes:
    cells = (arrow.from_strings(map(str, column)) for column in zip(*rows, strict=True))
    return lines.csv_lines(map(lines.csv_text, cells))
