"""The steady model where the order of the rows is against it: sorted, flipped, grouped and late.

python -m benchmarks.losses.scenarios [FOLDER]

Each figure is a ratio of losses on rows that were not learnt, so 1 means that nothing was lost.
"""

import logging
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import stream_sgd
from benchmarks.harness import print_table
from benchmarks.losses import streams
from benchmarks.losses.steady import frozen_loss, learn
from benchmarks.tables import Table

HELD, DELAY = 200_000, 500


def rows_of(table):
    frame = pd.concat((batch.to_pandas() for batch in table.batches()), ignore_index=True)
    frame = frame.rename(columns={"y": "target"})
    return frame[:-HELD], frame[-HELD:]


def loss_after(rows, held, live=False, **keys):
    return frozen_loss(learn("classification", rows, **keys)[2 if live else 1], held)


def long_streams():
    for name, table in [
        ("3M rows of 20 numbers", Table(3_200_000)),
        ("2M rows of 20 numbers, 10 classes", Table(2_200_000, classes=10)),
        ("3M click rows, a million categories", Table(3_200_000, numbers=13, categories=26)),
    ]:
        rows, held = rows_of(table)
        _, steady, live = learn("classification", rows)
        shuffled = frozen_loss(steady, held)
        yield f"{name}: shuffled", "the live model", shuffled / frozen_loss(live, held)
        by_class = loss_after(rows.sort_values("target", kind="stable"), held)
        yield f"{name}: sorted by class", "shuffled", by_class / shuffled


def feeds():
    rows, held = rows_of(Table(600_000))
    for count in 20_000, 300_000:
        clean, burst = loss_after(rows[:count], held, order="time"), rows[: count + 100].copy()
        burst.loc[count:, "target"] ^= 1
        yield (
            f"100 flipped labels after {count:,}",
            "none",
            loss_after(burst, held, order="time") / clean,
        )
    rare = [part[(part.target == 0) | (part.index % 20 == 0)] for part in (rows, held)]
    clean = loss_after(*rare, order="time")
    for day in 500, 5_000, 50_000:
        days = np.arange(len(rare[0])) // day
        grouped = rare[0].iloc[np.lexsort((-rare[0].target, days))]
        yield (
            f"5% positives, first in each day of {day:,}",
            "mixed",
            loss_after(grouped, rare[1], order="time") / clean,
        )
    flipped, held = (part.assign(target=1 - part.target) for part in (rows[300_000:], held))
    for count in 6_000, 15_000:
        served = loss_after(pd.concat([rows[:300_000], flipped[:count]]), held, order="time")
        yield (
            f"{count:,} rows after a flip at 300,000",
            "a new model",
            served / loss_after(flipped[:count], held),
        )


def on_arrival(path):
    """With each label DELAY rows late: the losses of the blend, each model, and the baseline."""
    table = pd.read_csv(path, dtype=str).rename_axis("_id").reset_index()
    labels = table[["_id", "target"]].set_axis(table.index + DELAY + 0.5)
    feed = pd.concat([table.assign(target=None), labels]).sort_index(kind="stable")
    with tempfile.TemporaryDirectory() as folder:
        feed.to_csv(source := Path(folder, "feed.csv"), index=False)
        pipeline = Path(folder, "pipeline.yaml")
        pipeline.write_text(f"task: {streams.task_of(path)}\ntarget: target\nid: _id\n")

        def run(live=False):
            return stream_sgd.run(pipeline, source=source, fresh=True, live=live)

        blend, live = run(), run(live=True)
        with mock.patch("stream_sgd.pipeline.labels.blend.Share.value", 0.0):
            steady = run()
    found = blend["metrics"], steady["metrics"], live["metrics"], blend["baseline"]
    return list(map(streams.loss_of, found))


def main():
    logging.disable(logging.WARNING)
    lines = (
        [name, peer, f"{ratio:.3f}"]
        for part in (long_streams, feeds)
        for name, peer, ratio in part()
    )
    print_table(["rows", "beside", "loss"], lines)
    lines = []
    for path in (path for paths in streams.groups(sys.argv[1:]).values() for path in paths):
        blend, *others = on_arrival(path)
        lines.append([path.name.split(".")[0], *(f"{blend / other:.2f}" for other in others)])
    print_table([f"labels {DELAY} rows late", "÷ steady", "÷ live", "÷ baseline"], lines)


if __name__ == "__main__":
    main()
