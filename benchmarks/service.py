"""What matters in a service: latency, idle cost, memory, checkpoints, the server and the cluster.

python -m benchmarks.service [WORD...]   runs the measurements whose names hold any of the words
"""

import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path
from statistics import median

import numpy as np

import stream_sgd
from benchmarks.harness import DATA, ROUNDS, STREAM_SGD, print_table
from benchmarks.speed import CLICKS, DENSE
from benchmarks.tables import Table

_runs = count()


def first_lines(rows):
    with DENSE.path("csv").open("rb") as file:
        return list(islice(file, rows + 1))


@contextmanager
def running(source, *flags, run_dir=None):
    Path("p.yaml").write_text("task: classification\ntarget: y\n")
    arguments = [
        "run",
        "p.yaml",
        "--quiet",
        "--source",
        source,
        "--run-dir",
        run_dir or f"run{next(_runs)}",
        *flags,
    ]
    with subprocess.Popen(
        [STREAM_SGD, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate()


def seconds_to_run(*arguments, **keywords):
    began = time.perf_counter()
    with running(*arguments, **keywords) as process:
        assert process.wait() == 0, process.stderr.read()
    return time.perf_counter() - began


def peak_megabytes(process):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
    )


def processor_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def asker(process):
    """A function that asks the process's server, over one connection."""
    while not (found := re.search(rb"Serving on .*:(\d+)", process.stderr.readline())):
        assert process.poll() is None
    connection = http.client.HTTPConnection("127.0.0.1", int(found[1]))

    def ask(path, body=None):
        connection.request("POST" if body else "GET", path, body)
        return connection.getresponse().read()

    return ask


def wait_for_rows(ask, rows, pause=0.05):
    while (read := int(float(re.search(rb'"read": (\d+)', ask("/summary"))[1]))) < rows:
        time.sleep(pause)
    return read


def latency_and_idle():
    header, *rows = first_lines(1_100)
    with (
        Path("feed.csv").open("wb", 0) as feed,
        running("feed.csv", "--follow", "--set", "output.predictions=-") as process,
    ):
        feed.write(header + b"".join(rows[:100]))
        for _ in range(101):
            process.stdout.readline()
        delays = []
        for row in rows[100:]:
            began = time.perf_counter()
            feed.write(row)
            process.stdout.readline()
            delays.append(time.perf_counter() - began)
            time.sleep(max(0.01 - delays[-1], 0))
        time.sleep(2)
        before = processor_seconds(process)
        time.sleep(10)
        idle = (processor_seconds(process) - before) / 10
    middle, worst = np.percentile(delays, [50, 99]) * 1e3
    yield (
        "from a row's write to its prediction, at 100 rows/s",
        f"median {middle:.1f} ms, 99% {worst:.1f} ms",
        "5 ms, 20 ms",
    )
    yield "an idle feed", f"{idle:.1%} of a core", "1%"


def backlog():
    def catch_up(*flags, look=None):
        with running(DENSE.path("csv"), "--serve", "0", *flags) as process:
            ask, began = asker(process), time.perf_counter()
            wait_for_rows(ask, DENSE.rows // 10, 0.2)
            early = peak_megabytes(process)
            for share in range(2, 11):
                wait_for_rows(ask, DENSE.rows * share // 10, 0.2 if share < 10 else 0.03)
                if look and share % 3 == 0:  # About every two seconds, as the page does.
                    ask(look)
            return time.perf_counter() - began, early, peak_megabytes(process)

    rounds = [(catch_up(), catch_up("--follow"), catch_up(look="/figures")) for _ in range(ROUNDS)]
    finished, followed, watched = np.median(rounds, axis=0)
    yield (
        "catching up with a backlog of 10M rows",
        f"{finished[0] / followed[0]:.0%} of the speed on a finished file",
        "90%",
    )
    yield (
        "peak memory after 1M and 10M followed rows",
        f"{followed[1]:.0f} MB, {followed[2]:.0f} MB",
        "flat",
    )
    yield (
        "a bulk run with the live page's requests",
        f"{watched[0] / finished[0] - 1:+.1%} time",
        "5%",
    )


def waiting_rows():
    header, *rows = first_lines(100_000)
    Path("waiting.csv").write_bytes(
        b"id," + header + b"".join(b"row-%d,%s\n" % (n, row[:-2]) for n, row in enumerate(rows))
    )
    peaks = []
    for most in 0, 100_000:
        with running(
            "waiting.csv", "--serve", "0", "--set", "id=id", "--set", f"labels.max_pending={most}"
        ) as process:
            wait_for_rows(asker(process), len(rows))
            time.sleep(1)  # For the checkpoint.
            peaks.append(peak_megabytes(process))
    yield "100,000 rows of 20 numbers waiting for labels", f"{peaks[1] - peaks[0]:.0f} MB", "100 MB"


def scoring():
    header, *rows = first_lines(120_000)
    names, done = header.decode().strip().split(",")[:-1], threading.Event()
    objects = [dict(zip(names, map(float, row.split(b",")), strict=False)) for row in rows[:5_000]]

    def write_10_000_rows_a_second(feed):
        began = time.perf_counter()
        for start in range(100, len(rows), 50):
            feed.write(b"".join(rows[start : start + 50]))
            if done.wait(max(began + start / 10_000 - time.perf_counter(), 0)):
                return

    def timed(body):
        began = time.perf_counter()
        ask("/predict", body)
        return time.perf_counter() - began

    with (
        Path("served.csv").open("wb", 0) as feed,
        running("served.csv", "--follow", "--serve", "0") as process,
    ):
        feed.write(header + b"".join(rows[:100]))
        wait_for_rows(ask := asker(process), 100)
        (writer := threading.Thread(target=write_10_000_rows_a_second, args=[feed])).start()
        worst = np.percentile([timed(json.dumps(x)) for x in objects[:2_000]], 99)
        done.set()
        writer.join()
        seconds = median(timed(body) for body in [json.dumps(objects)] * 9)
    yield (
        "`POST /predict`, one row, while learning 10,000 rows/s",
        f"99% {worst * 1e3:.1f} ms",
        "10 ms",
    )
    yield "`POST /predict`, lists of 5,000 rows", f"{len(objects) / seconds:,.0f} rows/s", "50,000"


def checkpoints():
    path, tiny = CLICKS.path("csv"), Table(1_000).path("csv")
    seconds_to_run(path, run_dir="full")
    began = time.perf_counter()
    model = stream_sgd.load("full")
    loaded = time.perf_counter()
    model.save("full.ckpt")
    size = Path("full.ckpt").stat().st_size / 1e6
    yield (
        "a checkpoint of a full vocabulary",
        f"{size:.0f} MB: load {loaded - began:.2f} s, write {time.perf_counter() - loaded:.2f} s",
        "1 s",
    )
    seconds_to_run(DENSE.path("csv"), run_dir="far")
    resume = median(seconds_to_run(DENSE.path("csv"), run_dir="far") for _ in range(3))
    start = median(seconds_to_run(tiny) for _ in range(3))
    yield (
        "resuming after 10M rows; a new run of 1,000 rows",
        f"{resume:.2f} s; {start:.2f} s",
        "no longer",
    )


def cluster():
    from distributed import Client, LocalCluster

    path, seconds = Table(20_000_000).path("csv"), {}
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    for workers in 1, 2:
        with (
            LocalCluster(
                n_workers=workers, threads_per_worker=1, processes=True, **options
            ) as made,
            Client(made) as client,
        ):
            seconds_to_run(Table(100_000).path("csv"), "--cluster", made.scheduler_address)
            client.get_task_stream()
            began = time.time()
            seconds[workers] = seconds_to_run(
                path, "--cluster", made.scheduler_address, run_dir=f"on{workers}"
            )
            tasks = [
                part
                for task in client.get_task_stream(start=began)
                for part in task["startstops"]
                if part["action"] == "compute"
            ]
            if workers == 1:  # Then all the time in which it does not compute is overhead.
                span = max(task["stop"] for task in tasks) - min(task["start"] for task in tasks)
                overhead = 1 - sum(task["stop"] - task["start"] for task in tasks) / span
            peaks = client.run(lambda: Path("/proc/self/status").read_text())
    peak = max(int(re.search(r"VmHWM:\s*(\d+)", text)[1]) for text in peaks.values()) / 1024
    yield (
        "20M rows on one and two one-thread workers",
        f"{seconds[1]:.1f} s, {seconds[2]:.1f} s: {seconds[1] / seconds[2]:.2f}×",
        "1.7×",
    )
    yield "merging, sending and saving between shards", f"{overhead:.1%} of one worker's time", "5%"
    yield "a worker's peak memory, with shards of 256 MB", f"{peak:.0f} MB", "flat"


def main():
    chosen = [
        measure
        for measure in (latency_and_idle, backlog, waiting_rows, scoring, checkpoints, cluster)
        if any(word in measure.__name__ for word in sys.argv[1:] or [""])
    ]
    DATA.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        os.chdir(folder)
        print_table(["what", "measured", "aim"], (line for measure in chosen for line in measure()))


if __name__ == "__main__":
    main()
