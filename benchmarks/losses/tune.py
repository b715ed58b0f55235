"""Searches for the lanes' learning rates, and prints a table for `kernel/auto/rates.py`.

python -m benchmarks.losses.tune [FOLDER] [--trials N]

It minimises the geometric mean of the progressive loss over the streams that are tuned on, and
those in FOLDER. Each trial moves one rate along a ladder of round numbers, and is kept if it gains.
The streams that are kept aside are scored only before and after, to show whether the gain is real.
"""

import argparse
import random
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.harness import DATA
from benchmarks.losses import streams
from stream_sgd import SGDClassifier, SGDRegressor
from stream_sgd.model.kernel.auto.rates import LANE_RATES
from stream_sgd.model.metrics.accumulators import new_accumulator
from stream_sgd.read.reader import Reader, open_source
from stream_sgd.read.settings import Roles, SourceSettings

LADDER = [
    0.0,
    *(round(step * 10.0**power, 4) for power in range(-3, 4) for step in (1, 1.5, 2, 3, 5, 7)),
]
OVERSHOOTS = [1.0, 1.2, 1.4, 1.7, 1.9]
LEAST_GAIN = 1e-4


def read(path):
    roles = Roles(task=streams.task_of(path), target="target")
    with Reader(open_source(SourceSettings(path=str(path)), roles)) as reader:
        return roles.task, list(filter(None, reader))


def progressive_loss(task, blocks):
    model = SGDRegressor() if task == "regression" else SGDClassifier()
    sums = new_accumulator(task, probabilities=True)
    for block in blocks:
        sums.add(model.process(block))
    return streams.loss_of(sums.metrics(model.labels, model.positive_label))


def mean_loss(parsed):
    """Under LANE_RATES as it now is: each new model copies it, so nothing is compiled again."""
    return geometric_mean(progressive_loss(*stream) for stream in parsed)


def search(parsed, trials):
    rng, best = random.Random(0), mean_loss(parsed)
    for trial in range(trials):
        name, lane = rng.choice(list(LANE_RATES)), rng.randrange(8)
        before, ladder = LANE_RATES[name], OVERSHOOTS if name == "overshoot" else LADDER
        near = np.searchsorted(ladder, before[lane]) + rng.choice([-2, -1, 1, 2])
        rate = ladder[np.clip(near, 0, len(ladder) - 1)] if before[lane] else rng.choice(ladder)
        LANE_RATES[name] = (*before[:lane], rate, *before[lane + 1 :])
        if (loss := mean_loss(parsed)) < best * (1 - LEAST_GAIN):
            print(f"trial {trial}: {name}[{lane}] = {rate} gains {1 - loss / best:.2%}", flush=True)
            best = loss
        else:
            LANE_RATES[name] = before


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--trials", type=int, default=1_000)
    options = parser.parse_args()
    paths = streams.write_shipped(DATA / "streams")
    paths["tuned on"] += sorted(options.folder.glob("*.csv*")) if options.folder else []
    groups = {title: list(map(read, own)) for title, own in paths.items()}
    before = {title: mean_loss(parsed) for title, parsed in groups.items()}
    search(groups["tuned on"], options.trials)
    for name, rates in LANE_RATES.items():
        print(f'    "{name}": {rates},')
    for title, parsed in groups.items():
        print(f"{title}: {mean_loss(parsed) / before[title]:.4f} times the loss before")


if __name__ == "__main__":
    main()
