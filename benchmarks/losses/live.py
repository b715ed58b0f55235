"""Progressive loss of the default learner, beside river's and Vowpal Wabbit's, default and tuned.

python -m benchmarks.losses.live [FOLDER]

A peer is "tuned" by taking, for each stream, the best of its settings in hindsight. The peers'
losses are kept in benchmarks/data, as they take minutes and do not depend on this package.
Nobody's prediction from before any label is scored.
"""

import json
import logging
import math
import sys
import tempfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean

import pandas as pd

import stream_sgd
from benchmarks.harness import DATA, print_table
from benchmarks.losses import streams

RIVER_OPTIMISERS = [
    ("default", None),
    ("SGD", 0.001),
    ("SGD", 0.1),
    ("Adam", 0.01),
    ("AdaGrad", 0.1),
    ("AdaGrad", 1),
]
VW_OPTIONS = ["", "-l 0.05", "-l 5", "-l 50", "-l 5000", "--coin", "--ftrl --ftrl_alpha 0.1"]
DEFAULTS = ("river default", "vw default")


def log_loss(probability):
    return -math.log(max(probability, 1e-6))


def for_peers(path):
    """Numbers and categories by row. Text that differs in most rows is dropped."""
    table = pd.read_csv(path)
    targets = table.pop("target").tolist()
    numbers, words = table.select_dtypes("number"), table.select_dtypes(exclude="number")
    words = words.loc[:, words.nunique() <= len(words) / 2]
    rows = []
    for x, c in zip(
        numbers.to_dict("index").values(), words.to_dict("index").values(), strict=True
    ):
        marks = [f"{name}={value}" for name, value in c.items()]
        marks += [f"{name}=nan" for name, value in x.items() if math.isnan(value)]
        rows.append(({name: value for name, value in x.items() if not math.isnan(value)}, marks))
    return rows, targets


def river_losses(rows, targets, classes, optimiser, rate):
    from river import linear_model, optim, preprocessing

    kinds = {0: linear_model.LinearRegression, 2: linear_model.LogisticRegression}
    kind = kinds.get(len(classes), linear_model.SoftmaxRegression)
    model = kind(optimizer=getattr(optim, optimiser)(rate)) if rate else kind()
    scaler, seen = preprocessing.StandardScaler(), set()
    for (numbers, marks), y in zip(rows, targets, strict=True):
        ones, y = dict.fromkeys(marks, 1.0), y == classes[1] if len(classes) == 2 else y
        x = scaler.transform_one(numbers) | ones
        if not classes and seen:
            yield (model.predict_one(x) - y) ** 2
        elif y in seen:
            yield log_loss(model.predict_proba_one(x)[y])
        seen.add(y)
        scaler.learn_one(numbers)
        model.learn_one(scaler.transform_one(numbers) | ones, y)


def vw_losses(rows, targets, classes, options):
    from vowpalwabbit import Workspace

    if len(classes) == 2:
        options += " --loss_function logistic --link logistic"
    elif classes:
        options += f" --oaa {len(classes)} --probabilities --loss_function logistic"
    model, seen = Workspace(f"--quiet {options}"), set()
    clean = str.maketrans(" :|", "___")
    for (numbers, marks), y in zip(rows, targets, strict=True):
        pairs = [f"f{name.translate(clean)}:{value}" for name, value in numbers.items()]
        line = "| " + " ".join([*pairs, *(mark.translate(clean) for mark in marks)])
        guess, place = model.predict(line), classes.index(y) if classes else None
        if not classes and seen:
            yield (guess - y) ** 2
        elif y in seen:
            yield log_loss(guess[place] if len(classes) > 2 else guess if place else 1 - guess)
        seen.add(y)
        label = y if not classes else place + 1 if len(classes) > 2 else 2 * place - 1
        model.learn(f"{label} {line}")


def mean_loss(losses):
    try:
        losses = list(losses)
        mean = math.fsum(losses) / len(losses)
    except OverflowError:
        return math.inf
    return math.inf if math.isnan(mean) else mean


def peer_losses(path):
    kept = DATA / "peer-losses" / f"{path.name}-{zlib.crc32(path.read_bytes()):08x}.json"
    if not kept.exists():
        rows, targets = for_peers(path)
        classes = sorted(set(targets)) if streams.task_of(path) == "classification" else []
        losses = {
            f"river {name}{f'({rate})' if rate else ''}": mean_loss(
                river_losses(rows, targets, classes, name, rate)
            )
            for name, rate in RIVER_OPTIMISERS
        }
        for options in VW_OPTIONS:
            losses[f"vw {options or 'default'}"] = mean_loss(
                vw_losses(rows, targets, classes, options)
            )
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(losses))
    return json.loads(kept.read_text())


def our_metrics(path):
    with tempfile.TemporaryDirectory() as folder:
        pipeline = Path(folder, "pipeline.yaml")
        pipeline.write_text(f"task: {streams.task_of(path)}\ntarget: target\n")
        return stream_sgd.run(pipeline, source=path)["metrics"]


def report(title, paths):
    paths = [path for path in paths if any(for_peers(path)[0][0])]  # The peers drop free text.
    with ProcessPoolExecutor() as pool:
        results = list(
            zip(paths, pool.map(peer_losses, paths), pool.map(our_metrics, paths), strict=True)
        )
    lines, ratios = [], []
    for path, peers, metrics in results:
        ours = streams.loss_of(metrics)
        default, best = min(peers[name] for name in DEFAULTS), min(peers, key=peers.get)
        ratios.append((ours / default, ours / peers[best]))
        accuracy = f"{metrics['accuracy']:.4f}" if "accuracy" in metrics else ""
        figures = f"{ours:.4g}", accuracy, f"{default:.4g}", f"{peers[best]:.4g} ({best})"
        lines.append([path.name.split(".")[0], *figures, *(f"{ratio:.2f}" for ratio in ratios[-1])])
    means = (f"**{geometric_mean(column):.3f}**" for column in zip(*ratios, strict=True))
    headings = [title, "our loss", "accuracy", "better default", "tuned", "÷ default", "÷ tuned"]
    print_table(headings, [*lines, ["geometric mean", "", "", "", "", *means]])


def main():
    logging.disable(logging.WARNING)
    for title, paths in streams.groups(sys.argv[1:]).items():
        report(title, paths)


if __name__ == "__main__":
    main()
