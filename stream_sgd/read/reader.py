"""Blocks in order, framed on one thread and parsed on others, a few ahead of whoever takes them."""

import logging
import os
import queue
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stream_sgd import arrow
from stream_sgd.errors import LimitError, quoted
from stream_sgd.read import cells
from stream_sgd.read.block import BadRow, Block
from stream_sgd.read.follow import Follower
from stream_sgd.read.layout import Column, Layout, Raw
from stream_sgd.read.pieces import Input, Piece
from stream_sgd.read.sources import Inputs, read_files, read_pipe
from stream_sgd.read.streams import is_pipe
from stream_sgd.values import MOST_COLUMNS, name_key

MOST_THREADS = 6  # More would only wait for the learner.
TICK_SECONDS = 0.25

log = logging.getLogger(__name__)


class Parsed(NamedTuple):
    layout: Layout
    raw: Raw
    converted: cells.Converted


def usable_cores() -> int:
    """The cores that this process may run on, and that its container has the quota for."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    return cores


class Reader:
    """Starts reading at once. Close it, or use it in a `with`, to end its threads."""

    def __init__(self, inputs: Inputs, wake: threading.Event | None = None) -> None:
        self.inputs, self.wake = inputs, wake or threading.Event()
        threads = min(usable_cores(), MOST_THREADS)
        self._pool = ThreadPoolExecutor(threads, "parse")
        self._queue: queue.Queue[tuple[Piece, Future[Parsed]] | BaseException | None]
        self._queue = queue.Queue(2 * threads)
        self._known: dict[str, Column] = {}
        self._checked: Input | None = None
        self.ended = False
        self._thread = threading.Thread(target=self._frame, name="frame", daemon=True)
        self._thread.start()

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __iter__(self) -> Iterator[Block | None]:
        """Every block; and None now and then while the input is quiet."""
        while not self.ended:
            block = self.take(TICK_SECONDS)
            if not self.ended:
                yield block

    def take(self, seconds: float) -> Block | None:
        """The next block, if it comes within so long."""
        try:
            item = self._queue.get(timeout=seconds)
        except queue.Empty:
            return None
        if isinstance(item, tuple):
            return self._to_block(item[0], self._settled(item[0], item[1].result()))
        self.ended = True
        if item is not None:
            raise item
        return None

    def close(self) -> None:
        if not self.ended:
            self.inputs.stop.set()
            while isinstance(self._queue.get(), tuple):
                pass
            self.ended = True
        self._pool.shutdown(cancel_futures=True)

    def _frame(self) -> None:
        source, outcome = self.inputs.source, None
        try:
            if is_pipe(str(source.path)):
                pieces = read_pipe(self.inputs)
            else:
                pieces = (
                    Follower(self.inputs).pieces() if source.follow else read_files(self.inputs)
                )
            with closing(pieces):
                for piece in pieces:
                    self._queue.put((piece, self._pool.submit(self._parse, piece)))
                    self.wake.set()
        except BaseException as error:
            outcome = error
        self._queue.put(outcome)
        self.wake.set()

    def _parse(self, piece: Piece, blank_before: dict[str, int] | None = None) -> Parsed:
        layout = piece.input.layout
        raw = piece.parse(layout)
        for name, row in (blank_before or {}).items():
            earlier = arrow.from_numpy(np.arange(len(raw.lines)) < row)
            raw.columns[name] = arrow.blank_out(raw.columns[name], earlier)
        return Parsed(
            layout, raw, cells.convert(raw, layout, self.inputs.source, self.inputs.roles)
        )

    def _settled(self, piece: Piece, parsed: Parsed) -> Parsed:
        """Kinds are settled here, in order, so a block that was parsed ahead may be redone."""
        opened = piece.input
        if opened is not self._checked:
            self._checked = opened
            differing = {
                name: known
                for name, column in opened.layout.columns.items()
                if (known := self._known.get(name_key(name))) and known.kind != column.kind
            }
            opened.layout = opened.layout.with_columns(differing) if differing else opened.layout
            self._known |= {k: c for k, c in opened.layout.by_key.items() if c.kind}
        if parsed.layout is not opened.layout:
            parsed = self._parse(piece)
        firsts = parsed.converted.unsettled
        if firsts or parsed.raw.types.keys() - parsed.layout.types.keys():
            opened.layout = self._with_first_values(opened, parsed.raw, firsts)
            chosen = firsts.keys() & opened.layout.columns.keys()
            parsed = self._parse(piece, {name: firsts[name][0] for name in chosen})
        return parsed

    def _with_first_values(
        self, opened: Input, raw: Raw, firsts: dict[str, tuple[int, str]]
    ) -> Layout:
        layout, settler, columns = opened.layout, opened.settler, {}
        for name, (_, value) in firsts.items():
            if column := layout.columns.get(name) or settler.choose(name):
                column = settler.settle_column(
                    column, Counter([value]), layout.style, name in raw.worded
                )
                columns[name] = column
                if column.kind:
                    self._known[name_key(name)] = column
                    log.info(f"Column {quoted(name)} has its first value, and is {column.kind}.")
        names = tuple(dict.fromkeys([*layout.names, *firsts]))
        if len(names) > MOST_COLUMNS:
            raise LimitError(f"{settler.file} has over {MOST_COLUMNS:,} keys, which is the most.")
        return replace(layout, names=names, types={**raw.types, **layout.types}).with_columns(
            columns
        )

    def _to_block(self, piece: Piece, parsed: Parsed) -> Block:
        layout, raw, (table, targets, labels, weights, ids, problems, _) = parsed
        file, lines = piece.input.settler.file, raw.lines + piece.lines_before + 1
        return Block(
            layout=layout,
            table=table,
            targets=targets,
            labels=labels,
            weights=weights,
            ids=ids,
            file=file,
            lines=lines,
            bad={
                row: BadRow(file, int(lines[row]), problems[row], raw.text_of(row))
                for row in sorted(problems)
            },
            text_of=lambda line: raw.text_of(int(np.searchsorted(lines, line))),
            position=piece.position,
            position_before=piece.position_before,
            read_at=piece.read_at,
            provisional=piece.provisional,
        )
