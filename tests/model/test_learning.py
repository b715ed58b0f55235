"""The default learner, on the streams that have tripped other online learners."""

import math

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, r2_score

from stream_sgd import SGDClassifier, SGDRegressor
from tests.support import class_stream, csv_lines, learn_rows, learnt_bits, linear_stream


def test_poison_rows_are_rejected_and_change_nothing(project):
    lines = csv_lines(linear_stream())
    poison = ["inf,1,1\n", "1e999,1,1\n", "abc,1,1\n", "1,1,-inf\n", "1,1,1,1\n", "1e200,1,1\n"]
    poisoned = project.learnt(
        [*lines[:10], *poison[:3], *lines[10:3_000], *poison[3:], *lines[3_000:]]
    )
    assert [bad["text"] + "\n" for bad in poisoned.rejects] == poison
    assert [bad["line"] for bad in poisoned.rejects] == ["11", "12", "13", "3004", "3005", "3006"]
    assert {bad["file"] for bad in poisoned.rejects} == {str(poisoned.data)}
    assert poisoned.rejects[2]["reason"] == 'column "x": "abc" is not a number'
    assert poisoned.bits() == project.learnt(lines).bits()


@pytest.mark.parametrize(("column", "value"), [("x", 99_999), ("y", 1e20), ("x", -1e99)])
def test_one_wild_value_does_not_derail_it(project, column, value):
    frame = linear_stream()
    frame.loc[2_499, column] = value
    after = project.learnt(frame).predictions[2_509:3_500]
    assert r2_score(after.actual, after.prediction) > 0.9


@pytest.mark.parametrize("row", [0, 1, 5, 20])
@pytest.mark.parametrize(
    ("column", "value"), [("x", 1e-30), ("x", 1e-320), ("x", 1e20), ("y", 1e20), ("y", 1e5)]
)
def test_a_wild_value_among_the_first_is_forgotten(project, column, value, row):
    frame = linear_stream()
    frame.loc[row, column] = value
    assert project.learnt(frame).summary["recent"]["r2"] > 0.99


@pytest.mark.parametrize("level", [0, 1e6])
def test_a_constant_feature_may_start_to_move(project, level):
    frame, flag = linear_stream(), np.arange(5_000) >= 2_000
    run = project.learnt(frame.assign(flag=level + flag, y=frame.y + 5 * flag))
    assert run.predictions.prediction.abs().max() < 100
    assert run.learns


@pytest.mark.parametrize("jump", [50, 1e6])
def test_a_level_may_jump(project, jump):
    frame = linear_stream()
    assert project.learnt(frame.assign(y=frame.y + jump * (frame.index >= 2_000))).learns


@pytest.mark.parametrize(
    "change",
    [
        lambda f: f.assign(t=1.7e9 + 60 * f.index),
        lambda f: f.assign(x=f.x * 1e9),
        lambda f: f.assign(z=f.z * 1e-9),
        lambda f: f.assign(y=f.y + 1e9),
        lambda f: f.assign(twin=f.x, near_twin=f.x + 1e-9 * f.z),
    ],
)
def test_raw_scales_need_no_care(project, change):
    assert project.learnt(change(linear_stream())).learns


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("change", [lambda v: v * 1e6, lambda v: v + 1e6])
def test_units_and_offsets_change_no_prediction(project, column, change):
    frame = linear_stream(2_000)
    expected = project.learnt(frame).predictions.prediction[1:]
    changed = project.learnt(
        frame.assign(**{column: change(frame[column])})
    ).predictions.prediction[1:]
    if column == "y":
        changed = (changed - change(0)) / (change(1) - change(0))
    np.testing.assert_allclose(changed, expected, atol=1e-6)


def test_missing_cells_are_one_thing_however_they_are_spelt(project):
    rng, frame = np.random.default_rng(1), linear_stream()
    is_missing = (frame.index < 500) | (rng.random(5_000) < 0.5)
    noise = rng.normal(size=5_000)
    run = project.learnt(
        frame.assign(noise=np.where(is_missing, rng.choice(["", "NA"], 5_000), noise.astype(str)))
    )
    assert run.learns
    assert run.rejects == []
    for gap in {}, {"noise": None}, {"noise": math.nan}, {"noise": pd.NA}:
        model = SGDRegressor()
        for (x, z, y), value, missing in zip(frame.to_numpy(), noise, is_missing, strict=True):
            model.learn_one({"x": x, "z": z} | (gap if missing else {"noise": value}), y)
        assert learnt_bits(model) == learnt_bits(run.model)


@pytest.mark.parametrize(
    "spelling", [("0", "1"), ("-1", "1"), ("2", "1"), ("true", "false"), ("NA", "None")]
)
def test_how_labels_are_spelt_does_not_matter(project, spelling):
    frame = class_stream()
    run = project.learnt(
        frame.assign(y=frame.y.map(dict(zip("ab", spelling, strict=True)))), "classification"
    )
    assert (
        run.summary["metrics"]["accuracy"]
        == project.learnt(frame, "classification").summary["metrics"]["accuracy"]
    )
    lines = (run.run_dir / "predictions.csv").read_text().splitlines()[2:]
    assert {line.split(",")[1] for line in lines} == set(spelling)


def test_spellings_of_one_label_are_one_class(project):
    labels = ["+1", "0", "1.0", " 1", "2", '"1"', "2e0"]
    run = project.learnt(
        ["x,y\n", *(f"{n},{label}\n" for n, label in enumerate(labels))], "classification"
    )
    assert {label: f["support"] for label, f in run.summary["metrics"]["per_class"].items()} == {
        "0": 1,
        "+1": 3,  # The first row is not scored.
        "2": 2,
    }


def test_a_class_and_a_category_may_come_late(project, caplog):
    later = class_stream(seed=1).assign(shop="new")
    later.loc[later.z > 1, "y"] = "c"
    run = project.learnt(pd.concat([class_stream().assign(shop="old"), later]), "classification")
    assert run.rejects == []
    assert run.summary["recent"]["per_class"]["c"]["recall"] > 0.7
    assert 'New class: "c"' in caplog.text
    assert "shop=new" in run.model.weights["c"]


def test_a_stream_of_one_class_predicts_it():
    model = SGDClassifier()
    assert learn_rows(model, class_stream(50).assign(y="only")) == [None] + ["only"] * 49
    assert model.predict_proba_one({"x": -1e9}) == {"only": 1.0}


@pytest.mark.parametrize(
    ("features", "notice"), [({"categorical": ["id"]}, "limit of 262,144"), ({}, "like an id")]
)
def test_endless_categories_stay_bounded(project, caplog, features, notice):
    frame = linear_stream(1_000_000).round(2)
    lines = csv_lines(frame.assign(id="u" + frame.index.astype(str)))
    run = project.learnt(lines[:500_001], features=features, output={})
    halfway = run.checkpoints[-1].stat().st_size
    project.write(run.data.name, lines)
    run.run()
    assert run.checkpoints[-1].stat().st_size < 1.2 * halfway
    assert notice in caplog.text
    assert run.learns


def test_an_id_neither_fills_the_vocabulary_nor_hurts(project):
    frame = class_stream()
    plain = project.learnt(frame, "classification")
    with_id = project.learnt(frame.assign(ref="r" + frame.index.astype(str)), "classification")
    assert len(with_id.model.weights) < 300
    assert with_id.summary["recent"]["log_loss"] < 1.05 * plain.summary["recent"]["log_loss"]


def test_predicting_changes_nothing():
    frame, plain, prodded = linear_stream(500).assign(c="a"), SGDRegressor(), SGDRegressor()
    learn_rows(plain, frame)
    for x in frame.to_dict("records"):
        prodded.predict_one({"x": 1e6, "unknown": 1, "c": "unknown"})
        prodded.predict_many(pd.DataFrame({"x": [9], "z": [None], "other": ["b"], "c": ["z"]}))
        prodded.learn_one(x, x.pop("y"))
    assert learnt_bits(prodded) == learnt_bits(plain)


def test_unlabelled_rows_are_predicted_and_not_learnt(project):
    header, *rows = csv_lines(linear_stream())
    mixed = project.learnt([header, *(row + "1000,0,\n" for row in rows)])
    assert mixed.predictions.prediction.count() == 10_000
    assert mixed.summary["rows"] == {
        "read": 10_000,
        "learned": 5_000,
        "unlabelled": 5_000,
        "rejected": 0,
        "held_out": 0,
    }
    assert mixed.bits() == project.learnt([header, *rows]).bits()


def test_coefficients_are_named_and_in_raw_units(project):
    frame = linear_stream()
    frame = frame.assign(x=100 * frame.x + 500, shop=np.where(frame.index < 100, "Early", "Usual"))
    frame.loc[::9, "z"] = None
    frame["y"] = frame.y.where(frame.z.notna(), 0.03 * frame.x)
    lines = csv_lines(frame)
    run = project.learnt(lines[:2_501])
    project.write(run.data.name, lines)
    run.run()
    model, weights = run.steady, run.steady.weights
    assert weights["x"] == pytest.approx(0.03, rel=0.1)
    by_hand = model.intercept + 640 * weights["x"] + weights["z=<missing>"] + weights["shop=Early"]
    assert model.predict_one({"x": 640, "shop": "Early"}) == pytest.approx(by_hand, abs=1e-9)
    listed = pd.read_csv(run.run_dir / "coefficients.csv")
    assert dict(zip(listed.feature, listed.coefficient, strict=True)) == {
        "(intercept)": model.intercept,
        **weights,
    }


@pytest.mark.parametrize("x", [1e12, -1e12])
def test_probabilities_never_overflow(project, x):
    frame = class_stream()
    frame.loc[frame.z > 1, "y"] = "c"
    frame.loc[4_000, "x"] = x
    for scale in True, False:
        run = project.learnt(frame, "classification", model={"scale": scale})
        probabilities = run.model.predict_proba_one({"x": x, "z": 0})
        assert sum(probabilities.values()) == pytest.approx(1, abs=1e-9)
        assert max(probabilities, key=probabilities.get) == run.model.predict_one({"x": x, "z": 0})
        assert math.isfinite(run.summary["metrics"]["log_loss"])


def test_rows_of_weight_zero_change_nothing_and_bad_weights_are_rejected(project):
    header, *rows = csv_lines(linear_stream().assign(w=1))
    extra = ["50,50,-50,0\n", "1,1,1,-1\n", "1,1,1,inf\n", "1,1,1,\n"]
    weighted = project.learnt([header, *rows[:2_000], *extra, *rows[2_000:]], weight="w")
    assert len(weighted.rejects) == 3
    assert weighted.bits() == project.learnt(linear_stream()).bits()


@pytest.mark.parametrize("schedule", ["auto", "constant"])
@pytest.mark.parametrize("class_weight", [{"1": 100}, "balanced"])
def test_class_weights_raise_a_rare_recall(project, class_weight, schedule):
    frame = linear_stream(20_000)
    frame["y"] = (frame.x + np.random.default_rng(1).normal(size=len(frame)) > 3.3).astype(int)

    def recall(**model):
        run = project.learnt(frame, "classification", model={"learning_rate": schedule, **model})
        return run.summary["metrics"]["per_class"]["1"]["recall"]

    assert recall(class_weight=class_weight) > recall() + 0.3


@pytest.mark.parametrize("schedule", ["auto", "constant"])
def test_l1_sets_noise_to_exactly_zero(project, schedule):
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(5_000, 20))).add_prefix("n")
    run = project.learnt(
        linear_stream().join(noise),
        model={"learning_rate": schedule, "penalty": "l1", "alpha": 0.1},
    )
    assert sum(run.model.weights[name] == 0 for name in noise) >= 15
    assert run.learns


def test_l2_under_auto_shrinks_as_ridge_does():
    frame, model = linear_stream(20_000), SGDRegressor(penalty="l2", alpha=0.5)
    model.learn_many(frame[["x", "z"]], frame.y)
    assert model.weights["x"] == pytest.approx(3 / 1.5, rel=0.15)


@pytest.mark.parametrize("loss", ["huber", "epsilon_insensitive", "squared_epsilon_insensitive"])
def test_auto_learns_each_regression_loss_at_any_scale(project, loss):
    frame = linear_stream()
    assert project.learnt(frame.assign(y=frame.y * 1e4), model={"loss": loss}).learns


@pytest.mark.parametrize(
    "loss",
    ["brier", "hinge", "squared_hinge", "perceptron", "modified_huber", "huber", "squared_error"],
)
def test_auto_learns_each_class_loss(project, loss):
    frame = class_stream()
    assert project.learnt(frame, "classification", model={"loss": loss}).learns


def test_it_beats_the_published_linear_model_on_electricity_and_knows_spam(project, real_data):
    for name, least in ("elec2.csv.gz", 0.92), ("sms_spam.csv", 0.98):
        run = project.learnt(real_data / "streams" / name, "classification", target="target")
        assert run.summary["metrics"]["accuracy"] >= least


def test_one_pass_over_a_steady_table_nears_batch_logistic_regression(real_data):
    table = pd.read_csv(real_data / "streams" / "adult.csv.gz").sample(frac=1, random_state=0)
    labels, model = table.pop("target"), SGDClassifier()
    model.learn_many(table[:26_000], labels[:26_000])
    numbers = table.select_dtypes("number")
    design = pd.get_dummies(
        table.assign(**(numbers - numbers.mean()) / numbers.std()), dummy_na=True
    )
    batch = LogisticRegression(max_iter=1_000).fit(design[:26_000], labels[:26_000])
    ours = log_loss(labels[26_000:], model.predict_proba_many(table[26_000:]))
    assert ours < 1.02 * log_loss(labels[26_000:], batch.predict_proba(design[26_000:]))


def test_a_categorys_weights_do_not_wander_off_against_the_intercept():
    hours = pd.date_range("2024-01-01", periods=15_000, freq="h")
    y = 100 * np.sin(np.pi * hours.hour / 24) + np.random.default_rng(0).normal(size=len(hours))
    model = SGDRegressor()
    model.learn_many(pd.DataFrame({"day": hours.day_name()}), y)
    assert model.predict_one({"day": "unknown"}) == pytest.approx(y[-1], abs=50)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_only_relative_weights_matter_under_auto(unit):
    frame, plain, scaled = class_stream(), SGDClassifier(), SGDClassifier()
    weights = np.arange(5_000) % 5 + 1
    plain.learn_many(frame[["z", "x"]], frame.y, weights)
    scaled.learn_many(frame[["z", "x"]], frame.y, weights * unit)
    assert scaled.weights == pytest.approx(plain.weights)
