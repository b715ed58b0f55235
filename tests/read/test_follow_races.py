"""The follower against a writer that may act between any two of its system calls.

Both run on one thread, so a seed gives an interleaving that real threads would meet only rarely.
"""

import gzip
import os
import random
import shutil
import threading
from contextlib import closing
from pathlib import Path

import pytest

from stream_sgd.data import column_groups
from stream_sgd.read.parser import Parser
from stream_sgd.read.settings import Roles, SourceSettings
from stream_sgd.read.sources.follow.follower import Follower
from stream_sgd.read.sources.source import advance
from tests.support import append

HEADER = b"x,y\n"
HARD_SEEDS = 703, 1_203, 1_772, 1_912, 2_041  # A short copy is read before its original.
QUIET_LOOKS = 5  # That the follower gets, once the writer has finished.


class Writer:
    """Writes numbered rows and rotates them as logrotate does, one system call at a time."""

    def __init__(self, feed, rng):
        self.feed, self.rng, self.rows = feed, rng, 0
        feed.write_bytes(HEADER + self.next_rows(3))

    def next_rows(self, count):
        self.rows += count
        return b"".join(b"%d,1\n" % row for row in range(self.rows - count, self.rows))

    def steps(self):
        for _ in range(10):
            yield from self.write(self.feed, self.next_rows(self.rng.choice([0, 1, 5, 300])))
            action = self.rng.choice(["nothing", "rename", "copytruncate", "compress"])
            if action == "compress":
                yield from self.compress()
            elif action != "nothing":
                yield from self.rotate(copy=action == "copytruncate")

    def write(self, path, data):
        cut = self.rng.randrange(len(data) + 1)
        for part in b"", data[:cut], data[cut:]:
            yield append(path, part)

    def rotated(self):
        return sorted(self.feed.parent.glob("feed.csv.*"), key=lambda p: -int(p.suffixes[1][1:]))

    def rotate(self, copy):
        for old in self.rotated():
            _, count, *packed = old.suffixes
            yield old.rename(f"{self.feed}.{int(count[1:]) + 1}{''.join(packed)}")
        if copy:
            yield from self.write(f"{self.feed}.1", self.feed.read_bytes())
            yield os.truncate(self.feed, 0)
        else:
            yield self.feed.rename(f"{self.feed}.1")
        yield from self.write(self.feed, HEADER)

    def compress(self):
        for path in self.rotated():
            if path.suffix != ".gz":
                yield from self.write(f"{path}.gz", gzip.compress(path.read_bytes()))
                yield shutil.copystat(path, f"{path}.gz")
                yield path.unlink()


class Interleaver(threading.Event):
    """Stands in for the follower's stop event, so that its waits are the writer's turns too."""

    def __init__(self, steps, rng):
        super().__init__()
        self.steps, self.rng, self.is_busy, self.quiet_looks = steps, rng, True, 0
        self.chance, self.most = rng.choice([(0.01, 60), (0.05, 15), (0.3, 2)])

    def turn(self):
        if not self.is_busy:
            self.is_busy = True  # The writer's own calls give no turns.
            for _ in range(self.rng.randint(1, self.most)):
                self.quiet_looks += next(self.steps, "done") == "done" and not self.quiet_looks
            self.is_busy = False

    def before(self, call):
        def interleaved(*arguments, **options):
            if not self.is_busy and self.rng.random() < self.chance:
                self.turn()
            return call(*arguments, **options)

        return interleaved

    def wait(self, timeout=None):
        self.quiet_looks += bool(self.quiet_looks)
        self.turn()
        if self.quiet_looks > QUIET_LOOKS:
            self.set()
        return self.is_set()


@pytest.mark.parametrize("pattern", ["feed.csv", "feed.csv*"])
@pytest.mark.parametrize("seed", [*range(int(os.environ.get("RACES", "150"))), *HARD_SEEDS])
def test_every_row_is_read_once_and_in_order(tmp_path, monkeypatch, seed, pattern):
    rng = random.Random(seed)
    writer = Writer(Path(tmp_path, "feed.csv"), rng)
    turns = Interleaver(writer.steps(), rng)
    for share in "LISTING_SHARE", "EAGER_LISTING_SHARE":
        monkeypatch.setattr(f"stream_sgd.read.sources.follow.poller.{share}", float("inf"))
    for name in "open", "pread", "stat", "fstat", "scandir", "listdir":
        monkeypatch.setattr(os, name, turns.before(getattr(os, name)))

    settings, read, cursor = SourceSettings(path=str(tmp_path / pattern), follow=True), [], {}
    parser = Parser()
    while not turns.is_set():
        source = Follower(settings, Roles(task="regression", target="y"), dict(cursor), stop=turns)
        with closing(source.pieces()) as pieces:
            for piece in pieces:
                block = next(parser.blocks(piece, parser.parse(piece)))
                assert not block.bad
                read += column_groups.columns(block.table)["x"].to_pylist() if len(block) else []
                advance(cursor, block.cursor)
                turns.is_busy = False  # The writer starts after the reader.
                if rng.random() < 0.1:
                    break  # A crash, and a resume from this piece.
        assert source.gaps == 0
    assert read == list(range(writer.rows))
