import json
import random

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, r2_score

from stream_sgd.pipeline.output import columns
from tests.support import append, class_stream, csv_lines, learnt_bits, linear_stream, stream_for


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
    assert [bad["text"] for bad in run.rejects] == ["a,,1", "c,,3"]
    assert run.summary["rows"] == {
        "read": 7,
        "learned": 1,
        "unlabelled": 3,
        "rejected": 2,
        "held_out": 0,
        "waiting": 1,
        "given_up": 1,
        "early_labels": 1,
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
    monkeypatch.setattr("stream_sgd.pipeline.labels.blend.Share.value", 0.0)
    steady = run.run(fresh=True)["metrics"]["rmse"] ** 2
    # It takes some hundred labels to show which is better.
    assert blend < 1.1 * min(live, steady) < 0.8 * max(live, steady)
    assert persistence == pytest.approx(frame.y.diff(101).pow(2).mean())


def apart(project, frame, labels=None, **keys):
    """A pipeline with the labels in a file of their own."""
    labels = frame[["id", "y"]] if labels is None else labels
    path = project.write(f"labels-{len(labels)}.csv", labels)
    keys = {"id": "id", "labels": {"path": str(path), **keys}}
    return project.pipeline(frame.drop(columns="y"), "classification", **keys), path


def test_a_label_that_comes_first_waits_for_its_row_and_a_second_is_rejected(project):
    frame = class_stream(300).assign(id=range(300))
    rows = csv_lines(frame.drop(columns="y"))
    run, labels = apart(project, frame[:100], frame[["id", "y"]])
    assert run.run()["rows"]["early_labels"] == 200
    with run.following() as read:
        append(run.data, rows[101:])
        append(labels, "7,a\n299,b\n")
        read(602)
    assert [bad["text"] for bad in run.rejects] == ["7,a", "299,b"]
    assert learnt_bits(run.model) == learnt_bits(
        project.learnt(frame, "classification", id="id").model
    )


def test_more_rows_on_disk_than_may_wait_are_all_learnt(project, block_bytes):
    frame, outcomes = class_stream(3_000).assign(id=range(3_000)), []
    for size in 700, 10**6:
        block_bytes(size)
        run = apart(project, frame, max_pending=200)[0]
        rows = run.run()["rows"]
        assert (rows["learned"], rows["given_up"], rows["rejected"]) == (3_000, 0, 0)
        assert run.summary["metrics"]["accuracy"] > 0.95
        outcomes.append(run.outcome())
    assert outcomes[0] == outcomes[1]


def test_a_row_of_gaps_is_learnt_unless_it_is_a_waiting_rows_label(project):
    run = project.learnt("id,x,y\na,1,\nb,,5\na,,1\na,,1\n", id="id")
    assert (run.summary["rows"]["learned"], [bad["line"] for bad in run.rejects]) == (2, ["5"])


def test_an_empty_label_leaves_its_row_waiting(project):
    frame = class_stream(50).assign(id=range(50))
    run = apart(project, frame, pd.concat([frame[["id"]], frame[["id", "y"]]]))[0]
    run.run()
    assert learnt_bits(run.model) == learnt_bits(
        project.learnt(frame, "classification", id="id").model
    )


@pytest.mark.parametrize("seed", range(20))
def test_rows_and_labels_in_any_interleaving_are_each_accounted_for(project, seed):
    rng, most = random.Random(seed), [3, 8, 1_000][seed % 3]
    events = [f"r{n},{n}," for n in range(40)] + [
        f"r{n},,{n}" for n in rng.choices(range(45), k=50)
    ]
    rng.shuffle(events)
    lines, keys = (
        ["id,x,y\n", *(f"{e}\n" for e in events)],
        {"id": "id", "labels": {"max_pending": most}},
    )
    keys["features"] = {"numeric": ["x"]}
    whole, resumed = project.learnt(lines, **keys), project.pipeline(lines[:1], **keys)
    for stop in *sorted(rng.sample(range(2, 91), 4)), 91:
        project.write(resumed.data.name, lines[:stop])
        resumed.run()
    assert resumed.outcome() == whole.outcome()

    rows, labels, closed, learnt, rejected = {}, {}, set(), 0, 0
    for name, x, _ in (event.split(",") for event in events):
        own, other = (rows, labels) if x else (labels, rows)
        if other.pop(name, None):
            learnt += 1
            closed.add(name)
        elif not x and (name in closed or name in labels):
            rejected += 1
        else:
            own[name] = True
            if len(own) > most:
                own.pop(oldest := next(iter(own)))
                closed |= {oldest} if x else set()
                rejected += not x
    counts = whole.summary["rows"]
    assert (counts["learned"], counts["waiting"], len(whole.rejects)) == (
        learnt,
        len(rows),
        rejected,
    )
    assert learnt + 40 + rejected + counts.get("early_labels", 0) == counts["read"] == 90
    assert (counts["unlabelled"], len(whole.predictions)) == (40, 40)


@pytest.mark.parametrize("form", ["csv", "jsonl", "-"])
def test_probabilities_reach_the_output_when_the_classes_come_later(project, form):
    joined, feed = with_late_labels("classification", 1_200)
    feed = pd.concat([joined.assign(y=None, id='a "b",\nc'), feed])
    run = project.pipeline(
        feed,
        "classification",
        id="id",
        output={"predictions": form if form == "-" else f"p.{form}"},
    )
    printed = project.command("run", run).stdout
    if form == "-":
        assert 0.5 <= float(printed.splitlines()[-1].split(",")[3]) <= 1
    elif form == "jsonl":
        last = json.loads((project.folder / "p.jsonl").read_text().splitlines()[-1])
        assert last["p_a"] + last["p_b"] == pytest.approx(1)
    else:
        table = pd.read_csv(project.folder / "p.csv")
        assert (table.p_a + table.p_b)[table.prediction.notna()].to_numpy() == pytest.approx(1)
        assert table.id[0] == 'a "b",\nc'


def test_a_crash_after_a_column_was_added_leaves_no_trace(project):
    lines = csv_lines(pd.concat([class_stream(1_500), class_stream(200).assign(y="c")]))
    run = project.learnt(lines[:1_400], "classification")
    columns.rewrite(path := run.run_dir / "predictions.csv", b"row,prediction,p_a,p_b,p_c,actual\n")
    append(path, "1400,a,0.")
    append(run.data, lines[1_400:])
    run.run()
    assert run.outcome() == project.learnt(lines, "classification").outcome()
    assert run.predictions.p_c.iloc[-1] > 0.5


@pytest.mark.parametrize("labelled", ["all, and strays", "few"])
def test_labels_with_no_row_and_rows_with_no_label_do_not_crowd_the_others_out(project, labelled):
    frame = class_stream(4_000).assign(id=range(4_000))
    labels = frame[["id", "y"]][:: 5 if labelled == "few" else 1]
    rows = frame if labelled == "few" else frame[frame.id % 4 > 0]
    summary = apart(project, rows, labels, max_pending=100)[0].run()
    assert summary["rows"]["learned"] == labels.id.isin(rows.id).sum()


def test_a_column_that_the_user_added_to_the_predictions_is_left_alone(project):
    run = project.learnt(class_stream(50), "classification")
    theirs = run.predictions.astype(str)
    theirs.insert(4, "p_mine", 0.5)
    before = project.write(run.run_dir / "predictions.csv", theirs).read_bytes()
    assert "not be overwritten" in project.command("run", run, status=2).stderr
    assert (run.run_dir / "predictions.csv").read_bytes() == before
