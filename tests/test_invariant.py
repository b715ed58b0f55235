"""The same rows in the same order give the same bits, by whatever road and however often saved."""

import gzip
import json
import os
import pickle
import random
import signal
import subprocess
import time
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import stream_sgd
from stream_sgd import R2, Accuracy, SGDClassifier, SGDRegressor, read_rows
from stream_sgd.checkpoint import archive
from stream_sgd.model.settings import CLASS_LOSSES, REGRESSION_LOSSES
from tests.support import (
    LOANS,
    append,
    csv_lines,
    flatten,
    learn_rows,
    learnt_bits,
    linear_stream,
    stream_for,
    wait_until,
)

TASKS = {"regression": SGDRegressor, "classification": SGDClassifier}
WORDS = ["free", "Loan", "naïve", "привет", "贷款逾期", "£", "42", "0123456", "it's", "a,b", '5"']


def messy_table(rng, task, rows=240):
    """Every kind of column, with gaps, late columns, late classes and unlabelled rows."""

    def gappy(values, start=0):
        return [None if n < start or rng.random() < 0.15 else v for n, v in enumerate(values)]

    x = [rng.gauss(0, 1) for _ in range(rows)]
    labels = ["no", "Yes", "maybe", "late"][: rng.choice([2, 2, 4])]
    targets = [3 * v + rng.gauss(0, 1) for v in x]
    if task == "classification":
        targets = [rng.choice(labels[: 2 + n // 80]) if v > 0 else "no" for n, v in enumerate(x)]
    hours = [datetime(2024, 1, 1) + timedelta(hours=rng.randrange(9_000)) for _ in x]
    return pd.DataFrame(
        {
            "x": x,
            "Big": gappy([1e6 + rng.randrange(50) for _ in x]),
            "late": gappy([rng.random() for _ in x], start=rng.randrange(rows)),
            "job": gappy([rng.choice(["a", "b", "é", "two\nlines", 'say "hi"']) for _ in x]),
            "code": gappy([f"c{rng.randrange(10**6)}" for _ in x], start=rng.randrange(20)),
            "when": gappy([hour.isoformat() for hour in hours]),
            "note": gappy([" ".join(rng.choices(WORDS, k=6)) for _ in x]),
            "y": gappy(targets),
        }
    )


def any_settings(rng, task):
    losses = REGRESSION_LOSSES + (CLASS_LOSSES * 2 if task == "classification" else ())
    model = {
        "loss": rng.choice([None, *losses]),
        "learning_rate": rng.choice(["auto", "auto", "constant", "invscaling"]),
        "penalty": rng.choice([None, "l1", "l2", "elasticnet"]),
        "fit_intercept": rng.random() < 0.8,
    }
    if model["penalty"]:
        model["alpha"] = rng.choice([1e-3, 5.0])
    if model["learning_rate"] != "auto":
        model |= {"average": rng.choice([False, True, 30]), "eta0": 0.002}
    if task == "classification":
        model["class_weight"] = rng.choice([None, "balanced", {"no": 0.5}])
    features = {"text": ["note"], "max_categories": rng.choice([None, 40, 150])}
    if rng.random() < 0.4:
        features["interactions"] = [["job", "late"], ["x", "big"], ["note", "job"]]
    elif rng.random() < 0.3:
        model["sparse"] = True
    return model, features


@pytest.mark.parametrize("seed", range(40))
def test_every_road_gives_the_same_bits(project, block_bytes, seed):
    rng = random.Random(seed)
    task = rng.choice(list(TASKS))
    frame, (model, features) = messy_table(rng, task), any_settings(rng, task)
    keys = {"model": model, "features": features}
    whole = project.learnt(frame, task, **keys)

    shuffled = frame[rng.sample(list(frame), len(frame.columns))]
    text, cut = shuffled.to_csv(index=False).encode(), rng.randrange(3_000, 20_000)
    block_bytes(rng.choice([30, 700, 9_000]))
    resumed = project.learnt(
        text[:cut], task, checkpoint={"every_rows": rng.randrange(30, 90)}, **keys
    )
    append(resumed.data, text[cut:])
    resumed.run()
    assert resumed.bits() == whole.bits()
    columns = ["row", "prediction", "actual"]
    assert resumed.predictions[columns].equals(whole.predictions[columns])

    by_row, metric = (
        TASKS[task](**model, features=features),
        R2() if task == "regression" else Accuracy(),
    )
    for x, y in read_rows(resumed.data, target="y", features=features):
        metric.update(y, by_row.predict_one(x))
        by_row.learn_one(x, y)
    assert (by_row.weights, by_row.intercept) == (whole.model.weights, whole.model.intercept)
    assert metric.get() == whole.summary["metrics"]["r2" if task == "regression" else "accuracy"]

    by_dict, by_frame, step = by_row.clone(), by_row.clone(), rng.choice([7, 100, 1_000])
    predictions = pd.Series(learn_rows(by_dict, shuffled))
    is_labelled = frame.y.notna() & frame.y.notna().cumsum().gt(1)  # The others get the blend.
    assert predictions[is_labelled].tolist() == whole.predictions.prediction[is_labelled].tolist()
    for start in range(0, len(frame), step):
        part = frame[start : start + step]
        by_frame.learn_many(part.drop(columns="y"), part.y)
    assert by_dict.weights == by_frame.weights == by_row.weights
    assert by_dict.steady().weights == by_frame.steady().weights == whole.steady.weights


@pytest.mark.parametrize("seed", range(36))
def test_a_model_of_any_settings_and_classes_is_saved_loaded_and_goes_on(tmp_path, seed):
    rng, classes = random.Random(seed), seed % 9
    task = "classification" if classes else "regression"
    frame, (settings, features) = messy_table(rng, task, 120), any_settings(rng, task)
    if classes:
        frame["y"] = [f"k{rng.randrange(classes)}" for _ in frame.y]
    if classes > 1 and seed % 2:
        settings["classes"] = [f"k{number}" for number in range(classes)]
    model, rows = TASKS[task](**settings, features=features), rng.choice([0, 2, 60])
    learn_rows(model, frame[:rows])
    model.save(tmp_path / "model.ckpt")
    copies = stream_sgd.load(tmp_path / "model.ckpt"), pickle.loads(pickle.dumps(model))
    predictions = learn_rows(model, frame[rows:])
    for copy in copies:
        assert learn_rows(copy, frame[rows:]) == predictions
        assert learnt_bits(copy) == learnt_bits(model)


def test_a_run_with_four_declared_classes_is_reopened(project):
    frame = linear_stream(400).assign(y=list("abcd") * 100)
    run = project.learnt(frame, "classification", classes=list("abcd"))
    assert run.run()["new_rows"] == 0
    assert list(json.loads(project.command("inspect", run, "--json").stdout)["classes"]) == list(
        "abcd"
    )


@pytest.mark.parametrize("task", TASKS)
def test_file_stdin_and_library_agree_under_any_hash_seed(project, task):
    frame = stream_for(task).assign(colour=["red", "green", "blue", None] * 1_250)
    from_file = project.learnt(frame, task)
    for hash_seed in "12":
        piped = project.pipeline(task=task)
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        project.command("run", piped, "--source", "-", stdin=csv_lines(frame), env=environment)
        assert piped.outcome() == from_file.outcome()
    for size in 7, 1_000, 5_000:
        model = TASKS[task]()
        for start in range(0, len(frame), size):
            model.learn_many(
                frame.drop(columns="y")[start : start + size], frame.y[start : start + size]
            )
        assert learnt_bits(model) == learnt_bits(from_file.model)


def test_every_format_gives_the_same_bits(project):
    frame = messy_table(random.Random(1), "classification").round(6)
    objects = [{k: v for k, v in row.items() if pd.notna(v)} for row in frame.to_dict("records")]
    dated = frame.assign(when=pd.to_datetime(frame.when))
    dated.to_parquet(project.folder / "rows.parquet", row_group_size=50)
    dated.to_excel(project.folder / "rows.xlsx", index=False)
    project.write("rows.jsonl", [json.dumps(row) + "\n" for row in objects])
    project.write("rows.csv.gz", gzip.compress(frame.to_csv(index=False).encode()))
    expected = project.learnt(frame, "classification").outcome()
    for path in project.folder.glob("rows.*"):
        assert project.learnt(path, "classification").outcome() == expected, path.name


def test_the_readme_loop_equals_the_command(project):
    model, accuracy = SGDClassifier(), Accuracy()
    for x, y in read_rows(LOANS, target="default"):
        accuracy.update(y, model.predict_one(x))
        model.learn_one(x, y)
    done = project.command("run", LOANS.parents[1] / "bankloan.yaml", "--run-dir", "run", "--json")
    metrics = json.loads(done.stdout)["metrics"]
    assert learnt_bits(model) == learnt_bits(stream_sgd.load(project.folder / "run"))
    assert accuracy.get() == metrics["accuracy"] >= 0.78
    assert metrics["log_loss"] <= 0.46


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("penalty", [None, "l1", "l2", "elasticnet"])
@pytest.mark.parametrize("schedule", ["auto", "constant", "invscaling", "optimal"])
def test_resuming_never_drifts(project, task, schedule, penalty):
    lines = csv_lines(stream_for(task))
    model = {
        "learning_rate": schedule,
        "penalty": penalty,
        "loss": "huber" if task == "regression" else None,
    }
    stopped = project.pipeline(lines[:1], task, model=model)
    for stop in 0, 1, 2, 2_501, 5_000:
        project.write(stopped.data.name, lines[: stop + 1])
        stopped.run()
    whole = project.learnt(lines, task, model=model)
    assert stopped.bits() == whole.bits()
    assert stopped.summary["recent"] == whole.summary["recent"]


@pytest.mark.parametrize("schedule", ["auto", "constant"])
def test_saving_and_listing_change_nothing(tmp_path, schedule):
    def learn(every):
        model = SGDRegressor(learning_rate=schedule, penalty="elasticnet", alpha=0.01)
        for number, (x, z, y) in enumerate(stream_for("regression", 300).to_numpy(), 1):
            model.learn_one({"x": x, "z": z, "c": f"c{number % 7}"}, y)
            if number % every == 0:
                model.save(tmp_path / "model.ckpt")
                assert model.weights == stream_sgd.load(tmp_path / "model.ckpt").weights
        return learnt_bits(model)

    assert learn(1) == learn(97) == learn(10**6)


@pytest.mark.parametrize("training", [None, {"epochs": 3, "holdout": 0.2, "tol": 0}])
def test_kill_9_at_random_moments_leaves_no_trace(project, training):
    frame = stream_for("classification", 60_000).assign(c=np.arange(60_000) % 977)
    lines = csv_lines(frame)
    lines[5_000::701] = ["1,oops,a,1\n"] * len(lines[5_000::701])
    keys = {
        "checkpoint": {"every_rows": 1_500},
        "features": {"categorical": ["c"]},
        "training": training,
    }
    whole = project.learnt(lines, "classification", **keys)
    killed, rng, kills = project.pipeline(whole.data, "classification", **keys), random.Random(9), 0
    for _ in range(8):
        before = killed.checkpoints[-1:]
        process = project.start("run", killed, "--quiet", stdout=subprocess.DEVNULL)
        wait_until(lambda: killed.checkpoints[-1:] != before or process.poll() is not None)  # noqa: B023
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        kills += process.wait() == -signal.SIGKILL
    project.command("run", killed)

    assert kills >= 3
    assert killed.outcome() == whole.outcome()
    assert killed.rejects == whole.rejects != []
    assert flatten(archive.read_model(killed.run_dir)) == flatten(archive.read_model(whole.run_dir))
    assert not list(killed.run_dir.rglob("*.partial"))


@pytest.mark.parametrize("features", [{}, {"interactions": [["job", "age"]]}])
def test_it_does_not_matter_when_a_block_brings_in_the_only_number(project, block_bytes, features):
    frame = linear_stream(3_000)
    frame = pd.DataFrame(
        {
            "job": np.where(frame.z > 0, "a", "b"),
            "age": frame.x.mask(frame.index < 2_500),
            "y": frame.y,
        }
    )
    learn_rows(model := stream_sgd.SGDRegressor(features=features), frame)
    for size in 3_000, 1_000_000:
        block_bytes(size)
        assert learnt_bits(project.learnt(frame, features=features).model) == learnt_bits(model)


def test_a_category_that_looks_like_a_date_stays_one_in_a_loop_of_ones_own(project):
    run = project.learnt(linear_stream(100).assign(note=["2020-01-01", "a", "b", None] * 25))
    model = SGDRegressor()
    for x, y in read_rows(run.data, "y"):
        model.learn_one(x, y)
    assert learnt_bits(model) == learnt_bits(run.model)
