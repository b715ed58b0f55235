"""Stdin or a FIFO. It can be read only once, so it has no cursor."""

import logging
import time
from collections.abc import Generator
from contextlib import closing

from stream_sgd.read.framing import Framer
from stream_sgd.read.sources.positions import Position
from stream_sgd.read.sources.source import Piece, Source
from stream_sgd.read.sources.streams import Pipe

PAUSE_SECONDS = 0.25  # A pipe that is quiet for this long has delivered its head.
POLL_SECONDS = 0.1  # How often a wait checks whether it should stop.

log = logging.getLogger(__name__)


class PipeSource(Source):
    def pieces(self) -> Generator[Piece, None, None]:
        with closing(Pipe(str(self.settings.path), self.settings)) as pipe:
            framer = Framer(pipe, self.inference(pipe.name), Position(0, pipe.name))
            if not self._read_head(pipe, framer):
                return
            yield from framer.pieces(self.going)
            while not pipe.ended and self.going():
                began = time.monotonic()
                if pipe.wait(POLL_SECONDS):
                    yield from framer.pieces(self.going)
                self.caught_up_at = began
            if pipe.ended:
                yield framer.last_piece(provisional=False)
            else:
                framer.finish_line(PAUSE_SECONDS)
                yield from framer.pieces(lambda: False)
                yield from framer.cut_off()

    def _read_head(self, pipe: Pipe, framer: Framer) -> bool:
        """Wait until there is a layout. False if the pipe or the run ends first."""
        while True:
            while not (framer.fill_head() or pipe.ended) and self.going():
                if not pipe.wait(PAUSE_SECONDS):
                    break
            if framer.open(pipe.ended):
                return True
            if pipe.ended:
                log.warning(f"{pipe.name} ended before any row came.")
            while not pipe.ended and self.going() and not pipe.wait(POLL_SECONDS):
                pass
            if pipe.ended or not self.going():
                return False
