"""A million rows through 200 `kill -9`s and 50 rotations must equal one pass over the same rows.

python -m benchmarks.soak [SEED]
"""

import gzip
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import stream_sgd
from benchmarks.harness import STREAM_SGD
from benchmarks.tables import Table

KILLS, ROTATIONS, WRITES = 200, 50, 20_000
PIPELINE = "task: classification\ntarget: y\ncheckpoint: {every_seconds: 0.05}\n"


def rotate(feed, rng):
    for old in sorted(
        feed.parent.glob("feed.csv.*"), key=lambda path: -int(path.name.split(".")[2])
    ):
        _, _, number, *packed = old.name.split(".")
        old.rename(old.with_name(".".join([feed.name, str(int(number) + 1), *packed])))
    rng.choice([shutil.copyfile, shutil.move])(feed, rotated := feed.with_name("feed.csv.1"))
    feed.write_bytes(b"")
    if rng.random() < 0.5:
        Path(f"{rotated}.gz").write_bytes(gzip.compress(rotated.read_bytes(), 1))
        rotated.unlink()


def write(feed, header, rows, rng, kills):
    """Write in step with the kills, each time stopping in the middle of a line for a moment."""
    rotations, step = (
        set(rng.sample(range(WRITES // 100, WRITES), ROTATIONS)),
        -(-len(rows) // WRITES),
    )
    for number in range(WRITES):
        while number / WRITES > (len(kills) + 1) / KILLS:
            time.sleep(0.01)
        if number in rotations:
            rotate(feed, rng)
        with feed.open("ab", 0) as file:
            text = header * (not file.tell()) + b"".join(rows[number * step : (number + 1) * step])
            file.write(text[: (cut := rng.randrange(len(text) + 1))])
            time.sleep(0.004)
            file.write(text[cut:])


def main():
    seed = int(sys.argv[1]) if sys.argv[1:] else 0
    table, rng, kills = (
        Table(1_000_000, numbers=5, categories=2).path("csv"),
        random.Random(seed),
        [],
    )
    header, *rows = table.read_bytes().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as name:
        pipeline, feed = Path(name, "soak.yaml"), Path(name, "feed.csv")
        pipeline.write_text(PIPELINE)
        once, soaked = Path(name, "once"), Path(name, "soaked")
        stream_sgd.run(
            pipeline, source=table, run_dir=once, set={"output.predictions": f"{once}/out.csv"}
        )
        # So that both runs settle their layouts from the same head.
        feed.write_bytes(b"".join([header, *rows[:2_000]]))
        writer = threading.Thread(
            target=write, args=[feed, header, rows[2_000:], random.Random(seed), kills], daemon=True
        )
        command = [
            STREAM_SGD,
            "run",
            pipeline,
            "--source",
            f"{feed}*",
            "--follow",
            "--quiet",
            "--run-dir",
            soaked,
        ]
        command += ["--set", f"output.predictions={soaked}/out.csv"]
        writer.start()
        while len(kills) < KILLS:
            with subprocess.Popen(command) as process:
                time.sleep(rng.uniform(0.3, 0.9))
                process.kill()
            kills.append(process.returncode)
        writer.join()
        with subprocess.Popen(command) as process:
            size, deadline = (once / "out.csv").stat().st_size, time.monotonic() + 60
            time.sleep(3)
            while (soaked / "out.csv").stat().st_size < size and time.monotonic() < deadline:
                time.sleep(0.1)
            process.terminate()
        checks = {
            "every kill found it running": set(kills) == {-9},
            "the same model": stream_sgd.load(once).weights == stream_sgd.load(soaked).weights,
            "the same predictions": (once / "out.csv").read_bytes()
            == (soaked / "out.csv").read_bytes(),
            "no rejects": (once / "rejects.csv").read_bytes()
            == (soaked / "rejects.csv").read_bytes(),
        }
    print(f"{len(rows):,} rows, {len(kills)} kills, {ROTATIONS} rotations: {checks}")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
