"""Bytes, as UTF-8 and uncompressed, from a file or a pipe."""

import codecs
import fcntl
import io
import os
import select
import stat
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from stream_sgd.errors import StreamSGDError, UsageError
from stream_sgd.read.settings import STDIN, SourceSettings
from stream_sgd.read.sources import archives
from stream_sgd.read.sources.paths import compression_of

PIPE_BYTES = 1 << 20
GATHER_SECONDS = 0.001  # A pipe that goes quiet for this long has delivered its block.
RECHECKED_BYTES = 1_024
PEEK_BYTES = 1 << 14
SKIP_BYTES = 4 << 20
WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
PARQUET_MAGIC = b"PAR1"

Read = Callable[[int], bytes]


class Rewritten(Exception):
    """The bytes that were last read are no longer in the file."""


class CutShort(StreamSGDError):
    """A compressed file that stops, or is damaged, before its end."""


def is_pipe(path: str) -> bool:
    """Whether a path is stdin, a FIFO or the like, which can be read only once."""
    with suppress(OSError):
        mode = Path(path).stat().st_mode if path != STDIN else 0
        return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))
    return False


def _open(path: Path | str) -> int:
    try:
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error


def _as_utf8(read: Read, settings: SourceSettings) -> Read:
    """Bytes that the codec refuses become invalid UTF-8, and so make bad rows."""
    if settings.is_utf8:
        return read
    decoder = codecs.getincrementaldecoder(settings.encoding)("stream_sgd.invalid")

    def transcode(size: int) -> bytes:
        while data := read(size):
            if text := decoder.decode(data):
                return text.encode(errors="surrogateescape")
        return b""

    return transcode


codecs.register_error("stream_sgd.invalid", lambda error: ("\udcff", getattr(error, "end", 0)))


class Pipe:
    """Stdin or a FIFO. `read` gives what has come, which may be nothing."""

    def __init__(self, path: str, settings: SourceSettings) -> None:
        self.name = "stdin" if path == STDIN else path
        self._descriptor = os.dup(0) if path == STDIN else _open(path)
        self.ended = False
        self.read = _as_utf8(self._gather, settings)
        with suppress(AttributeError, OSError):  # Linux alone can widen a pipe.
            fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, PIPE_BYTES)

    def wait(self, seconds: float) -> bool:
        """Whether data or the end of the pipe comes within `seconds`."""
        return bool(select.select([self._descriptor], [], [], seconds)[0])

    def close(self) -> None:
        os.close(self._descriptor)

    def _gather(self, size: int) -> bytes:
        parts: list[bytes] = []
        while size > 0 and not self.ended and self.wait(GATHER_SECONDS if parts else 0):
            parts.append(os.read(self._descriptor, size))
            size, self.ended = size - len(parts[-1]), not parts[-1]
            if len(parts[-1]) < io.DEFAULT_BUFFER_SIZE // 2:
                break  # The writer is slow, so pass its rows on without waiting for more.
        return b"".join(parts)


class File:
    """An open file, which stays readable when it is renamed or deleted."""

    def __init__(self, path: Path, settings: SourceSettings) -> None:
        self.path, self.name, self._settings = path, str(path), settings
        if path.is_dir():
            raise UsageError(f"{path} is a folder. For the files in it, use a glob: {path}/*.csv")
        self._descriptor = _open(path)
        self._codec = compression_of(path)
        magic = b"" if settings.format or self._codec == "zip" else os.pread(self._descriptor, 4, 0)
        self.is_workbook = settings.format == "excel" or magic in WORKBOOK_MAGIC
        self.is_parquet = settings.format == "parquet" or magic == PARQUET_MAGIC
        self._sheet: bytes | None = None
        self.limit = sys.maxsize  # Reading a plain file stops at this offset. A shard sets it.
        self._ahead, self._unpacking = b"", ExitStack()
        self._rewind()

    @property
    def is_finished(self) -> bool:
        """Whether it is of a kind that is written once and never appended to."""
        return bool(self._codec or self.is_workbook or self.is_parquet)

    @property
    def bytes_read(self) -> int:
        """How far reading has got, in the bytes on disk."""
        return os.lseek(self._descriptor, 0, os.SEEK_CUR) if self.is_finished else self._raw_offset

    def stat(self) -> os.stat_result:
        return os.fstat(self._descriptor)

    def is_quiet_for(self, seconds: float) -> bool:
        return time.time() - self.stat().st_mtime > seconds

    def read(self, size: int) -> bytes:
        """The next bytes, about `size` of them; none at the end, as it stands now."""
        data, self._ahead = self._ahead or self._read(size), b""
        self._offset += len(data)
        return data

    def read_at(self, offset: int, size: int) -> bytes:
        if self.is_plain:
            return os.pread(self._descriptor, size, offset)
        self.seek(offset)
        parts = []
        while size > 0 and (data := self.read(size)):
            parts.append(data[:size])
            self._put_back(data[size:])
            size -= len(data)
        return b"".join(parts)

    def seek(self, offset: int) -> None:
        if self.is_plain:
            start = max(0, offset - RECHECKED_BYTES)
            self._last_bytes = self.read_at(start, offset - start)
            self._raw_offset = self._offset = offset
            return
        if offset < self._offset:
            self._rewind()
        while self._offset < offset and (data := self.read(min(offset - self._offset, SKIP_BYTES))):
            self._put_back(data[len(data) - max(0, self._offset - offset) :])

    def next_line(self, offset: int) -> int:
        """The first offset from `offset` on that follows an LF, or else the end."""
        while data := self.read_at(offset - 1, io.DEFAULT_BUFFER_SIZE):
            if (found := data.find(b"\n")) >= 0:
                return offset + found
            offset += len(data)
        return self.stat().st_size

    def as_python_file(self) -> io.BufferedReader:
        file = os.fdopen(os.dup(self._descriptor), "rb")
        file.seek(0)
        return file

    def sheet_with(self, name: str) -> str | None:
        """In a workbook, another sheet that has this name among its first rows."""
        if not self.is_workbook:
            return None
        from stream_sgd.read.formats.excel import other_sheet_with

        with self.as_python_file() as file:
            return other_sheet_with(file, name, self._settings.sheet)

    def close(self) -> None:
        self._unpacking.close()
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    @property
    def is_plain(self) -> bool:
        """Whether its offsets are those on disk."""
        return self.is_parquet or (not self.is_finished and self._settings.is_utf8)

    def _put_back(self, data: bytes) -> None:
        self._ahead = data
        self._offset -= len(data)

    def _rewind(self) -> None:
        self._offset = self._raw_offset = 0
        self._ahead = self._last_bytes = b""
        self._read: Read
        if self.is_workbook:
            from stream_sgd.read.formats.excel import sheet_as_csv

            if self._sheet is None:
                with self.as_python_file() as file:
                    self._sheet = sheet_as_csv(file, self.name, self._settings.sheet)
            self._read = io.BytesIO(self._sheet).read
        elif self._codec:
            self._inflated: Any = None
            self._read = _as_utf8(self._inflate, self._settings)
        else:
            self._read = _as_utf8(self._read_on, self._settings)

    def _reopen(self) -> io.BufferedReader:
        self._unpacking.close()
        return self._unpacking.enter_context(self.as_python_file())

    def _inflate(self, size: int) -> bytes:
        try:
            self._inflated = self._inflated or archives.unpack(self.path, self._reopen)
            return bytes(self._inflated.read(size))
        except archives.ERRORS as error:
            raise CutShort(
                f"{self.name} is cut short or damaged ({error}). Copy it again, and run again."
            ) from error

    def _read_on(self, size: int) -> bytes:
        """Read, and then check the bytes before: in that order, no truncation can be missed."""
        at, seen = self._raw_offset, len(self._last_bytes)
        if size >= PEEK_BYTES:  # Read on to a line end, so that the framer need not copy the block.
            size += os.pread(self._descriptor, PEEK_BYTES, at + size).find(b"\n") + 1
        data = os.pread(self._descriptor, min(size, self.limit - at), at)
        if os.pread(self._descriptor, seen, at - seen) != self._last_bytes:
            raise Rewritten
        self._raw_offset += len(data)
        self._last_bytes = (self._last_bytes + data[-RECHECKED_BYTES:])[-RECHECKED_BYTES:]
        return data
