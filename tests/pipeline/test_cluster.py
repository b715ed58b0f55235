"""`--cluster`, against a real scheduler and worker processes on 127.0.0.1."""

import gzip
import os
import signal
import socket
import threading
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.metrics import log_loss, mean_squared_error

from stream_sgd import SGDRegressor, StreamSGDError, UsageError
from stream_sgd.pipeline.cluster import rounds
from tests.support import append, csv_lines, linear_stream, wait_until

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    ) as made:
        yield made


def on_cluster(project, cluster, data, task="regression", shards=4, **keys):
    run = project.pipeline(data, task, output={}, cluster={"shards": shards}, **keys)
    run.run(cluster=cluster.scheduler_address)
    return run


def clicks(rows=120_000):
    rng = np.random.default_rng(0)
    codes = (np.array([20, 300, 5_000, 50_000]) ** rng.random((rows, 4))).astype(int)
    numbers = rng.normal(size=(rows, 4))
    margins = (
        numbers @ rng.normal(0, 0.4, 4)
        + rng.normal(0, 0.5, (50_000, 4))[codes, range(4)].sum(axis=1)
        - 1
    )
    frame = (
        pd.DataFrame(numbers.round(3))
        .add_prefix("n")
        .join("v" + pd.DataFrame(codes).astype(str).add_prefix("c"))
    )
    return frame.assign(y=rng.random(rows) < 1 / (1 + np.exp(-margins)))


def correlated(rows=60_000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 8)) @ rng.normal(size=(8, 8)) * 10 + 500
    frame = pd.DataFrame(x.round(2)).add_prefix("x").assign(shop=rng.choice(list("abcdefgh"), rows))
    return frame.assign(y=x @ rng.normal(size=8) + 9 * (frame.shop < "c") + rng.normal(0, 5, rows))


@pytest.mark.parametrize("table", ["adult", "clicks", "regression"])
def test_holdout_loss_is_within_2_percent_of_a_single_pass(project, cluster, request, table):
    if table == "adult":
        frame = pd.read_csv(request.getfixturevalue("real_data") / "streams" / "adult.csv.gz")
        frame = frame.sample(frac=1, random_state=0).rename(columns={"target": "y"})
    else:
        frame = clicks() if table == "clicks" else correlated()
    learnt, held = frame[: len(frame) * 4 // 5], frame[len(frame) * 4 // 5 :]
    task = "regression" if table == "regression" else "classification"

    def loss(run):
        if task == "regression":
            return mean_squared_error(held.y, run.steady.predict_many(held))
        return log_loss(held.y, run.steady.predict_proba_many(held))

    single = project.learnt(learnt, task, output={})
    ratios = {
        n: loss(on_cluster(project, cluster, single.data, task, n)) / loss(single)
        for n in (2, 8, 32)
    }
    assert max(ratios.values()) < 1.02


@pytest.mark.parametrize("model", [{}, {"learning_rate": "constant", "penalty": "l2"}])
def test_shards_may_differ_in_columns_classes_and_words(project, cluster, model):
    frame = linear_stream(20_000).assign(late=lambda f: f.z.where(f.index > 15_000), rare=None)
    frame["y"] = np.where(
        (frame.index > 9_000) & (frame.z > 1), "c", np.where(frame.x > 0, "a", "b")
    )
    frame.loc[19_900:19_950, ["rare", "y"]] = "yes", "b"
    run = on_cluster(project, cluster, frame, "classification", 8, model=model)
    for part in "metrics", "baseline":
        assert {c: f["support"] for c, f in run.summary[part]["per_class"].items()} == frame.y[
            1:
        ].value_counts().to_dict()
    assert (run.model.predict_many(frame[-3_000:]) == frame.y[-3_000:]).mean() > 0.85
    assert run.model.weights["b"]["rare=yes"] > 0


@pytest.mark.parametrize("sample_rows", [None, 3_000])
def test_the_steady_model_of_sorted_shards_is_that_of_one_pass(project, cluster, sample_rows):
    frame = clicks(40_000).assign(y=lambda f: np.where(f.n0 > 1, "high", f.y))
    learnt, held = frame[:30_000].sort_values("y"), frame[30_000:]
    keys = {"model": {"sample_rows": sample_rows}, "features": {"interactions": [["c0", "n1"]]}}
    runs = (
        on_cluster(project, cluster, learnt, "classification", **keys),
        project.learnt(learnt, "classification", **keys),
    )
    merged, single = (log_loss(held.y, run.steady.predict_proba_many(held)) for run in runs)
    assert merged == pytest.approx(single, rel=0.05 if sample_rows else 0.01)
    assert runs[0].summary["steady"]["log_loss"] == pytest.approx(merged, rel=0.1)


def test_a_rare_category_is_not_watered_down():
    start = SGDRegressor(learning_rate="constant")
    shards = [start.clone() for _ in range(8)]
    for number, shard in enumerate(shards):
        shard.learn_one({"c": "rare" if number == 3 else "usual"}, 5)
    learnt = shards[3].weights["c=rare"]
    start.merge(shards)
    assert start.weights["c=rare"] == learnt > 0


def test_rows_rejects_and_positions_are_those_of_one_pass(project, cluster):
    header, *rows = csv_lines(
        linear_stream(9_000).assign(note=["plain", "two\nlines\n1,2,3,x", "a,b"] * 3_000)
    )
    rows[100::777] = ['1,2,3,"stray\n'] * len(rows[100::777])
    project.write("logs/1.csv", [header, *rows[:4_000]])
    project.write("logs/2.csv.gz", gzip.compress("".join([header, *rows[4_000:5_000]]).encode()))
    project.write("logs/3-copy.csv", [header, *rows[4_000:5_000]])
    linear_stream(3_000, seed=1).assign(note="plain").to_parquet(
        project.folder / "logs" / "4.parquet", row_group_size=200
    )
    last = project.write("logs/5.csv", [header, *rows[5_000:8_000]])
    run, single = (
        on_cluster(project, cluster, project.folder / "logs" / "*"),
        project.learnt(project.folder / "logs" / "*"),
    )
    assert (run.summary["rows"], run.rejects) == (single.summary["rows"], single.rejects)
    assert run.summary["baseline"]["r2"] == pytest.approx(
        single.summary["baseline"]["r2"], abs=1e-3
    )
    assert run.learns
    assert run.run(cluster=cluster.scheduler_address)["new_rows"] == run.run()["new_rows"] == 0
    project.command("report", run)
    append(last, rows[8_000:])
    with run.following() as read:
        read(single.run()["rows"]["read"])
    assert run.rejects == single.rejects


def test_losing_a_worker_or_the_coordinator_changes_no_bit(project, cluster):
    keys = {"output": {}, "cluster": {"shards": 4, "shard_megabytes": 0.04}}
    undisturbed = project.pipeline(clicks(), "classification", **keys)
    undisturbed.run(cluster=cluster.scheduler_address)
    run = project.pipeline(undisturbed.data, "classification", **keys)
    with Client(cluster, set_as_default=False) as client:
        workers = client.run(os.getpid)
        for victim in "coordinator", "worker":
            before = run.checkpoints[-1:]
            process = project.start("run", run, "--cluster", cluster.scheduler_address)
            wait_until(lambda: run.checkpoints[-1:] != before and run.model.rows_learned)  # noqa: B023
            busy = wait_until(
                lambda: [address for address, tasks in client.processing().items() if tasks]
            )
            os.kill(process.pid if victim == "coordinator" else workers[busy[0]], signal.SIGKILL)
            assert process.wait() == (-signal.SIGKILL if victim == "coordinator" else 0)
        client.wait_for_workers(2)
    assert run.bits() == undisturbed.bits()


def test_a_local_cluster_gives_the_same_bits(project, cluster):
    expected = on_cluster(project, cluster, linear_stream())
    run = project.pipeline(expected.data, output={}, cluster={"shards": 4})
    project.command("run", run, "--cluster", "local")
    assert run.bits() == expected.bits()


def test_too_many_bad_rows_stop_it_with_their_true_line(project, cluster):
    lines = csv_lines(linear_stream())
    with pytest.raises(StreamSGDError, match="line 4001: 1 fields"):
        on_cluster(
            project, cluster, [*lines[:4_000], "bad\n", *lines[4_000:]], source={"max_bad_rows": 0}
        )


def test_what_cannot_work_is_refused_by_name(project, cluster, monkeypatch):
    run, address = project.pipeline(linear_stream(50), output={}), cluster.scheduler_address
    for key, value in (
        ("training.epochs", 2),
        ("output.predictions", "out.csv"),
        ("source.follow", True),
    ):
        with pytest.raises(UsageError, match=f"{key.split('.')[0]}.*cannot be used with --cluster"):
            run.run(cluster=address, set={key: value})
    with run.data.open() as file, pytest.raises(UsageError, match="cannot see /proc/self"):
        os.dup2(file.fileno(), 900)  # A path that means a file only in this process.
        run.run(cluster=address, source="/proc/self/fd/900")
    os.close(900)
    monkeypatch.setattr("stream_sgd.pipeline.cluster.worker.version", lambda _: "0.0")
    with pytest.raises(UsageError, match=r"has stream-sgd .*, and this process 0\.0"):
        run.run(cluster=address)
    monkeypatch.setattr(rounds, "CONNECT_SECONDS", 1)
    with socket.socket() as closed, pytest.raises(UsageError, match="No Dask scheduler answers"):
        closed.bind(("127.0.0.1", 0))
        run.run(cluster=f"127.0.0.1:{closed.getsockname()[1]}")


def test_a_result_that_is_slow_to_fetch_still_comes(project, cluster):
    def forward(source, to, pause):
        with suppress(OSError), source, to:
            while data := source.recv(1 << 15):
                time.sleep(pause * (len(data) > 9_000))  # A result takes about half a second.
                to.sendall(data)

    def serve(listener):
        with suppress(OSError):
            while client := listener.accept()[0]:
                scheduler = socket.create_connection(("127.0.0.1", cluster.scheduler.port))
                for ends in (client, scheduler, 0), (scheduler, client, 0.03):
                    threading.Thread(target=forward, args=ends, daemon=True).start()

    listener = project.enter_context(socket.create_server(("127.0.0.1", 0)))
    threading.Thread(target=serve, args=[listener], daemon=True).start()
    frame = linear_stream(100).assign(y=lambda f: f.x > 0)
    run = project.pipeline(frame, "classification", output={}, cluster={"shards": 1})
    done = project.command("run", run, "--cluster", f"tcp://127.0.0.1:{listener.getsockname()[1]}")
    assert "100 learned" in done.stdout
