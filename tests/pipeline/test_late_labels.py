import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, r2_score

from tests.support import append, csv_lines, learnt_bits, linear_stream, stream_for


def with_late_labels(task, rows=5_000):
    """The rows in their labels' order, and a feed in which each label is 1 to 50 rows late."""
    frame = stream_for(task, rows).assign(
        id=lambda f: "r" + f.index.astype(str), c=["k", None] * (rows // 2), at="2024-05-06", w=2
    )
    due = frame.index + np.random.default_rng(0).integers(1, 51, rows) + 0.5
    feed = pd.concat([frame.assign(y=None), frame[["id", "y"]].set_axis(due)]).sort_index(
        kind="stable"
    )
    return frame.iloc[np.argsort(due, kind="stable")], feed


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_each_row_is_scored_on_arrival_and_learnt_when_its_label_comes(project, block_bytes, task):
    joined, feed = with_late_labels(task)
    lines, keys = csv_lines(feed), {"id": "id", "weight": "w"}
    run = project.learnt(lines, task, **keys)
    assert learnt_bits(run.model) == learnt_bits(project.learnt(joined, task, **keys).model)
    is_informed = feed.y.notna().cumsum()[feed.y.isna()].to_numpy() > 0
    on_arrival = run.predictions.set_index("id").prediction[is_informed]
    score, key = (r2_score, "r2") if task == "regression" else (accuracy_score, "accuracy")
    assert run.summary["metrics"][key] == pytest.approx(
        score(joined.set_index("id").y[on_arrival.index], on_arrival)
    )

    block_bytes(999)
    resumed = project.learnt(lines[:4_000], task, **keys)
    assert 0 < resumed.summary["rows"]["waiting"] <= 50
    append(resumed.data, lines[4_000:])
    resumed.run()
    assert resumed.outcome() == run.outcome()


def test_stray_labels_are_rejected_and_the_oldest_rows_given_up(project):
    text = "id,x,y\na,1,\nb,2,\nc,3,\na,,1\nc,,3\nc,,3\nz,,9\n"
    run = project.learnt(text, id="id", labels={"max_pending": 2})
    assert [bad["text"] for bad in run.rejects] == ["a,,1", "c,,3", "z,,9"]
    assert run.summary["rows"] == {
        "read": 7,
        "learned": 1,
        "unlabelled": 3,
        "rejected": 3,
        "held_out": 0,
        "waiting": 1,
        "given_up": 1,
    }


def test_labels_may_have_files_of_their_own_and_wait_for_the_rows(project):
    frame = stream_for("regression", 600).assign(id=range(600))
    rows, labels = csv_lines(frame.drop(columns="y")), csv_lines(frame[["y", "id"]])
    run = project.learnt(rows[:201], id="id", labels={"path": "outcomes/*.csv"})
    outcomes = project.write("outcomes/1.csv", labels[:101])
    assert run.run()["rows"]["waiting"] == 100
    with run.following() as read:
        for stop in 400, 600:
            append(run.data, rows[stop - 199 : stop + 1])
            append(outcomes, labels[stop - 299 if stop == 400 else 401 : stop + 1])
            read(2 * stop)
    assert run.rejects == []
    assert run.predictions.id.tolist() == list(range(600))
    assert learnt_bits(run.model) == learnt_bits(project.learnt(frame, id="id").model)


def test_an_id_alone_does_not_make_a_row_of_gaps_a_label(project):
    frame = stream_for("regression", 100).assign(id=range(100))
    frame.loc[::5, ["x", "z"]] = None
    assert project.learnt(frame, id="id").bits() == project.learnt(frame.drop(columns="id")).bits()


def test_a_row_with_no_label_gets_the_steady_model_unless_the_run_is_live(project):
    frame = stream_for("classification", 2_000)
    rows = pd.concat([frame.sort_values("y"), frame[:500].assign(y=None)])
    for live, low, high in (False, 0.97, 1), (True, 0, 0.7):
        run = project.pipeline(rows, "classification")
        run.run(live=live)
        assert low <= accuracy_score(frame.y[:500], run.predictions.prediction[2_000:]) <= high


@pytest.mark.parametrize("stream", ["wandering", "runs of labels"])
def test_with_late_labels_the_blend_is_no_worse_than_either_model(project, monkeypatch, stream):
    rng, frame = np.random.default_rng(1), linear_stream(12_000).assign(id=range(12_000))
    level = (
        rng.normal(0, 0.05, 12_000).cumsum()
        if stream == "wandering"
        else rng.normal(0, 3, 600).repeat(20)
    )
    frame["y"] += level
    labels = frame[["id", "y"]].set_axis(frame.index + 100.5)
    run = project.pipeline(pd.concat([frame.assign(y=None), labels]).sort_index(), id="id")
    blend, live = (run.run(fresh=True, live=live)["metrics"]["rmse"] ** 2 for live in (False, True))
    persistence = run.summary["persistence"]["rmse"] ** 2
    monkeypatch.setattr("stream_sgd.pipeline.blend.Share.value", 0.0)
    steady = run.run(fresh=True)["metrics"]["rmse"] ** 2
    # It takes some hundred labels to show which is better.
    assert blend < 1.1 * min(live, steady) < 0.8 * max(live, steady)
    assert persistence == pytest.approx(frame.y.diff(101).pow(2).mean())
