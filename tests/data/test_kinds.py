"""A column's kind: how it is told, settled again, and changed between runs."""

import logging
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

import stream_sgd
from stream_sgd import SGDRegressor, StreamSGDError, read_rows
from stream_sgd.pipeline.config.load import load_pipeline
from tests.support import append, class_stream, csv_lines, learn_rows, learnt_bits, linear_stream

RNG = np.random.default_rng(0)
FRAME = linear_stream(2_500).round(4)
CODES = RNG.choice(["101", "A7", "B2", "205", "C9"], len(FRAME))
GOOD = RNG.random(len(FRAME)) < 0.5
WORDS = [" ".join(RNG.choice(list("abcdefghijkl"), 5)) for _ in GOOD]
# The first value, those that follow, what they add to the target, and their kind.
MISLEADING = {
    "dash": ("-", FRAME.z.astype(str)[::-1].to_numpy(), 4 * FRAME.z[::-1].to_numpy(), "numeric"),
    "ok": (
        "ok",
        [f"{w} {'fine' if g else 'poor'}" for w, g in zip(WORDS, GOOD, strict=True)],
        8 * GOOD,
        "text",
    ),
    "code": ("101", CODES, 8 * (CODES == "A7"), "categorical"),
}


def misleading(case, empty=0):
    first, values, effects, _ = MISLEADING[case]
    cells = [*[None] * empty, first, *values[empty + 1 :]]
    return FRAME.assign(c=cells, y=FRAME.y + effects * (FRAME.index > empty))


def kinds(model):
    return {column.name: column.kind for column in model.columns}


@pytest.mark.parametrize("case", MISLEADING)
def test_a_feeds_first_value_does_not_fix_the_kind(project, case, caplog):
    lines = csv_lines(misleading(case))
    run = project.pipeline(lines[:2])
    with caplog.at_level(logging.WARNING, "stream_sgd"), run.following() as read:
        read(1)
        append(run.data, lines[2:])
        read(2_500)
    assert (kinds(run.model)["c"], run.rejects) == (MISLEADING[case][-1], [])
    assert min(run.summary[part]["r2"] for part in ("recent", "steady")) > 0.95
    assert "starts afresh" in caplog.text


@pytest.mark.parametrize(
    "keys",
    [{}, {"features": {"interactions": [["x", "c"], ["z", "x"]]}}, {"model": {"sample_rows": 300}}],
)
@pytest.mark.parametrize("case", MISLEADING)
def test_a_late_column_is_settled_at_the_same_row_by_every_road(project, block_bytes, case, keys):
    frame = misleading(case, empty=1_200)
    whole, lines = project.learnt(frame, **keys), csv_lines(frame)
    assert (kinds(whole.model)["c"], whole.rejects) == (MISLEADING[case][-1], [])
    assert whole.summary["recent"]["r2"] > 0.95
    model = SGDRegressor(**keys.get("model", {}), features=keys.get("features"))
    for x, y in read_rows(whole.data, "y"):
        model.predict_one(x)
        model.learn_one(x, y)
    assert model.weights == whole.model.weights
    block_bytes(400)
    resumed = project.pipeline(checkpoint={"every_rows": 205, "keep": 99}, **keys)
    for stop in 1_201, 1_202, 1_232, 1_233, 1_300, 2_501:
        project.write(resumed.data.name, lines[:stop])
        resumed.run()
    assert resumed.outcome() == whole.outcome()
    block_bytes(10**6)
    crashed = project.learnt(frame, checkpoint={"every_rows": 203, "keep": 99}, **keys)
    for checkpoint in crashed.checkpoints[7:]:
        checkpoint.unlink()
    assert crashed.run()["new_rows"] == 2_500 - 6 * 203
    assert crashed.outcome() == whole.outcome()


@pytest.mark.parametrize("case", MISLEADING)
def test_rows_that_wait_and_rows_in_a_spool_go_through_a_change_of_kind(project, case):
    frame = misleading(case, empty=1_200).assign(id=FRAME.index)
    labels = frame[["id", "y"]].set_axis(frame.index + 100.5)
    late = project.learnt(pd.concat([frame.assign(y=None), labels]).sort_index(), id="id")
    trained = project.learnt(frame, id="id", training={"epochs": 2})
    for run in late, trained:
        assert (kinds(run.model)["c"], run.summary["rows"]["learned"]) == (
            MISLEADING[case][-1],
            2_500,
        )


@pytest.mark.parametrize("case", ["dash", "ok"])
def test_python_settles_a_column_again_too(case):
    frame, by_dict, by_frame = misleading(case), SGDRegressor(), SGDRegressor()
    learn_rows(by_dict, frame)
    for start in range(len(frame[:400])):
        by_frame.learn_many(frame.drop(columns="y")[start : start + 1], frame.y[start : start + 1])
    by_frame.learn_many(frame.drop(columns="y")[400:], frame.y[400:])
    assert kinds(by_dict)["c"] == MISLEADING[case][-1]
    assert by_dict.weights == by_frame.weights
    assert (by_dict.steady().predict_many(frame) - frame.y)[1:].std() < 0.7


def test_a_column_that_turns_to_words_is_mended_by_one_key(project):
    version = np.where(FRAME.index < 1_500, "10.5", np.where(GOOD, "10.5.1", "10.5.2"))
    run = project.pipeline(FRAME.assign(version=version, y=FRAME.y + 5 * (version == "10.5.1")))
    with pytest.raises(StreamSGDError, match=r"features\.categorical"):
        run.run()
    rows = run.run(set={"features.categorical": ["version"]})["rows"]
    assert (rows["learned"], rows["rejected"]) == (2_500, 0)
    weights = run.steady.weights
    assert weights["version=10.5.1"] - weights["version=10.5.2"] == pytest.approx(5, abs=0.1)
    assert weights["x"] == pytest.approx(3, abs=0.02)


@pytest.mark.parametrize("model", [{}, {"sample_rows": 400}, {"learning_rate": "constant"}])
def test_features_may_be_dropped_added_and_paired_between_runs(project, model):
    frame = FRAME.assign(c=CODES, d=np.where(GOOD, "up", "down"), w=FRAME.z[::-1].to_numpy())
    frame["y"] += 2 * frame.w + 10 * GOOD
    lines = csv_lines(frame)
    run = project.learnt(
        lines[:1_201], model=model, features={"ignore": ["w"], "interactions": [["c", "z"]]}
    )
    before = run.model
    run.run(set={"features": {"ignore": ["w", "z", "c"]}})
    assert set(run.model.weights) == set(run.steady.weights) == {"x", "d=up", "d=down"}
    assert run.model.weights["x"] == before.weights["x"]
    assert run.model.predict_many(frame).mean() == pytest.approx(
        before.predict_many(frame).mean(), abs=0.2
    )
    append(run.data, lines[1_201:])
    assert run.run(set={"features": {"interactions": [["x", "d"]]}})["recent"]["r2"] > 0.97
    assert {"w", "z", "c=A7", "d=up*x"} <= set(run.steady.weights)


@pytest.mark.parametrize("labels", ["ab", "abc"])
@pytest.mark.parametrize("model", [{}, {"sample_rows": 300}])
def test_classes_on_a_resume_drops_a_stray_class(project, labels, model):
    frame = class_stream(2_000).assign(id=range(2_000))
    frame["y"] = frame.y.mask(frame.z > 1, labels[-1]) if labels[2:] else frame.y
    frame.loc[1, "y"], frame.loc[1_990:, "y"] = "stray", None
    run = project.learnt(frame, "classification", id="id", model=model)
    before = run.model.predict_many(frame)
    run.run(set={"classes": list(labels)})
    assert (run.model.predict_many(frame) == before).mean() > 0.999
    append(run.data, ",,a,1995\n")
    summary = run.run(set={"classes": list(labels)})
    assert sorted(run.model.labels) == list(summary["metrics"]["per_class"]) == list(labels)
    assert min(summary[part]["accuracy"] for part in ("metrics", "recent", "steady")) > 0.9
    project.command("report", run)


def test_classes_is_the_way_past_too_many_labels(project):
    labels = [*"ab" * 600, *(f"stray{n}" for n in range(998)), *"ab" * 5, "last", *"ab" * 50]
    lines = csv_lines(pd.DataFrame({"x": range(len(labels)), "y": labels}))
    run = project.learnt(lines[:2_205], "classification", output={}, model={"sample_rows": 0})
    append(run.data, lines[2_205:])
    with pytest.raises(StreamSGDError, match="`classes`"):
        run.run()
    assert run.run(set={"classes": ["a", "b"]})["rows"]["rejected"] == 1
    assert run.model.labels == ["a", "b"]


def test_leading_zeros_make_codes_even_when_pandas_has_dropped_them(project):
    zips = RNG.choice(["01034", "90210", "05856", "10001"], len(FRAME))
    run = project.learnt(FRAME.assign(zip=zips, y=FRAME.y + 9 * (zips == "01034")))
    frame = pd.read_csv(run.data)
    assert "zip=01034" in run.steady.weights
    assert (run.steady.predict_many(frame) - frame.y).std() < 0.11
    assert run.steady.predict_one({"x": 0, "z": 0, "zip": 1034}) == pytest.approx(10, abs=0.1)
    assert (
        float(project.command("predict", run, stdin="x,z,zip\n0,0,1034\n").stdout.split(",")[-1])
        > 9.9
    )


SECONDS = 1_700_000_000 + 25_237 * np.arange(300)
MOMENTS = pd.Series([datetime.fromtimestamp(s, UTC).replace(tzinfo=None) for s in SECONDS])
TIMES = {
    **{
        f"unix {unit}": SECONDS * 10**digits
        for unit, digits in zip("smun", (0, 3, 6, 9), strict=True)
    },
    "serial day": SECONDS / 86_400 + 25_569,
    "compact": MOMENTS.dt.strftime("%Y%m%d%H%M%S"),
    "clock": MOMENTS.dt.strftime("%I:%M %p"),
}


@pytest.mark.parametrize("form", TIMES)
def test_times_as_machines_and_people_write_them(project, form):
    frame, features = FRAME[:300].assign(time=TIMES[form]), {"datetime": ["time"]}
    path = project.write("rows.csv", frame)
    read = pd.Series([x["time"] for x, _ in read_rows(path, "y", features=features)])
    assert read.dt.hour.equals(MOMENTS.dt.hour) if form == "clock" else read.equals(MOMENTS)
    by_dict, by_frame = SGDRegressor(features=features), SGDRegressor(features=features)
    learn_rows(by_dict, frame)
    by_frame.learn_many(frame.drop(columns="y"), frame.y)
    assert (
        by_dict.weights == by_frame.weights == project.learnt(path, features=features).model.weights
    )
    if form != "compact":
        project.command("init", path, "--target", "y")
        assert load_pipeline(project.folder / "rows.yaml").features.datetime == ["time"]


def test_each_item_of_a_list_is_a_feature_by_every_road(project):
    tags = [RNG.choice(["a", "b, c", "d", "é"], RNG.integers(4)).tolist() for _ in range(600)]
    frame = FRAME[:600].assign(tags=tags, y=FRAME.y[:600] + [4 * ("b, c" in own) for own in tags])
    run = project.learnt(frame.to_json(orient="records", lines=True), suffix=".jsonl")
    frame = pd.read_json(run.data, lines=True, precise_float=True)
    assert run.steady.weights["tags=b, c"] == pytest.approx(4, abs=0.05)
    frame.to_parquet(parquet := project.folder / "rows.parquet")
    by_dict, by_frame, by_row = SGDRegressor(), SGDRegressor(), SGDRegressor()
    learn_rows(by_dict, frame)
    by_frame.learn_many(pd.read_parquet(parquet).drop(columns="y"), frame.y)
    for x, y in read_rows(run.data, "y"):
        by_row.learn_one(x, y)
    for model in (
        by_dict,
        by_frame,
        by_row,
        project.learnt(parquet).model,
        project.learnt(frame).model,
    ):
        assert model.weights == run.model.weights


def test_json_numbers_in_strings_give_the_model_of_the_numbers(project):
    frame = FRAME.assign(n=FRAME.index % 7, code=RNG.choice(["007", "120"], len(FRAME)))
    runs = [
        project.learnt(f.to_json(orient="records", lines=True), suffix=".jsonl")
        for f in (frame, frame.astype(str))
    ]
    assert runs[0].bits() == runs[1].bits()
    assert kinds(runs[1].model) == {
        "x": "numeric",
        "z": "numeric",
        "n": "numeric",
        "code": "categorical",
    }


def test_a_frame_a_dict_and_a_file_agree_on_dates_and_text(project):
    days = pd.date_range("2025-02-13", periods=600).strftime("%d/%m/%Y")
    frame = FRAME[:600].assign(
        day=days, note=WORDS[:600], level=FRAME.index[:600].astype(str).str[-1] + "0.5%"
    )
    run, by_dict, by_frame = project.learnt(frame), SGDRegressor(), SGDRegressor()
    learn_rows(by_dict, frame)
    by_frame.learn_many(frame.drop(columns="y"), frame.y)
    assert learnt_bits(by_dict) == learnt_bits(by_frame) == learnt_bits(run.model)
    assert [kinds(by_dict)[name] for name in ("day", "note", "level")] == [
        "datetime",
        "text",
        "numeric",
    ]


@pytest.mark.parametrize(
    ("spellings", "is_one"),
    [
        (["Oslo", "oslo", "OSLO", "\uff2f\uff53\uff4c\uff4f"], True),
        (["Århus C", "århus c", "ÅRHUS C"], True),
        (["No", "NO", "no"], True),
        (["True", "true"], True),
        (["A7", "\uff21\uff17"], True),
        (["ab12", "AB12"], False),
        (["aBcd", "AbCd", "abcD"], False),
        (["a", "A"], False),
    ],
)
def test_words_are_one_category_in_any_case_but_codes_are_not(project, spellings, is_one):
    frame = FRAME[:400].assign(c=([*spellings, "Bergen", "Bodø", "Molde"] * 100)[:400])
    run, by_dict = project.learnt(frame), SGDRegressor()
    learn_rows(by_dict, frame)
    names = {name for name in run.model.weights if name.startswith("c=")} - {
        "c=Bergen",
        "c=Bodø",
        "c=Molde",
    }
    assert names == {f"c={spelling}" for spelling in spellings[: 1 if is_one else None]}
    assert by_dict.weights == run.model.weights


def test_full_width_digits_are_numbers(project):
    wide = FRAME.astype(str).map(lambda text: "".join(chr(ord(c) + 0xFEE0) for c in text))
    assert project.learnt(wide).bits() == project.learnt(FRAME).bits()


def test_init_and_run_name_a_sentinel_and_a_leak(project):
    frame = FRAME.assign(z=FRAME.z.mask(FRAME.index % 20 == 0, -9999), serial=FRAME.index + 5_000)
    path = project.write("rows.csv", frame.assign(floor=FRAME.index % 5))
    assert "-9999" in project.command("run", project.pipeline(path)).stderr
    assert "floor" in project.command("init", path, "--target", "y").stderr
    pipeline = load_pipeline(project.folder / "rows.yaml")
    assert (pipeline.source.na_values, pipeline.features.ignore) == (("-9999",), ["serial"])
    assert stream_sgd.run(project.folder / "rows.yaml")["steady"]["r2"] > 0.97
    leaky = project.pipeline(FRAME.assign(rest=FRAME.y - FRAME.x))
    assert 'exactly from "rest", "x".' in project.command("run", leaky).stderr
    assert "exactly" not in project.command("run", project.pipeline(FRAME)).stderr


@pytest.mark.parametrize(
    ("target", "task", "positive"),
    [
        (RNG.poisson(np.exp(FRAME.x * 0.6)), "regression", None),
        (RNG.choice(6, len(FRAME), p=[0.3, 0.05, 0.2, 0.05, 0.3, 0.1]), "classification", None),
        (np.where(FRAME.x > 1, "fraud", "ok"), "classification", "fraud"),
        (np.where(FRAME.x > 1, 0, 1), "classification", "0"),
    ],
)
def test_init_tells_counts_from_classes_and_picks_the_rarer_as_positive(
    project, target, task, positive
):
    said = project.command(
        "init", project.write("rows.csv", FRAME.assign(y=target)), "--target", "y"
    ).stderr
    pipeline = load_pipeline(project.folder / "rows.yaml")
    assert (pipeline.task, pipeline.positive) == (task, positive)
    assert task in said and (not positive or f'"{positive}"' in said)


@pytest.mark.parametrize(
    "name",
    [
        "zip_codes.csv",
        "unix_seconds.csv",
        "tag_lists.jsonl",
        "sentinel.csv",
        "aligned_with_spaces.txt",
        "header_in_comment.csv",
        "backslash_quotes.csv",
    ],
)
def test_real_files_that_are_easily_misread(project, real_data, name):
    project.command("init", real_data / "faults" / name, "--target", "y", "-o", "p.yaml")
    summary = stream_sgd.run(project.folder / "p.yaml")
    assert (summary["steady"]["r2"] > 0.9, summary["rows"]["rejected"]) == (True, 0)
    assert not any("#" in name for name in stream_sgd.load(project.folder / "p.yaml").weights)


def test_a_misspelt_class_on_a_resume_loses_nothing(project):
    run = project.learnt(class_stream(500), "classification")
    before = run.steady.weights
    run.run(set={"classes": ["aa", "b"]})
    run.run(set={"classes": ["a", "b"]})
    assert run.steady.weights == pytest.approx(before, rel=0.2, abs=0.2)


def test_init_keeps_a_year_that_runs_on(project):
    project.command(
        "init",
        project.write("rows.csv", FRAME[:100].assign(year=range(1900, 2000))),
        "--target",
        "y",
    )
    assert load_pipeline(project.folder / "rows.yaml").features.ignore == []
