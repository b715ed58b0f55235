"""Epochs and a holdout."""

import json
import random

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stream_sgd
from stream_sgd import SGDClassifier, SGDRegressor, UsageError
from stream_sgd.model.training.split import draw
from tests.support import ROOT, append, csv_lines, learnt_bits, linear_stream, stream_for


def drawn_by_hand(rows, count, seed):
    rng, rest = random.Random(seed), list(range(rows))
    return [rest.pop(rng.randrange(len(rest))) for _ in range(count)] + rest


@pytest.mark.parametrize(
    ("rows", "count"), [(1, 1), (63, 45), (64, 64), (65, 3), (4_097, 4_000), (70_000, 66_000)]
)
def test_the_draw_is_pythons(rows, count):
    assert draw(rows, count, seed=7).tolist() == drawn_by_hand(rows, count, seed=7)


def test_the_insurance_recipe_is_the_textbook_loop(project):
    pairs = np.loadtxt(ROOT / "pipelines" / "data" / "insurance_generated.csv", delimiter=",")
    learnt, held = np.split(pairs[drawn_by_hand(63, 45, seed=1)], [45])
    intercept = slope = 0.0
    for x, y in learnt.tolist() * 1_000:
        error = intercept + slope * x - y
        intercept, slope = intercept - 1e-6 * error, slope - 1e-6 * error * x
    summary = stream_sgd.run(ROOT / "pipelines" / "insurance.yaml", run_dir=project.folder)
    model = stream_sgd.load(project.folder)
    assert (model.intercept, model.weights["claims"]) == pytest.approx(
        (intercept, slope), abs=1e-10
    )
    assert summary["holdout"]["r2"] == pytest.approx(
        r2_score(held[:, 1], intercept + slope * held[:, 0])
    )


def test_the_real_insurance_table_gives_the_published_figures(project, real_data):
    table = real_data / "insurance" / "insurance.csv"
    project.command(
        "run", ROOT / "pipelines" / "insurance.yaml", "--source", table, "--run-dir", "run"
    )
    found = json.loads(project.command("inspect", "run", "--json").stdout)
    figures = found["holdout"]["r2"], found["intercept"], found["coefficients"]["claims"]
    assert figures == pytest.approx((0.82112699, 0.63623381, 3.80910347), abs=1e-8)


def test_the_holdout_recipe_matches_logistic_regression_on_a_real_workbook(project, real_data):
    path = real_data / "bankloan" / "bankloan_binning.xlsx"
    flags = {"source": path, "run_dir": project.folder / "run", "set": {"positive": 1}}
    summary = stream_sgd.run(ROOT / "pipelines" / "bankloan-holdout.yaml", **flags)
    table = pd.read_excel(path, usecols="A:I", engine="calamine").iloc[
        drawn_by_hand(5_000, 4_000, seed=1)
    ]
    labels = table.pop("default")
    batch = make_pipeline(StandardScaler(), LogisticRegression()).fit(table[:4_000], labels[:4_000])
    assert summary["holdout"]["accuracy"] == pytest.approx(
        batch.score(table[4_000:], labels[4_000:]), abs=0.01
    )
    assert project.command("predict", "run", stdin=csv_lines(table[:1])).stdout.startswith(
        "row,prediction,p_0,p_1\n1,"
    )


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize(
    "training",
    [
        {"epochs": 3},
        {"epochs": 2, "holdout": 0.25, "shuffle": False},
        {"holdout": 0.1, "split": "last"},
        {"early_stopping": True, "holdout": 0.2, "epochs": 9},
    ],
)
def test_fit_equals_run_and_a_run_resumes_mid_epoch(project, monkeypatch, task, training):
    monkeypatch.setattr("stream_sgd.model.training.epochs.CHUNK_CELLS", 1)
    frame = stream_for(task, 3_000).assign(c=["a", "b", None] * 1_000)
    frame.loc[::10, "y"] = None
    run = project.learnt(
        frame, task, training=training, checkpoint={"every_rows": 1_000, "keep": 99}
    )
    model = (SGDRegressor if task == "regression" else SGDClassifier)().fit(
        frame.drop(columns="y"), frame.y, **training
    )
    assert learnt_bits(model) == learnt_bits(run.model)
    assert model.holdout_metrics == run.summary.get("holdout")
    assert sorted(run.predictions.row) == list(range(1, 3_001))

    outcome, summary, checkpoints = run.outcome(), run.summary, run.checkpoints
    for kept in len(checkpoints) - 2, 2:
        for path in run.checkpoints[kept:]:
            path.unlink()
        assert run.run() | {"new_rows": 3_000} == summary
        assert run.outcome() == outcome


def test_the_holdout_is_scored_by_the_final_model_and_never_learnt(project):
    frame = stream_for("classification", 1_000).assign(late=[None] * 900 + ["seen"] * 100)
    run = project.learnt(
        frame, "classification", training={"epochs": 4, "holdout": 0.1, "split": "last"}
    )
    assert run.summary["rows"] == {
        "read": 1_000,
        "learned": 900,
        "unlabelled": 0,
        "rejected": 0,
        "held_out": 100,
    }
    assert run.summary["holdout"]["accuracy"] == accuracy_score(
        frame.y[900:], run.model.predict_many(frame[900:])
    )
    assert set(run.model.weights) == {"x", "z"}


def test_new_rows_are_refused_and_no_spool_is_left(project):
    run = project.learnt([*csv_lines(linear_stream(100)), "bad\n"], training={"epochs": 2})
    assert {path.name for path in run.run_dir.iterdir()} <= {
        ".lock",
        "checkpoints",
        "coefficients.csv",
        "rejects.csv",
        "predictions.csv",
    }
    assert (run.run()["new_rows"], len(run.rejects)) == (0, 1)
    append(run.data, "1,2,3\n")
    with pytest.raises(UsageError, match=r"(?s)other rows.*--fresh"):
        run.run()
