"""Speed as a ratio to a peer in the same run, with each side's loss and peak memory.

python -m benchmarks.speed [WORD...]   runs the cases whose names hold any of the words
"""

import compileall
import json
import re
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.harness import DATA, PYTHON, STREAM_SGD, Command, print_table, race, run_once
from benchmarks.losses.streams import loss_of
from benchmarks.tables import Table

ROOT = Path(__file__).parents[1]
RIVER_SHARE = 50  # river gets this fraction of the rows, and its loop's time is multiplied back.

DENSE, REGRESSION = Table(10_000_000), Table(10_000_000, classes=0)
CLICKS = Table(5_000_000, numbers=13, categories=26)
TEXT, SPARSE = Table(2_000_000, numbers=0, words=20), Table(1_000_000, numbers=0, non_zeros=50)
MIDDLING = Table(5_000_000)
CLASSIC = "model.learning_rate=constant", "model.penalty=l2"


@dataclass
class Case:
    ours: Command
    peer: Command
    factor: float = 1  # What the peer's time is multiplied by, if it had fewer rows.


def our_loss(text):
    summary = json.loads(text.splitlines()[-1])
    return loss_of(summary.get("holdout") or summary["metrics"])


def ours(table, form="csv", *settings, piped=0):
    """`piped` is how many times the file is fed to stdin."""
    (pipeline := DATA / f"{table.task}.yaml").write_text(f"task: {table.task}\ntarget: y\n")
    path, flags = table.path(form), [part for setting in settings for part in ("--set", setting)]
    arguments = [
        "run",
        pipeline,
        "--source",
        "-" if piped else path,
        "--run-dir",
        "run",
        "--json",
        *flags,
    ]
    return Command([STREAM_SGD, *arguments], our_loss, [path] * piped)


def vw_loss(text):
    found = re.findall(r"average (?:multiclass log )?loss = ([\d.]+)", text)
    return float(found[-1]) if found else None


def vw(table, *options, form="vw", piped=0):
    arguments = [*options, *["--loss_function", "logistic"] * bool(table.classes)]
    arguments += ["--oaa", table.classes, "--probabilities"] if table.classes > 2 else []
    arguments += ["-d", "/dev/stdin" if piped else table.path(form)]
    return Command([PYTHON, "-m", "vowpalwabbit", *arguments], vw_loss, [table.path(form)] * piped)


def script(*arguments, self_timed=True):
    program = [PYTHON, ROOT / "benchmarks" / "scripts.py", *arguments]
    return Command(program, lambda text: float(text.split()[-1]), self_timed=self_timed)


def against_vw(table, *options):
    return Case(ours(table), vw(table, *options))


def against_river(table, name="river_csv", form="csv"):
    few = replace(table, full_rows=table.full_rows // RIVER_SHARE)
    return Case(ours(table, form), script(name, few.path(form), table.task), table.rows / few.rows)


def on_dicts(table):
    return Case(
        script("dicts", "ours", table.path("csv")), script("dicts", "river", table.path("csv"))
    )


def on_a_frame(tool):
    path = Table(2_000_000).path("parquet")
    return Case(script("frame", tool, path), script("frame", "sklearn", path))


def from_parquet():
    cache = DENSE.path("vw").with_suffix(".cache")
    if not cache.exists():
        run_once(vw(DENSE, "--cache_file", cache))
    return Case(ours(DENSE, "parquet"), vw(DENSE, "--cache_file", cache))


def predicting(folder):
    learning = ours(few := Table(100_000))
    learning.arguments[learning.arguments.index("run", 2)] = folder / "run"
    for command in learning, vw(few, "-f", folder / "model.vw"):
        run_once(command)
    theirs = vw(MIDDLING, "-i", folder / "model.vw", "-t", "-p", "predictions")
    return Case(
        Command([STREAM_SGD, "predict", folder / "run", MIDDLING.path("csv")]),
        replace(theirs, loss=lambda _: None),
    )


def on_one_core(case):
    return Case(
        *(
            replace(c, arguments=["taskset", "-c", "0", *c.arguments])
            for c in (case.ours, case.peer)
        )
    )


def loans():
    arguments = [
        STREAM_SGD,
        "run",
        ROOT / "pipelines" / "bankloan.yaml",
        "--run-dir",
        "run",
        "--json",
    ]
    peer = script("river_loans", ROOT / "pipelines" / "data" / "credit_data.csv", self_timed=False)
    return Case(Command(arguments, our_loss), peer)


def cases(folder):
    """By name: the peer, the ratio that is aimed at, and how to set the two up."""
    epochs = ("training.epochs=5", "training.holdout=0.2", *CLASSIC)
    return {
        "dense: 10M rows of 20 numbers, two classes": ("VW", 2, lambda: against_vw(DENSE)),
        "dense, regression": ("VW", 2, lambda: against_vw(REGRESSION)),
        "dense, two classes": ("river", 50, lambda: against_river(DENSE)),
        "dense, a regression": ("river", 50, lambda: against_river(REGRESSION)),
        "clicks: 5M rows, 13 numbers, 26 categories": (
            "VW",
            2,
            lambda: against_vw(CLICKS, "-b", 20),
        ),
        "200 numbers, 1M rows": ("VW", 2, lambda: against_vw(Table(1_000_000, numbers=200))),
        "3 numbers, 30M rows": ("VW", 2, lambda: against_vw(Table(30_000_000, numbers=3))),
        "10 classes, 5M rows": ("VW", 2, lambda: against_vw(Table(5_000_000, classes=10))),
        "dense by stdin": ("VW", 2, lambda: Case(ours(DENSE, piped=1), vw(DENSE, piped=1))),
        "gzipped, 5M dense rows": (
            "VW",
            1.5,
            lambda: Case(ours(MIDDLING, "csv.gz"), vw(MIDDLING, "--compressed", form="vw.gz")),
        ),
        "dense as Parquet": ("VW from its cache", 2, from_parquet),
        "writing predictions, 5M dense rows": (
            "VW -p",
            2,
            lambda: Case(
                ours(MIDDLING, "csv", "output.predictions=out.csv"), vw(MIDDLING, "-p", "out")
            ),
        ),
        "`predict` alone, 5M dense rows": ("VW -t -p", 2, lambda: predicting(folder)),
        "one core, 5M dense rows": ("VW", 1, lambda: on_one_core(against_vw(MIDDLING))),
        "libsvm: 50 of 1M columns, 1M rows": (
            "VW",
            1,
            lambda: Case(ours(SPARSE, "libsvm"), vw(SPARSE, "-b", 20)),
        ),
        "text: 2M rows of 20 words": ("VW", 1, lambda: against_vw(TEXT)),
        "text, the same rows": ("river", 20, lambda: against_river(TEXT, "river_text")),
        "JSON Lines, 5M dense rows": (
            "river",
            15,
            lambda: against_river(MIDDLING, "river_jsonl", "jsonl"),
        ),
        "dict of 20 numbers": ("river", 5, lambda: on_dicts(Table(200_000, classes=0))),
        "dict of 10 numbers and 5 categories": (
            "river",
            5,
            lambda: on_dicts(Table(200_000, 10, 5, classes=0, tail=40)),
        ),
        "dict, two categories with long tails": (
            "river",
            None,
            lambda: on_dicts(Table(200_000, 10, 5, classes=0)),
        ),
        "`learn_many` on a frame": ("scikit-learn", 1, lambda: on_a_frame("auto")),
        "`learn_many`, constant rate": ("scikit-learn", 2, lambda: on_a_frame("classic")),
        "5 epochs and a holdout, 5M rows": (
            "pandas, scikit-learn",
            2,
            lambda: Case(
                ours(MIDDLING, "csv", *epochs),
                script("sklearn_epochs", MIDDLING.path("csv"), self_timed=False),
            ),
        ),
        "the loans, start to exit": ("river", 1.3, loans),
        **{
            f"5M dense rows, {name}": (
                "a clean file",
                0.5,
                lambda form=form: Case(ours(MIDDLING, form), ours(MIDDLING)),
            )
            for name, form in [
                ("semicolons and decimal commas", "semicolons.csv"),
                ("all quoted", "quoted.csv"),
                ("one in 1,000 bad", "faulty.csv"),
            ]
        },
        "3 numbers and a date, 10M rows": (
            "a category for the date",
            0.5,
            lambda: Case(ours(Table(10_000_000, 3, dated=True)), ours(Table(10_000_000, 3, 1))),
        ),
        "10,000 numbers, 20,000 rows": (
            "the same cells in 20 columns",
            None,
            lambda: Case(ours(Table(20_000, numbers=10_000)), ours(DENSE)),
        ),
        **{
            f"{name} by stdin, ten times over": (
                "once",
                None,
                lambda table=table: Case(ours(table, piped=10), ours(table, piped=1)),
            )
            for name, table in [("dense", DENSE), ("clicks", CLICKS)]
        },
    }


def measure(name, peer, aim, case):
    mine, theirs = race(case.ours, case.peer)
    ratio = theirs.seconds * case.factor / mine.seconds
    losses = " / ".join("n/a" if r.loss is None else f"{r.loss:.4f}" for r in (mine, theirs))
    return [
        name,
        peer,
        f"{mine.seconds:.2f} / {theirs.seconds * case.factor:.2f}",
        f"**{ratio:.2f}×**" + (" (short)" if aim and ratio < aim else ""),
        f"{aim}×" if aim else "",
        losses,
        f"{mine.megabytes:.0f} / {theirs.megabytes:.0f}",
    ]


def main():
    DATA.mkdir(exist_ok=True)
    compileall.compile_dir(ROOT / "stream_sgd", quiet=1)  # As pip does, and did for the peers.
    run_once(loans().ours)  # So that the learner is compiled.
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        lines = (
            measure(name, peer, aim, set_up())
            for name, (peer, aim, set_up) in cases(Path(folder)).items()
            if any(word in name for word in sys.argv[1:] or [""])
        )
        print_table(
            ["work", "peer", "seconds, ours / peer", "speed", "aim", "loss", "peak MB"], lines
        )


if __name__ == "__main__":
    main()
