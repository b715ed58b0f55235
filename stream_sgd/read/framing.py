"""One input's bytes, cut into pieces of whole records that any thread can parse."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType

from stream_sgd.errors import UsageError, quoted
from stream_sgd.read.formats import scanner, torn
from stream_sgd.read.formats.csv import later_headers
from stream_sgd.read.formats.csv.columns import BOM
from stream_sgd.read.formats.scanner import LONGEST_RECORD, ORPHANED, OVERLONG, START, TORN, Records
from stream_sgd.read.formats.sniffing import check_text, format_of
from stream_sgd.read.layout.infer import HEAD_ROWS, Inference
from stream_sgd.read.layout.layout import Layout
from stream_sgd.read.settings import Format
from stream_sgd.read.sources.paths import is_rotated
from stream_sgd.read.sources.positions import Position
from stream_sgd.read.sources.source import Cursor, Input, Piece
from stream_sgd.read.sources.streams import File, Pipe, Rewritten

BLOCK_BYTES, BLOCK_CELLS = 2_000_000, 300_000  # A block ends at whichever comes first.
BLOCK_BYTES_PER_COLUMN = 1 << 14  # Each column has a cost per block, so wide tables get more.
GROUP_SAVING = 64  # That cost is this many times less for a column in a group.
LARGEST_BLOCK = LARGEST_HEAD = 16 << 20
FIRST_READ = 1 << 18
HEAD_LINES = HEAD_ROWS + 100

_LINE_END = re.compile(rb"\r\n?|\n")
_imported = cache(import_module)

log = logging.getLogger(__name__)


def reader_of(text_format: Format) -> ModuleType:
    """The module with a text format's `read_head` and `parse`."""
    return _imported(f"stream_sgd.read.formats.{text_format.replace('excel', 'csv')}")


class Framer:
    """Frames one stream. Call `open` until it is true, and `pieces` whenever there may be more."""

    def __init__(self, stream: File | Pipe, inference: Inference, start: Position) -> None:
        self.stream, self.position, self._inference = stream, start, inference
        self.input: Input  # Set by `open`, or by `resume` with a layout.
        self._buffer = b""
        self._skipped_line: Records | None = None  # A bad line that is being passed over.
        self._before_skipped_line = start
        self._is_mid_line = False

    @property
    def has_half_a_line(self) -> bool:
        return bool(self._buffer.strip() or self._skipped_line)

    def fill_head(self) -> bool:
        """Read as much of the head as has arrived. Returns whether the head is complete."""
        while len(self._buffer) < LARGEST_HEAD and scanner.count_lines(self._buffer) <= HEAD_LINES:
            if not self._fill(max(len(self._buffer), FIRST_READ)):
                return False
        return True

    def open(self, final: bool) -> bool:
        """Infer the layout from what has been read. Returns False if it needs more input."""
        try:
            return self._open(final)
        except UsageError as error:
            target = self._inference.roles.target
            sheet = isinstance(self.stream, File) and target and self.stream.sheet_with(target)
            if not sheet:
                raise
            raise UsageError(
                f"{error}\nThe sheet {quoted(sheet)} has it: set source.sheet."
            ) from None

    def _open(self, final: bool) -> bool:
        starts = scanner.line_starts(self._buffer)
        is_whole = final and len(starts) <= HEAD_LINES + 1 and len(self._buffer) < LARGEST_HEAD
        head = self._buffer if is_whole else self._buffer[: starts[: HEAD_LINES + 1][-1]]
        check_text(head, self.stream, self._inference.source)
        reader = reader_of(text_format := format_of(head, self.stream, self._inference.source))
        found = reader.read_head(head, final, self._inference) if head.strip() else None
        if found is None:
            if len(self._buffer) >= LARGEST_HEAD or len(starts) > HEAD_LINES:
                raise UsageError(
                    f"{self.stream.name} has no table in its first {HEAD_LINES:,} lines or "
                    f"{LARGEST_HEAD >> 20} MB. A line may have {LONGEST_RECORD >> 20} MB at most."
                )
            return False
        layout = self._inference.choose_columns(replace(found.layout, format=text_format))
        start, length = found.first_row
        if other := self._other_header(head, len(head), layout, start):
            head, is_whole = head[:other], False
        scanned = scanner.scan(head[start:], layout.framing, is_whole)
        rows = scanned._replace(table=scanned.table[:HEAD_ROWS])
        first = next((name for name in layout.names if name), None)
        raw = reader.parse(head[start:], rows, replace(layout, totals_in=first))
        layout = self._inference.infer(layout, raw, is_whole and len(scanned.table) <= HEAD_ROWS)
        self.input = Input(self._inference, replace(layout, labels=torn.whole_labels(head, layout)))
        if not self.position.header_at:
            first_row = self.position.offset + start, max(length, 1)
            self.position = replace(self.position, first_row=first_row)
        self._take(start)
        return True

    def resume(self, position: Position, layout: Layout | None = None) -> None:
        """Go on from a position in this file. Give its `layout` if `open` has not been called."""
        assert isinstance(self.stream, File) and isinstance(position.tail, bytes)
        file, tail = self.stream, position.tail
        if layout:
            self.input = Input(self._inference, layout)
        elif position.header_at:
            file.seek(position.header_at)
            self.position, self._buffer = replace(position, offset=position.header_at), b""
            self._open_again(self._inference.earlier, final=True)
        file.seek(position.offset)
        if not file.is_finished and file.read_at(position.offset - len(tail), len(tail)) != tail:
            raise Rewritten
        self.position, self._buffer = position, b""
        self._is_mid_line = position.tail[-1:] not in b"\n"

    def pieces(self, keep_reading: Callable[[], bool] = lambda: True) -> Iterator[Piece]:
        """Every complete record that is there now."""
        size = self._block_bytes(self.input.layout)
        while True:
            while piece := self._cut():
                yield piece
            if not keep_reading() or not self._fill(size):
                return

    def last_piece(self, provisional: bool) -> Piece:
        """What is left when the input has ended: a line with no line end, or nothing."""
        if self._other_header(self._buffer, len(self._buffer), self.input.layout) == 0:
            self._open_again(self.input.latest_layout(), final=True)
        was_rotated = is_rotated(Path(self.stream.name))
        if not self._skipped_line and torn.is_torn(
            self._buffer, self._tail, self.input.layout, was_rotated
        ):
            self._skip_line(TORN)
        if self._skipped_line:
            self._take(len(self._buffer))
            return self._end_skipped_line(provisional)
        scanned = scanner.scan(self._buffer, self.input.layout.framing)
        return self._piece(len(self._buffer), scanned, provisional and len(scanned.table) > 0)

    def cut_off(self) -> Iterator[Piece]:
        """The buffered lines of a pipe when the run stops. An unfinished one is a bad row."""
        if not self._skipped_line:
            whole = self._buffer[: self._buffer.rfind(b"\n") + 1]
            yield self._piece(len(whole), scanner.scan(whole, self.input.layout.framing))
        if self.has_half_a_line:
            self._skip_line(scanner.CUT_OFF)
            yield self.last_piece(provisional=False)

    def finish_line(self, seconds: float) -> None:
        """Read a pipe's current line to its end and no further, if it comes soon."""
        assert isinstance(self.stream, Pipe)
        while self._buffer[-1:] not in b"\n" and self.stream.wait(seconds) and self._fill(1):
            pass

    def _block_bytes(self, layout: Layout) -> int:
        columns = len(layout.names)
        for_cells = BLOCK_CELLS * max(self.position.first_row[1] // max(columns, 1), 3)
        apart = columns if layout.format == "jsonl" else len(layout.places)
        for_columns = BLOCK_BYTES_PER_COLUMN * (apart + columns // GROUP_SAVING)
        return min(max(min(BLOCK_BYTES, for_cells), for_columns), LARGEST_BLOCK)

    def _fill(self, size: int) -> bool:
        data = self.stream.read(size)
        self._buffer += data
        if self._buffer.startswith(b"\0"):
            if not self._tail.endswith(b"\0"):
                log.warning(f"{self.stream.name}: skipping NUL bytes, as a truncation leaves them.")
            self._take(len(self._buffer) - len(self._buffer.lstrip(b"\0")))
        return bool(data)

    def _take(self, length: int) -> bytes:
        data, self._buffer = self._buffer[:length], self._buffer[length:]
        self.position = self.position.after(data)
        return data

    def _cut(self) -> Piece | None:
        if self._is_mid_line and self._buffer:
            self._is_mid_line = False
            if line_end := _LINE_END.match(self._buffer):
                self._take(line_end.end())
            elif self.position.tail[-1:] not in (b"\r", b"\0"):
                self._skip_line(ORPHANED)
        if self._skipped_line:
            line_end = _LINE_END.search(self._buffer)
            self._take(line_end.end() if line_end else len(self._buffer))
            self._is_mid_line = bool(line_end and line_end[0] == b"\r")
            return self._end_skipped_line(provisional=False) if line_end else None

        buffer, framing, scanned = self._buffer, self.input.layout.framing, None
        if framing.needs_scan(buffer) or not _has_short_lines(buffer):
            scanned = scanner.scan(buffer, framing, final=False)
            length = scanned.length
        else:
            length = buffer.rfind(b"\n") + 1
            length = max(length, buffer.rfind(b"\r", length, -1) + 1)
        other = self._other_header(buffer, length, self.input.layout)
        if other == 0:
            return (
                self._cut() if self._open_again(self.input.latest_layout(), final=False) else None
            )
        if length:
            rescanned = scanner.scan(buffer[:other], framing) if other else scanned
            return self._piece(other or length, rescanned)
        if len(buffer) > LONGEST_RECORD and not _LINE_END.search(buffer, 0, LONGEST_RECORD + 1):
            self._skip_line(OVERLONG)
            return self._cut()
        return None

    def _other_header(self, data: bytes, stop: int, layout: Layout, start: int = 0) -> int | None:
        """The offset of a record that is a header other than the layout's."""
        first = start
        while layout.header and (at := later_headers.find(data, stop, layout, start)) is not None:
            # It may be a line inside a quoted field.
            records = scanner.scan(data[first:stop], layout.framing).table[:, START] + first
            if ((at <= records) & (records <= at + len(BOM))).any():
                return at
            start = at + 1
        return None

    def _open_again(self, earlier: Layout | None, final: bool) -> bool:
        """Take the header at the buffer's start as that of a new file."""
        source, before = replace(self._inference.source, skip_rows=None), self.position
        self._inference = replace(self._inference, source=source, earlier=earlier)
        if isinstance(self.stream, File):
            self.fill_head()
        self.position = replace(before, header_at=before.offset)
        if not (is_open := self.open(final)):
            self.position = before
        return is_open

    @property
    def _tail(self) -> bytes:
        return self.position.tail if isinstance(self.position.tail, bytes) else b""

    def _piece(self, length: int, scanned: Records | None, provisional: bool = False) -> Piece:
        start = self.position
        return self._piece_since(start, self._take(length), scanned, provisional)

    def _skip_line(self, status: int) -> None:
        self._skipped_line = scanner.one_bad_line(self._buffer, status)
        self._before_skipped_line = self.position

    def _end_skipped_line(self, provisional: bool) -> Piece:
        scanned, self._skipped_line = self._skipped_line, None
        return self._piece_since(self._before_skipped_line, b"", scanned, provisional)

    def _piece_since(
        self, start: Position, data: bytes, scanned: Records | None, provisional: bool
    ) -> Piece:
        parse = partial(reader_of(self.input.layout.format).parse, data, scanned)
        if isinstance(self.stream, Pipe) or not self.position.has_a_row:
            return Piece(self.input, parse, start.line, provisional=provisional)
        self.position = replace(self.position, modified=self.stream.stat().st_mtime)
        starts, last = cache(lambda: scanner.line_starts(data)), start

        def cursor_before(line: int) -> Cursor:
            nonlocal last  # Blocks are cut from front to back, so go on from the last cut.
            last = last if last.line < line else start
            end = starts()[line - 1 - start.line]
            last = last.after(data[last.offset - start.offset : end])
            return last.cursor if last.prefixes or last.offset > start.first_row[0] else {}

        cursor = self.position.cursor
        return Piece(self.input, parse, start.line, cursor, cursor_before, provisional)


def _has_short_lines(data: bytes) -> bool:
    """A quick check that no line is too long: every LONGEST_RECORD / 2 bytes have a line end."""
    half = LONGEST_RECORD // 2
    return all(_LINE_END.search(data, at, at + half) for at in range(0, len(data) - half + 1, half))
