"""Times whole processes in turn, so that each ratio comes from one run on one machine."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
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
    piped: Sequence[Path] = ()  # Files for `cat` to feed it.
    self_timed: bool = False  # It prints the seconds that count, and then its loss.


@dataclass
class Result:
    seconds: float
    megabytes: float
    loss: float | None


# A child's peak memory starts at its parent's, so a small process starts and measures it.
LAUNCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("\\n", time.perf_counter() - began, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


def warm_up(command):
    """Read a command's inputs, which the system may have dropped from its cache since."""
    for path in {*command.piped, *command.arguments}:
        if isinstance(path, Path) and path.is_file():
            subprocess.run(["cat", path], stdout=subprocess.DEVNULL, check=True)


def run_once(command):
    warm_up(command)
    with tempfile.TemporaryDirectory(dir=DATA) as folder, Path(folder, "printed").open("w+") as out:
        cat = command.piped and subprocess.Popen(["cat", *command.piped], stdout=subprocess.PIPE)
        arguments = [PYTHON, "-S", "-c", LAUNCHER, *map(str, command.arguments)]
        stdin = cat.stdout if cat else subprocess.DEVNULL
        status = subprocess.call(arguments, stdin=stdin, stdout=out, stderr=out, cwd=folder)
        if cat:
            cat.communicate()
        out.seek(max(os.fstat(out.fileno()).st_size - 100_000, 0))
        text, _, figures = out.read().rstrip().rpartition("\n")
    if status:
        raise SystemExit(f"{command.arguments} failed:\n{text[-2000:]}")
    seconds, megabytes = map(float, figures.split())
    if command.self_timed:
        seconds, loss = map(float, text.split()[-2:])
        return Result(seconds, megabytes, loss)
    return Result(seconds, megabytes, command.loss(text.rstrip()))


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
