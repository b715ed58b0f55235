"""The frozen loss of the model that `predict` uses, as a ratio to scikit-learn's batch fit.

python -m benchmarks.losses.steady [FOLDER]

Each stream is learnt by `run` with nothing set, and scored on a fifth that it has not seen.
"""

import logging
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import pandas as pd

import stream_sgd
from benchmarks.harness import print_table
from benchmarks.losses import streams
from benchmarks.losses.batch import batch_loss, loss

HEADINGS = [
    "random fifth",
    "sorted by target",
    "last fifth",
    "last fifth, `order: time`",
    "live, random fifth",
    "printed ÷ true",
]


def learn(task, table, **keys):
    """A run's summary, its steady model and its live one."""
    with tempfile.TemporaryDirectory() as folder:
        (pipeline := Path(folder, "pipeline.yaml")).write_text(f"task: {task}\ntarget: target\n")
        table.to_csv(source := Path(folder, "rows.csv"), index=False)
        summary = stream_sgd.run(pipeline, source=source, set=keys)
        return summary, stream_sgd.load(pipeline), stream_sgd.load(pipeline, live=True)


def frozen_loss(model, table):
    predict = model.predict_many if model.task == "regression" else model.predict_proba_many
    return loss(table.target, predict(table.drop(columns="target")))


def measure(path):
    task, table = streams.task_of(path), pd.read_csv(path)
    is_last = np.arange(len(table)) >= len(table) * 4 // 5
    is_held = np.random.default_rng(2027).permutation(is_last)
    learnt, held = table[~is_held], table[is_held]
    summary, steady, live = learn(task, learnt)
    by_target = learn(task, learnt.sort_values("target", kind="stable"), **dates_of(steady))[1]
    batch, true = batch_loss(task, steady.columns, learnt, held), frozen_loss(steady, held)
    earlier, later = table[~is_last], table[is_last]
    later_batch = batch_loss(task, steady.columns, earlier, later)
    return [
        true / batch,
        frozen_loss(by_target, held) / batch,
        *(
            frozen_loss(learn(task, earlier, order=order)[1], later) / later_batch
            for order in ("any", "time")
        ),
        frozen_loss(live, held) / batch,
        streams.loss_of(summary["steady"]) / true,
    ]


def dates_of(model):
    """A sorted table's first rows may not show whether its days come first."""
    return {"source.day_first": any(column.day_first for column in model.columns)}


def means(title, rows):
    return [f"**{title}**", *(f"**{geometric_mean(column):.3f}**" for column in np.transpose(rows))]


def main():
    logging.disable(logging.WARNING)
    groups, lines, everything = streams.groups(sys.argv[1:]), [], []
    with ProcessPoolExecutor() as pool:
        for title, paths in groups.items():
            rows = list(pool.map(measure, paths))
            for path, row in zip(paths, rows, strict=True):
                lines.append([path.name.split(".")[0], *(f"{ratio:.2f}" for ratio in row)])
            lines.append(means(f"{title}: geometric mean", rows))
            everything += rows
    lines.append(means(f"all {len(everything)}: geometric mean", everything))
    lines.append(["worst", *(f"{max(column):.2f}" for column in np.transpose(everything))])
    print_table(["stream", *HEADINGS], lines)
    miss = median(abs(row[-1] - 1) for row in everything)
    print(
        f"On the median stream, the printed `steady` loss is within {miss:.1%} of the true one.\n"
    )


if __name__ == "__main__":
    main()
