"""The Python interface."""

import doctest
import importlib
import math
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest
from river import checks, datasets, evaluate, metrics, model_selection, preprocessing, utils

import stream_sgd
from stream_sgd import R2, Accuracy, SGDClassifier, SGDRegressor, Text
from tests.support import ROOT, class_stream, learn_rows, learnt_bits, linear_stream


@pytest.mark.parametrize("kind", [SGDRegressor, SGDClassifier])
@pytest.mark.parametrize("settings", [{}, {"learning_rate": "constant"}])
def test_rivers_checks_pass_with_none_skipped(kind, settings):
    assert kind(**settings)._unit_test_skips() == set()
    checks.check_estimator(kind(**settings))


def test_they_work_in_rivers_evaluation_and_pipelines():
    pipeline = preprocessing.MinMaxScaler() | SGDClassifier()
    assert (
        evaluate.progressive_val_score(datasets.Phishing(), pipeline, metrics.LogLoss()).get() < 0.3
    )

    def started():  # river's R2 would score the prediction from before any label.
        (model := SGDRegressor()).learn_one({"time": 0}, 40)
        return model

    for ours, theirs, data, kind in [
        (Accuracy(), metrics.Accuracy(), datasets.ImageSegments(), SGDClassifier),
        (R2(), metrics.R2(), datasets.ChickWeights(), started),
    ]:
        scores = [
            evaluate.progressive_val_score(data, kind(), metric).get() for metric in (ours, theirs)
        ]
        assert scores[0] == pytest.approx(scores[1])
        assert scores[0] > 0.7


@pytest.mark.parametrize("module", ["model.estimators", "model.metrics.running", "read.read_rows"])
def test_the_examples_in_docstrings_run(module, monkeypatch):
    monkeypatch.chdir(ROOT)
    outcome = doctest.testmod(importlib.import_module(f"stream_sgd.{module}"))
    assert (outcome.failed, outcome.attempted > 0) == (0, True)


@pytest.mark.parametrize(
    ("x", "y", "w", "message"),
    [
        ({"x": "abc", "z": 0, "c": "new"}, "new", 1, '"x": "abc" is not a number'),
        ({"x": math.inf, "z": 0, "c": "k"}, "a", 1, '"x": "inf" is larger'),
        ({"x": 1e200, "z": 0, "c": "k"}, "new", 1, "larger than 1e"),
        ({"x": 10**400, "z": 0, "c": "k"}, "a", 1, "larger than 1e"),
        ({"x": 1, "fresh": 1, "other": -math.inf}, "a", 1, '"other"'),
        ({"x": 1, " x": 2}, "a", 1, "name one column"),
        ({"x": 1}, "a", -1, "not a weight"),
    ],
)
def test_a_bad_row_raises_and_leaves_the_model_as_it_was(x, y, w, message):
    model = SGDClassifier()
    learn_rows(model, class_stream(50).assign(c="k"))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.learn_one(x, y, w)
    good = {**dict.fromkeys(x, 1), "c": "newer"}
    with pytest.raises(ValueError, match=message):
        model.learn_many(pd.DataFrame([good, x], dtype=object), ["newest", y], [1, w])
    assert pickle.dumps(model) == before


def test_declared_classes_are_the_only_ones():
    model = SGDClassifier(classes=["good", "bad"], positive="bad")
    assert model.predict_proba_one({}) == {"good": 0.5, "bad": 0.5}
    with pytest.raises(ValueError, match='"ugly" is not a class'):
        model.learn_one({"x": 1}, "ugly")


def test_coefficients_point_toward_the_positive_class():
    frame = class_stream(500)
    for labels, positive, sign in ((9, 10), None, -1), (("a", "b"), None, -1), (("a", "b"), "A", 1):
        model = SGDClassifier(positive=positive)
        model.learn_many(frame[["x"]], frame.y.map(dict(zip("ab", labels, strict=True))))
        margin = model.intercept + 0.1 * model.weights["x"]
        assert np.sign(model.weights["x"]) == sign
        assert model.predict_proba_one({"x": 0.1})[model.positive_label] == pytest.approx(
            1 / (1 + math.exp(-margin))
        )


def test_many_keeps_the_index_and_the_labels_as_given(tmp_path):
    frame = class_stream(200).set_axis([f"r{n}" for n in range(200)])
    model = SGDClassifier()
    model.learn_many(frame[["x", "z"]], frame.x > 0)
    model.save(tmp_path / "m.ckpt")
    for copy in model, stream_sgd.load(tmp_path / "m.ckpt"), pickle.loads(pickle.dumps(model)):
        predicted, probabilities = copy.predict_many(frame), copy.predict_proba_many(frame)
        assert predicted.dtype == bool
        assert predicted.index.equals(frame.index)
        assert probabilities.loc["r7"].to_dict() == model.predict_proba_one(
            frame.loc["r7"].to_dict()
        )


def test_settings_come_back_with_a_checkpoint(tmp_path):
    frame, model = (
        linear_stream(400),
        SGDRegressor(learning_rate="invscaling", eta0=0.03, average=10),
    )
    learn_rows(model, frame[:200])
    model.save(tmp_path / "m.ckpt")
    loaded = stream_sgd.load(tmp_path / "m.ckpt")
    assert learn_rows(loaded, frame[200:]) == learn_rows(model, frame[200:])
    assert learnt_bits(loaded) == learnt_bits(model)


def test_every_pandas_dtype_equals_its_dicts():
    frame = pd.DataFrame(
        {
            "nullable": pd.array([1, None, 3, 4], "Int64"),
            "flag": [True, False, True, True],
            "single": np.float32([0.5, 1.5, np.nan, 2]),
            "category": pd.Categorical(["a", "b", None, "a"]),
            "mixed": ["x", 12.0, None, " x "],
            "zip": [1234.0, np.nan, 99.0, 1234.0],
            "zoned": pd.to_datetime(["2024-03-01T23:30+09:00", None] * 2),
            "day": [date(2024, 1, 6), None, date(1960, 5, 5), date(2024, 1, 6)],
            7: pd.arrays.SparseArray([0, 1, 0, 2], fill_value=0),
            "y": [1.0, 2.0, 3.0, 4.0],
        }
    )
    one, many = (SGDRegressor(features={"categorical": ["zip"]}) for _ in range(2))
    learn_rows(one, frame)
    many.learn_many(frame.drop(columns="y"), frame.y)
    assert learnt_bits(one) == learnt_bits(many)
    assert {
        "mixed=12",
        "zip=1234",
        "zoned.hour=23",
        "day.weekday=Sat",
        "day.month=May",
        "7",
    } <= set(many.weights)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("FREE entry, free £5! Call 0871234567", {"free", "entry", "£", "5", "call", "##########"}),
        ("Ünïcode ПРИВЕТ, cafe\u0301", {"ünïcode", "привет", "café"}),
        ("नमस्ते दुनिया", {"नमस्ते", "दुनिया"}),
        ("贷款逾 ok😀", {"贷", "款", "逾", "贷款", "款逾", "ok", "😀"}),
    ],
)
def test_text_is_a_bag_of_words_in_any_script(text, words):
    model = SGDRegressor()
    model.learn_one({"note": Text(text)}, 1)
    assert set(model.weights) == {f"note:{word}" for word in words}


def test_a_date_is_its_local_time_as_written():
    for value in "2025-03-09T02:30:00-08:00", datetime(2025, 3, 9, 2, 30, tzinfo=UTC):
        model = SGDRegressor()
        model.learn_one({"at": value}, 1)
        assert set(model.weights) == {"at.hour=2", "at.weekday=Sun", "at.month=Mar"}


def test_interactions_are_learnt_and_listed_in_raw_units():
    frame = linear_stream(8_000).assign(x=lambda f: f.x + 30, job=["a", "b"] * 4_000)
    y = frame.x * frame.z + np.where(frame.job == "a", 2, -2) * frame.x
    model = SGDRegressor(features={"interactions": [["x", "z"], ["j*", "x"]]})
    model.learn_many(frame.drop(columns="y"), y)
    w = model.weights
    assert (w["x*z"], w["job=a*x"] - w["job=b*x"]) == pytest.approx((1, 4), rel=0.05)
    by_hand = (
        model.intercept + 31 * w["x"] + 2 * w["z"] + 62 * w["x*z"] + w["job=b"] + 31 * w["job=b*x"]
    )
    assert model.predict_one({"x": 31, "z": 2, "job": "b"}) == pytest.approx(by_hand, abs=1e-9)


def test_threads_can_share_a_model():
    frame, model = linear_stream(3_000), SGDRegressor()
    model.learn_many(frame[["x", "z"]], frame.y)
    rows = frame.to_dict("records") * 5
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.predict_one, rows)) == list(map(model.predict_one, rows))


def test_too_many_weights_are_refused_before_they_are_made(project):
    lines = ["c,y\n", *(f"v{n // 2},k{n % 900}\n" for n in range(200_000))]
    with pytest.raises(ValueError, match=r"Lower features\.max_categories"):
        project.learnt(lines, "classification", output={})


def test_too_many_classes_suggests_regression():
    with pytest.raises(ValueError, match="the task is regression"):
        SGDClassifier().learn_many(linear_stream()[["x"]], linear_stream().y)


def test_frames_that_would_be_misread_are_refused():
    frame, model = linear_stream(100), SGDRegressor()
    rows, shuffled = frame.drop(columns="y"), frame.y.sample(frac=1, random_state=0)
    for arguments in (
        (rows, shuffled),
        (rows, frame.y, shuffled.abs()),
        (rows.drop(3), frame.y.drop(7)),
    ):
        with pytest.raises(ValueError, match="another order"):
            model.learn_many(*arguments)
    model.learn_many(rows[50:], frame.y[50:].reset_index(drop=True))
    with pytest.raises(ValueError, match='lacks "x"'):
        model.predict_many(rows.rename(columns={"x": "x1"}))


def test_it_works_with_rivers_tools():
    frame, model = linear_stream(300), SGDRegressor()
    ours, theirs = (utils.Rolling(kind, window_size=50) for kind in (R2, metrics.R2))
    search = model_selection.SuccessiveHalvingRegressor(
        [SGDRegressor(learning_rate="constant", eta0=1e-5), SGDRegressor()], R2(), budget=200
    )
    for x in frame.to_dict("records"):
        for rolling in ours, theirs:
            rolling.update(x["y"], x["x"])
        search.learn_one(x, x.pop("y"))
    assert ours.get() == pytest.approx(theirs.get())
    assert search.best_model.learning_rate == "auto"

    model.fit(frame.drop(columns="y"), frame.y, holdout=0.2)
    assert pickle.loads(pickle.dumps(model)).holdout_metrics == model.holdout_metrics
    twin = model.clone(include_attributes=True)
    assert learn_rows(twin, frame) == learn_rows(model, frame)

    coded = preprocessing.OneHotEncoder() | SGDRegressor()
    for value in "AaB" * 200:
        coded.learn_one({"c": value}, 5.0 * (value == "a"))
    assert [round(coded.predict_one({"c": value})) for value in "Aa"] == [0, 5]
    dummies = pd.get_dummies(pd.Series(list("AaB" * 200)), prefix="c")
    assert SGDRegressor().fit(dummies, 5.0 * dummies.c_a).predict_many(dummies)[
        :2
    ].round().tolist() == [0, 5]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_learns_gives_a_model_that_works():
    frame, model, stop = linear_stream(20_000), SGDRegressor(), threading.Event()

    def learn():
        while not stop.is_set():
            model.learn_many(frame.drop(columns="y"), frame.y)

    learn_rows(model, frame[:500])
    (thread := threading.Thread(target=learn)).start()
    statuses = []
    for _ in range(5):
        time.sleep(0.02)
        if not (child := os.fork()):
            signal.alarm(20)
            os._exit(round(model.predict_one({"x": 1.0, "z": 0.0})))
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    stop.set()
    thread.join()
    assert statuses == [4] * 5
