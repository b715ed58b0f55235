"""The running metrics, against scikit-learn on the predictions that were written."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from stream_sgd import R2
from stream_sgd.model.metrics.accumulators import Scored
from stream_sgd.model.metrics.drift import DriftDetector
from tests.support import LOANS, class_stream, linear_stream


def test_regression_metrics_are_scikit_learns(project):
    frame = linear_stream().assign(w=np.arange(5_000) % 3 + 0.5)
    run = project.learnt(frame, weight="w", metrics={"window": 700})
    mean_before = ((frame.y * frame.w).cumsum() / frame.w.cumsum()).shift(fill_value=0)
    predicted = run.predictions.prediction
    for key, rows, guesses in (
        ("metrics", 4_999, predicted),
        ("recent", 700, predicted),
        ("baseline", 4_999, mean_before),
        ("persistence", 4_999, frame.y.shift()),
    ):
        pairs, weights = (frame.y[-rows:], guesses[-rows:]), {"sample_weight": frame.w[-rows:]}
        assert run.summary[key] == pytest.approx(
            {
                "r2": metrics.r2_score(*pairs, **weights),
                "rmse": metrics.root_mean_squared_error(*pairs, **weights),
                "mae": metrics.mean_absolute_error(*pairs, **weights),
            },
            abs=1e-10,
        )


@pytest.mark.parametrize("target", ["default", "Records"])
def test_class_metrics_are_scikit_learns(project, target):
    run = project.learnt(LOANS, "classification", target=target)
    table, found = run.predictions, run.summary["metrics"]
    labels, firsts = sorted(set(table.actual)), table.drop_duplicates("actual")
    known = table[table.actual.duplicated()]  # A class's first row has no probability to judge.
    table = table[1:]
    own = known[[f"p_{label}" for label in labels]].to_numpy()[
        range(len(known)), known.actual.map(labels.index)
    ]
    assert found["accuracy"] == pytest.approx(
        metrics.accuracy_score(table.actual, table.prediction)
    )
    assert found["log_loss"] == pytest.approx(-np.log(np.maximum(own, 1e-6)).mean())
    report = metrics.classification_report(
        table.actual, table.prediction, labels=labels, output_dict=True
    )
    assert found["macro_f1"] == pytest.approx(report["macro avg"]["f1-score"])
    for label in labels:
        assert list(found["per_class"][label].values()) == pytest.approx(
            list(report[label].values())
        )
    assert [list(row.values()) for row in found["confusion"].values()] == metrics.confusion_matrix(
        table.actual, table.prediction, labels=labels
    ).tolist()
    ranked = known[known.index > firsts.index.max()]
    assert found["roc_auc"] == pytest.approx(
        metrics.roc_auc_score(ranked.actual, ranked[f"p_{labels[1]}"]), abs=1e-4
    )


def test_roc_auc_of_many_classes_is_the_mean_of_one_against_the_rest(project):
    frame = linear_stream()
    frame["y"] = np.digitize(frame.pop("z") + frame.x, [-1, 1])
    run = project.learnt(frame, "classification", classes=[0, 1, 2])
    expected = metrics.roc_auc_score(frame.y, run.predictions.filter(like="p_"), multi_class="ovr")
    assert run.summary["metrics"]["roc_auc"] == pytest.approx(expected, abs=1e-4)


def test_the_baseline_is_the_running_class_frequency(project):
    run = project.learnt("x,y\n1,a\n2,a\n3,b\n4,a\n5,b\n", "classification")
    assert run.summary["baseline"]["accuracy"] == 2 / 4
    assert run.summary["baseline"]["log_loss"] == pytest.approx(-np.log([1, 2 / 3, 1 / 4]).mean())


@pytest.mark.parametrize("rows", [0, 1, 100])
def test_an_undefined_r2_is_null(project, rows):
    assert project.learnt(linear_stream(rows).assign(y=5)).summary["metrics"]["r2"] is None
    r2 = R2()
    for _ in range(rows):
        r2.update(5, 4)
    assert r2.get() is None


def test_r2_keeps_its_digits_far_from_zero():
    frame, r2 = linear_stream(), R2()
    actual, predicted = frame.y + 1e9, 3 * frame.x + 1e9
    for pair in zip(actual, predicted, strict=True):
        r2.update(*pair)
    assert r2.get() == pytest.approx(metrics.r2_score(actual, predicted), abs=1e-6)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_drift_is_reported_soon_after_a_flip(project, task, caplog):
    frame = linear_stream() if task == "regression" else class_stream()
    flipped = pd.concat([frame[:3_000], frame[3_000:].assign(x=-frame.x, z=-frame.z)])
    assert project.learnt(frame, task).summary["drift"] == []
    assert 3_000 < project.learnt(flipped, task).summary["drift"][0] <= 3_300
    assert "Drift at labelled row 3," in caplog.text


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_run_on_a_million_steady_rows_raises_at_most_one_notice(project, task):
    frame = linear_stream(1_000_000)
    if task == "classification":
        frame["y"] = frame.y + np.random.default_rng(1).logistic(size=len(frame)) > 1
    frame.to_parquet(path := project.folder / "steady.parquet")
    assert len(project.learnt(path, task, output={}).summary["drift"]) <= 1


@pytest.mark.parametrize("errors", ["normal", "standard_cauchy", 0.3, 0.1, 0.02, 0.001])
def test_a_million_steady_errors_raise_at_most_one_notice(errors):
    rng, rows, watch = np.random.default_rng(0), 1_000_000, DriftDetector()
    is_classes = isinstance(errors, float)
    guesses = (rng.random(rows) < errors) * 1.0 if is_classes else getattr(rng, errors)(size=rows)
    watch.add(Scored(np.zeros(rows), np.ones(rows), guesses, np.zeros((rows, 2 * is_classes))), 0)
    assert watch.count <= 1
