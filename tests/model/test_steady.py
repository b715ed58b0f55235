"""The steady model, against scikit-learn's batch fit and against the same rows in other orders."""

import io
import json
import stat

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, mean_squared_error

import stream_sgd
from stream_sgd import R2, SGDClassifier, SGDRegressor, UsageError
from tests.support import append, csv_lines, iris, learn_rows, learnt_bits, linear_stream

COLUMNS = list("abcde")


def noisy_classes(rows, seed=0, intercept=0.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 5)).round(3), columns=COLUMNS)
    margins = frame @ np.array([2, -1, 1, 0.5, 0]) + intercept
    return frame.assign(y=(margins + rng.logistic(size=rows) > 0).astype(int))


def loss_on(model, frame):
    if model.task == "regression":
        return mean_squared_error(frame.y, model.predict_many(frame.drop(columns="y")))
    return log_loss(frame.y, model.predict_proba_many(frame.drop(columns="y")))


def steady(frame, kind=SGDClassifier, **settings):
    model = kind(**settings)
    model.learn_many(frame.drop(columns="y"), frame.y)
    return model.steady()


def test_every_reader_of_the_sorted_iris_table_gets_the_steady_model(project):
    run, flowers = project.learnt(iris(), "classification"), iris()

    def share_right(*flags):
        printed = project.command("predict", run, run.data, *flags).stdout
        return (pd.read_csv(io.StringIO(printed)).prediction == flowers.y).mean()

    assert share_right() > 0.95 > 0.4 > share_right("--live")
    assert run.summary["steady"]["accuracy"] == pytest.approx(0.96, abs=0.03)
    assert run.summary["persistence"]["accuracy"] == 147 / 149
    for flags, live in ((), False), (["--live"], True):
        inspected = json.loads(project.command("inspect", run, "--json", *flags).stdout)
        weights = stream_sgd.load(run.path, live=live).weights
        assert {c: part["coefficients"] for c, part in inspected["classes"].items()} == weights
    listed = pd.read_csv(run.run_dir / "coefficients.csv").set_index(["class", "feature"])
    assert listed.coefficient["setosa"][1:].to_dict() == run.steady.weights["setosa"]
    printed = project.command("run", run).stdout
    assert (
        printed.index("new rows") < printed.index("next row") < printed.index('Expect "new rows"')
    )


@pytest.mark.parametrize("by", [None, "y", "a"])
@pytest.mark.parametrize("rows", [2_000, 400_000])
def test_in_any_order_it_nears_batch_logistic_regression(rows, by):
    frame, new = noisy_classes(rows), noisy_classes(20_000, seed=1)
    batch = LogisticRegression().fit(frame[COLUMNS], frame.y)
    model = steady(frame.sort_values(by) if by else frame)
    assert loss_on(model, new) < 1.01 * log_loss(new.y, batch.predict_proba(new[COLUMNS]))


def test_a_sorted_regression_nears_least_squares_and_says_how_well_it_does(project):
    frame, new = (linear_stream(seed=seed).assign(shop=["a", "b"] * 2_500) for seed in (0, 1))
    run = project.learnt(frame.sort_values("y"))
    batch = LinearRegression().fit(frame[["x", "z"]], frame.y)
    true = loss_on(run.steady, new)
    assert true < 1.01 * mean_squared_error(new.y, batch.predict(new[["x", "z"]]))
    assert run.summary["steady"]["rmse"] ** 2 == pytest.approx(true, rel=0.1)


def test_a_rare_class_is_not_sampled_away():
    frame, new = noisy_classes(100_000, intercept=-9), noisy_classes(100_000, 1, intercept=-9)
    model = steady(frame.sort_values("y"), sample_rows=2_000)
    assert model.predict_proba_many(new)[1].mean() == pytest.approx(frame.y.mean(), rel=0.15)


def test_it_keeps_what_the_live_model_knows_of_more_categories_than_a_sample_holds():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(3_000, size=120_000), rng.normal(0, 2, 3_000)
    frame = pd.DataFrame(
        {"c": pd.Categorical(codes), "y": effects[codes] + rng.logistic(size=120_000) > 0}
    )
    model, new = SGDClassifier(sample_rows=3_000), frame[100_000:]
    model.learn_many(frame[["c"]][:100_000], frame.y[:100_000])
    live = loss_on(model, new)
    model.learn_many(new[["c"]][:100], ~new.y[:100])
    assert loss_on(model.steady(), new) < 1.01 * live


@pytest.mark.parametrize("sample_rows", [None, 10_000])
def test_in_time_order_it_follows_a_change_but_not_a_burst_or_a_days_grouping(sample_rows):
    def loss(frame, new):
        return loss_on(steady(frame, order="time", sample_rows=sample_rows), new)

    frame, new = noisy_classes(60_000, intercept=-4), noisy_classes(20_000, 1, intercept=-4)
    clean = loss(frame, new)
    assert loss(frame.assign(y=frame.y ^ (frame.index >= 59_900)), new) < 1.05 * clean
    for day in 500, 12_000:
        assert loss(frame.iloc[np.lexsort((-frame.y, frame.index // day))], new) < 1.05 * clean
    changed, later = (part.assign(a=-part.a) for part in (noisy_classes(12_000, 2, -4), new))
    assert loss(pd.concat([frame, changed]), later) < 1.1 * clean
    assert loss_on(steady(pd.concat([frame, changed])), later) > 1.5 * clean


def test_order_picks_among_what_is_stored_and_a_followed_feed_is_in_time(project):
    frame = linear_stream(20_000)
    frame.loc[10_000:, "y"] *= -1
    run, in_time = project.learnt(frame, order=None), project.learnt(frame, order="time")
    assert (run.summary["order"], run.summary["memory"], in_time.summary["memory"]) == (
        "any",
        None,
        4_000,
    )
    assert run.steady.weights["x"] == pytest.approx(0, abs=0.3)
    with run.following() as read:
        read(20_000)
    assert run.steady.weights == in_time.steady.weights
    assert run.steady.weights["x"] == pytest.approx(-3, abs=0.05)


def test_it_learns_rare_large_values_and_is_held_only_beyond_them():
    rng = np.random.default_rng(0)
    delays = rng.lognormal(2, 1.3, 30_000)
    frame = pd.DataFrame({"delay": delays, "y": delays + rng.normal(0, 10, 30_000)})
    frame.loc[7, "delay"], frame.loc[20_000, "y"] = 1e12, -1e20
    model = steady(frame, SGDRegressor)
    assert delays.max() > 1_000 > 20 * delays.std()
    assert model.predict_one({"delay": 1_000}) == pytest.approx(1_000, rel=0.1)
    assert model.predict_one({"delay": 1e9}) < 1.1 * delays.max()


@pytest.mark.parametrize("wild", [0, 1e20])
@pytest.mark.parametrize("noise", [0, 0.5])
def test_both_models_know_the_mean_of_rare_large_targets(noise, wild):
    rng, frame = np.random.default_rng(0), linear_stream(40_000)
    frame["y"] = (rng.random(40_000) < 0.001) * rng.gamma(2, 1_000, 40_000) + noise * frame.z
    mean, model = frame.y.mean(), SGDRegressor()
    frame.loc[25_000, "y"] += wild
    model.learn_many(frame[["x"]], frame.y)
    for answering in model, model.steady():
        assert answering.predict_many(frame[["x"]]).mean() == pytest.approx(mean, rel=0.25)


def test_real_files_of_rare_targets_and_long_delays(project, real_data):
    claims = real_data / "faults" / "mostly_zero.csv"
    run, frame = project.learnt(claims), pd.read_csv(claims)
    for model in run.model, run.steady:
        assert model.predict_many(frame).mean() == pytest.approx(frame.y.mean(), rel=0.25)
    flights = real_data / "streams" / "flights.csv.gz"
    model, row = project.learnt(flights, target="target").steady, pd.read_csv(flights, nrows=1)
    for delay in 400, 600, 1_000:
        assert model.predict_many(row.assign(dep_delay=delay))[0] == pytest.approx(delay, rel=0.1)


def test_a_prediction_from_before_any_label_is_not_scored(project):
    frame, r2 = linear_stream().assign(y=lambda f: f.y + 1_000), R2()
    for actual, predicted in zip(frame.y, learn_rows(SGDRegressor(), frame), strict=True):
        r2.update(actual, predicted)
    summary = project.learnt(frame).summary
    assert r2.get() == summary["metrics"]["r2"] > 0.99
    assert summary["baseline"]["r2"] == pytest.approx(0, abs=0.01)


def test_steady_gives_a_frozen_model_that_holds_no_rows(tmp_path):
    frame, model = linear_stream(20_000).assign(shop="a"), SGDRegressor()
    model.learn_many(frame.drop(columns="y"), frame.y)
    before, frozen = learnt_bits(model), model.steady()
    assert learnt_bits(model) == before
    row = {"x": 1, "z": 2, "shop": "b", "new": 3}
    answer = frozen.predict_one(row)
    learn_rows(model, frame[:50].assign(shop="b", new=1.0, y=100))
    frozen.save(tmp_path / "frozen.ckpt")
    model.save(tmp_path / "whole.ckpt")
    sizes = [(tmp_path / name).stat() for name in ("frozen.ckpt", "whole.ckpt")]
    assert sizes[0].st_size < sizes[1].st_size - 20_000 * 3 * 8
    assert stat.S_IMODE(sizes[1].st_mode) & 0o007 == 0
    assert stream_sgd.load(tmp_path / "whole.ckpt").predict_one(row) == model.predict_one(row)
    for copy in frozen, stream_sgd.load(tmp_path / "frozen.ckpt"):
        with pytest.raises(UsageError, match="frozen"):
            copy.learn_one(row, 1)
        assert copy.predict_one(row) == answer == pytest.approx(0, abs=0.05)


def test_a_loaded_run_goes_on_learning_and_stays_steady(project):
    flowers = iris()
    model = project.learnt(flowers[:100], "classification").steady
    learn_rows(model, flowers[100:].assign(extra=1.0, note="new"))
    assert (model.predict_many(flowers.assign(extra=None, note=None)) == flowers.y).mean() > 0.6
    assert set(model.predict_many(flowers.assign(extra=1.0, note="new")[100:])) == {"virginica"}


@pytest.mark.parametrize("settings", [{"learning_rate": "constant"}, {"sample_rows": 0}])
def test_without_a_sample_there_is_one_model_under_both_names(project, settings):
    run = project.learnt(iris(), "classification", model=settings)
    assert run.steady.weights == run.model.weights == run.model.steady().weights
    assert run.summary["steady"]["accuracy"] is None
    assert "new rows" not in project.command("run", run).stdout


def test_the_sample_is_bounded_and_its_bound_may_change(project):
    frame = noisy_classes(700_000)
    frame.to_parquet(path := project.folder / "rows.parquet")
    run = project.learnt(path, "classification", output={})
    assert 15e6 < run.checkpoints[-1].stat().st_size < 32e6
    for rows, size in (1_000, 700_000), (0, 500_000):
        run.run(set={"model.sample_rows": rows})
        assert run.checkpoints[-1].stat().st_size < size


@pytest.mark.parametrize("order", ["any", "time"])
def test_a_thinned_sample_is_the_same_by_every_road(project, block_bytes, order):
    frame = noisy_classes(12_000).assign(
        shop=list("abc") * 4_000, A0=lambda f: f.b.where(f.index > 7_000)
    )
    settings = {"features": {"interactions": [["shop", "b"], ["a", "A0"]]}, "order": order}
    keys = {**settings, "model": {"sample_rows": 3_000}}
    whole, lines = project.learnt(frame, "classification", **keys), csv_lines(frame)
    block_bytes(7_000)
    resumed = project.learnt(lines[:6_001], "classification", **keys)
    append(resumed.data, lines[6_001:])
    resumed.run()
    by_dict = SGDClassifier(sample_rows=3_000, **settings)
    for x in frame.to_dict("records"):
        by_dict.learn_one(x, str(x.pop("y")))
    assert learnt_bits(by_dict) == learnt_bits(resumed.model) == learnt_bits(whole.model)
    assert by_dict.steady().weights == resumed.steady.weights == whole.steady.weights


def test_a_checkpoint_from_the_middle_of_a_run_gives_the_model_of_its_rows(project):
    frame = noisy_classes(3_000).sort_values("y")
    run = project.learnt(frame, "classification", checkpoint={"every_rows": 2_000})
    ended = project.learnt(frame[:2_000], "classification")
    middle = next(path for path in run.checkpoints if stream_sgd.load(path).rows_learned == 2_000)
    assert stream_sgd.load(middle).weights == ended.steady.weights


@pytest.mark.parametrize("shuffle", [True, False])
def test_after_epochs_the_holdout_scores_the_model_that_answers(project, shuffle):
    frame = pd.concat([noisy_classes(3_000).sort_values("y"), new := noisy_classes(1_000, seed=1)])
    training = {"epochs": 3, "holdout": 0.25, "split": "last", "shuffle": shuffle}
    run = project.learnt(frame, "classification", training=training)
    fitted = SGDClassifier().fit(frame[COLUMNS], frame.y, **training)
    batch = LogisticRegression().fit(frame[COLUMNS][:3_000], frame.y[:3_000])
    assert loss_on(fitted, new) == pytest.approx(run.summary["holdout"]["log_loss"])
    assert loss_on(fitted, new) < 1.02 * log_loss(new.y, batch.predict_proba(new[COLUMNS]))


def test_a_warm_start_keeps_the_old_rows_unless_the_target_is_another(project):
    flowers = iris().assign(
        size=lambda f: np.where(f["sepal width (cm)"] > 3, "setosa", "virginica")
    )
    old = project.learnt(flowers.drop(columns="size"), "classification")
    keys = {"model": {"warm_start": str(old)}}
    new = project.learnt(flowers.drop(columns="size")[:20], "classification", **keys)
    assert (new.steady.predict_many(flowers) == flowers.y).mean() > 0.95
    other = project.learnt(flowers.drop(columns="y"), "classification", target="size", **keys)
    assert (other.steady.predict_many(flowers) == flowers["size"]).mean() > 0.95


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_it_pays_its_penalty(penalty):
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(5_000, 20))).add_prefix("n")
    weights = steady(linear_stream().join(noise), SGDRegressor, penalty=penalty, alpha=0.5).weights
    assert weights["x"] == pytest.approx(3 / 1.5 if penalty == "l2" else 3 - 0.5, rel=0.1)
    assert penalty == "l2" or all(weights[name] == 0 for name in noise)


def test_class_weights_count_as_in_scikit_learn():
    frame = noisy_classes(20_000, intercept=-4)
    batch = LogisticRegression(class_weight="balanced").fit(frame[COLUMNS], frame.y)
    model = steady(frame.sort_values("y"), class_weight="balanced", sample_rows=8_000)
    assert model.intercept == pytest.approx(batch.intercept_[0], abs=0.15)


def test_new_rows_of_one_category_do_not_replace_a_model_that_knew_all(project):
    frame = linear_stream(6_000).assign(c=list("abcd") * 1_500)
    frame["y"] += 10 * (frame.index % 4)
    project.learnt(frame).steady.steady().save(path := project.folder / "frozen.ckpt")
    later = project.learnt(frame[frame.c == "a"], model={"warm_start": str(path)})
    assert later.steady.predict_one({"x": 0, "z": 0, "c": "d"}) == pytest.approx(31, abs=0.5)


def test_in_time_order_it_follows_a_change_beside_a_trend():
    frame = linear_stream(30_000).assign(t=range(30_000))
    frame["y"] += 0.01 * frame.t - 6 * frame.x * (frame.t > 18_000)
    model = SGDRegressor(order="time")
    model.learn_many(frame.drop(columns="y"), frame.y)
    assert model.steady().weights["x"] == pytest.approx(-3, abs=0.1)
