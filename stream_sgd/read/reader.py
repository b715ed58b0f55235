"""Blocks in order, framed on one thread and parsed on others, a few ahead of whoever takes them."""

import os
import queue
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from stream_sgd.read.block import Block
from stream_sgd.read.parser import Parsed, Parser, Prepare
from stream_sgd.read.settings import Roles, SourceSettings
from stream_sgd.read.sources.files import FileSource
from stream_sgd.read.sources.follow.follower import Follower
from stream_sgd.read.sources.pipe import PipeSource
from stream_sgd.read.sources.source import Piece, Source
from stream_sgd.read.sources.streams import is_pipe

MOST_THREADS = 6  # More would only wait for the learner.
TICK_SECONDS = 0.25
KEPT_BYTES = 60 << 20
DATASET = "**/*.parquet"  # What a folder stands for.


def usable_cores() -> int:
    """The cores that this process may run on, and that its container has the quota for."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    return cores


def open_source(settings: SourceSettings, roles: Roles, **options: Any) -> Source:
    """The source that `settings` name. Nothing is read yet. `options` are fields of Source."""
    folder = Path(str(settings.path))
    if folder.is_dir() and any(folder.glob(DATASET)):
        settings = replace(settings, path=str(folder / DATASET))
    if is_pipe(str(settings.path)):
        return PipeSource(settings, roles, **options)
    return (Follower if settings.follow else FileSource)(settings, roles, **options)


@dataclass
class Job:
    piece: Piece
    parsed: Future[Parsed]
    is_taken: threading.Event = field(default_factory=threading.Event)


class Reader(AbstractContextManager["Reader"]):
    """Starts reading at once. Close it, or use it in a `with`, to end its threads.

    Whoever takes the blocks has a core of its own, and helps to parse when it would have to wait.
    """

    def __init__(
        self, source: Source, prepare: Prepare | None = None, wake: threading.Event | None = None
    ) -> None:
        self.source, self.wake = source, wake or threading.Event()
        # glibc keeps up to twice the largest allocation that has been freed. Freeing a large one
        # makes it reuse each block's memory, instead of page-faulting new memory in.
        np.empty(KEPT_BYTES // 2, np.uint8)
        threads = min(max(usable_cores() - 1, 1), MOST_THREADS)
        self._pool = ThreadPoolExecutor(threads, "parse")
        self._queue: queue.Queue[Job | BaseException | None] = queue.Queue(threads + 2)
        self._jobs: deque[Job] = deque()  # The jobs in the queue, as a Queue cannot be iterated.
        self._parser = Parser(prepare, source.start)
        self._blocks: Iterator[Block] = iter(())  # What is left of a piece.
        self._job: Job | None = None
        self.ended = False
        self._thread = threading.Thread(target=self._frame, name="frame", daemon=True)
        self._thread.start()

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __iter__(self) -> Iterator[Block | None]:
        """Every block; and None now and then while the input is quiet."""
        while not self.ended:
            block = self.take(TICK_SECONDS)
            if not self.ended:
                yield block

    def take(self, seconds: float) -> Block | None:
        """The next block, or None if none comes within `seconds`."""
        if (block := next(self._blocks, None)) is not None:
            return block
        if self._job:
            self._job.is_taken.set()
        try:
            item = self._queue.get(timeout=seconds)
        except queue.Empty:
            return None
        if isinstance(item, Job):
            self._job = item
            self._help_until_done(item)
            self._blocks = self._parser.blocks(item.piece, item.parsed.result())
            return next(self._blocks)
        self.ended = True
        if item is not None:
            raise item
        return None

    def close(self) -> None:
        if not self.ended:
            self.source.stop.set()
            if self._job:
                self._job.is_taken.set()
            while isinstance(job := self._queue.get(), Job):
                job.is_taken.set()
            self.ended = True
        self._pool.shutdown(cancel_futures=True)

    def _help_until_done(self, wanted: Job) -> None:
        self._jobs.popleft()
        for job in wanted, *self._jobs.copy():
            if not wanted.parsed.done() and job.parsed.cancel():
                job.parsed = Future()
                try:
                    job.parsed.set_result(self._parser.parse(job.piece))
                except Exception as error:  # It is raised when this job's block is taken.
                    job.parsed.set_exception(error)

    def _frame(self) -> None:
        outcome = None
        try:
            with closing(self.source.pieces()) as pieces:
                for piece in pieces:
                    job = Job(piece, self._pool.submit(self._parser.parse, piece))
                    piece.input.is_parsed = job.is_taken
                    self._jobs.append(job)
                    self._queue.put(job)
                    self.wake.set()
        except BaseException as error:
            outcome = error
        self._queue.put(outcome)
        self.wake.set()
