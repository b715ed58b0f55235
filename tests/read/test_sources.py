"""A new kind of source needs only to be a Source."""

from functools import partial

import numpy as np

from stream_sgd.data import arrow
from stream_sgd.read.layout.layout import Layout, Raw
from stream_sgd.read.sources.source import Input, Piece, Source
from tests.support import learnt_bits, linear_stream

ROWS = linear_stream(300).astype(str)


def parse(rows, _):
    columns = {name: arrow.from_strings(cells) for name, cells in rows.items()}
    return Raw(columns, np.arange(len(rows)), {}, str)


class Queue(Source):
    """Messages in memory, with an offset for a cursor."""

    end, acknowledged = 0, 0

    def pieces(self):
        inference = self.inference("queue")
        layout = inference.choose_columns(Layout("parquet", tuple(ROWS)))
        opened = Input(inference, inference.infer(layout, parse(ROWS, layout), is_whole=False))

        def cursor_before(line):
            return {"queue": {"offset": int(line) - 1}}

        for at in range(self.start.get("queue", {"offset": 0})["offset"], Queue.end, 50):
            messages = partial(parse, ROWS[at : at + 50])
            yield Piece(opened, messages, at, cursor_before(at + 51), cursor_before)

    def saved(self, cursor):
        Queue.acknowledged = cursor.get("queue", {"offset": 0})["offset"]


def test_it_is_resumed_from_its_own_cursor_and_hears_of_checkpoints(project, monkeypatch):
    expected = learnt_bits(project.learnt(ROWS).model)
    monkeypatch.setattr("stream_sgd.pipeline.run.open_source", Queue)
    run = project.pipeline()
    for Queue.end in 100, 300:
        assert run.run()["rows"]["read"] == Queue.acknowledged == Queue.end
    assert learnt_bits(run.model) == expected
