"""Times whole processes in turn, so that each ratio comes from one run on one machine."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

DATA = Path(__file__).parent / "data"
ROUNDS = int(os.environ.get("ROUNDS", "3"))
PYTHON = sys.executable
STREAM_SGD = str(Path(PYTHON).with_name("stream-sgd"))


@dataclass
class Command:
    """A process, and how to read its loss from what it prints. Each run has an empty folder."""

    arguments: list
    loss: Callable[[str], float | None] = lambda _: None
    piped: Path | None = None  # A file for `cat` to feed it.
    self_timed: bool = False  # It prints the seconds that count, and then its loss.


@dataclass
class Result:
    seconds: float
    megabytes: float
    loss: float | None


def run_once(command):
    with tempfile.TemporaryDirectory(dir=DATA) as folder, Path(folder, "out").open("w+") as out:
        began = time.perf_counter()
        cat = command.piped and subprocess.Popen(["cat", command.piped], stdout=subprocess.PIPE)
        process = subprocess.Popen(
            [str(argument) for argument in command.arguments],
            stdin=cat.stdout if cat else subprocess.DEVNULL,
            stdout=out,
            stderr=out,
            cwd=folder,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, status
        if cat:
            cat.stdout.close()
            cat.wait()
        out.seek(max(os.fstat(out.fileno()).st_size - 100_000, 0))
        text = out.read()
    if status:
        raise SystemExit(f"{command.arguments} failed:\n{text[-2000:]}")
    if command.self_timed:
        seconds, loss = map(float, text.split()[-2:])
    else:
        loss = command.loss(text)
    return Result(seconds, usage.ru_maxrss / 1024, loss)


def race(*commands):
    """Each command's median result, over interleaved rounds."""
    rounds = [[run_once(command) for command in commands] for _ in range(ROUNDS)]
    return [
        Result(
            statistics.median(r.seconds for r in runs), max(r.megabytes for r in runs), runs[0].loss
        )
        for runs in zip(*rounds, strict=True)
    ]


def table_line(cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def print_table(headings, lines):
    """Markdown, a line at a time, as each may take minutes to come."""
    print(table_line(headings), table_line("---" for _ in headings), sep="\n", flush=True)
    for line in lines:
        print(table_line(line), flush=True)
    print()
