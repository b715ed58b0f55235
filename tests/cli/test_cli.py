"""The commands, as a person or a program calls them."""

import csv
import io
import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

import stream_sgd
from stream_sgd import UsageError
from stream_sgd.cli import cli
from stream_sgd.pipeline.config.load import load_pipeline
from tests.support import LOANS, ROOT, class_stream, csv_lines, linear_stream


def imported(project, *arguments):
    done = project.command(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    return set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))


def test_help_is_light_and_a_run_does_without_pandas(project):
    assert not imported(project, "--help") & {"numba", "pyarrow", "numpy", "pydantic"}
    run = project.pipeline(LOANS, "classification", target="default")
    assert imported(project, "run", run) & {"numba", "pandas"} == {"numba"}


def test_every_command_and_flag_is_in_the_manual():
    manual = (ROOT / "docs" / "commands.md").read_text()
    for name, command in cli.commands.items():
        assert f"stream-sgd {name}" in manual
        assert all(
            option.opts[0] in manual for option in command.params if option.opts[0].startswith("-")
        )


def test_the_example_runs_and_the_summary_says_what_matters(project):
    project.command("init", "--example", "bankloan")
    first, again = (project.command("run", "bankloan.yaml") for _ in range(2))
    assert re.search(r"accuracy +0\.[78]\d+ +0\.7[89]\d\d +0\.\d+ +0\.718", first.stdout)
    assert re.search(r"(?s)toward bad.*Seniority.*runs/bankloan/coefficients\.csv", first.stdout)
    assert "Resuming runs/bankloan after 4,454 rows" in again.stderr
    assert "to line 4,455" in project.command("inspect", "bankloan.yaml").stdout
    assert (
        'Did you mean "bankloan"' in project.command("init", "--example", "bank", status=2).stderr
    )


def test_predict_equals_python_needs_no_target_and_learns_nothing(project):
    frame = class_stream(300).assign(ref=lambda f: f.index.astype(str).str.zfill(4))
    run = project.learnt(frame, "classification", id="ref")
    before = run.checkpoints[-1].read_bytes()
    lines = csv_lines(frame[["ref", "z", "x"]][:3])
    done = project.command("predict", run, stdin=[*lines, "0009,oops,1\n"])
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert [row["ref"] for row in rows] == ["0000", "0001", "0002", "0009"]
    assert [float(row["p_b"]) for row in rows[:3]] == run.steady.predict_proba_many(frame[:3])[
        "b"
    ].tolist()
    assert rows[3] == {"row": "4", "ref": "0009", "prediction": "", "p_a": "", "p_b": ""}
    assert 'line 5: column "z"' in done.stderr
    assert 'lacks "z"' in project.command("predict", run, stdin="x\n1\n", status=2).stderr
    assert run.checkpoints[-1].read_bytes() == before


def test_a_model_saved_in_python_serves_the_commands(project):
    model, frame = stream_sgd.SGDClassifier(), linear_stream(300)
    model.learn_many(frame[["x"]], frame.y.round().clip(0, 2).astype(int))
    model.save(project.folder / "m.ckpt")
    found = json.loads(project.command("inspect", "m.ckpt", "--json").stdout)
    assert found["classes"]["2"] == {
        "intercept": model.steady().intercept[2],
        "coefficients": model.steady().weights[2],
    }
    assert (
        project.command("predict", "m.ckpt", stdin="X\n9\n")
        .stdout.splitlines()[1]
        .startswith("1,2,")
    )


def test_predictions_take_stdout_and_a_closed_pipe_is_a_clean_stop(project):
    run = project.pipeline(linear_stream(200_000), output={"predictions": "-"})
    assert "--json" in project.command("run", run, "--json", status=2).stderr
    process = project.start("run", run)
    assert process.stdout.readline() == b"row,prediction,actual\n"
    process.stdout.close()
    assert b"baseline" in process.stderr.read()
    assert process.wait() == 0
    assert run.model.rows_learned > 0


def test_users_text_stays_text(project):
    name, label = "=cmd|[bold]\x1b[31m", "@SUM(1)"
    lines = [f"{name},ref,y\n", f"1,+A1,{label}\n", "2,-7,-1\n", '3,"a,""b",-1\n', "=1+1,r,-1\n"]
    run = project.pipeline(lines, "classification", id="ref")
    done = project.command("run", run)
    assert "\x1b" not in done.stdout + done.stderr
    assert r"=cmd|[bold]\x1b[31m" in done.stdout
    assert run.predictions.ref.tolist() == ["'+A1", "-7", 'a,"b', "r"]
    assert run.predictions.actual.tolist()[:2] == ["'@SUM(1)", "-1"]
    assert run.rejects[0]["text"] == "'=1+1,r,-1"
    assert f"\n'{name}," in (run.run_dir / "coefficients.csv").read_text()


def test_a_terminal_gets_a_live_bar(project):
    run, (ours, theirs) = project.pipeline(linear_stream()), pty.openpty()
    process = project.start(
        "run", run, stderr=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    )
    os.close(theirs)
    screen = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:  # noqa: PTH123
        while chunk := terminal.read(4_096):
            screen += chunk
    assert process.wait() == 0
    assert re.search(r"━.*[\d,]+ rows, [\d,]+ rows/s, R² 0\.9", screen.decode())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modle: {}", 'line 3: modle: is not a key. Did you mean "model"?'),
        ("model:\n  penalti: l2", 'line 4: model.penalti: is not a key. Did you mean "penalty"?'),
        ("epochs: 3", "line 3: epochs: is not a key. Did you mean training.epochs?"),
        ("task: regression", "line 3: task is repeated from line 1."),
        (
            "model:\n\tscale: no",
            "line 4: found character '\\t' that cannot start any token. YAML allows no tabs",
        ),
        ("model:\n  eta0: fast", 'line 4: model.eta0: must be a valid number, not "fast".'),
        ("model:\n  loss: hinge", 'line 4: model.loss: "hinge" is not a loss for regression.'),
        ("model:\n  eta0: 0.1", "line 4: model.eta0: has no meaning under learning_rate auto"),
        ("features:\n  use: age", "line 4: features.use: must be a list"),
        ("source:\n  encoding: klingon", 'line 4: source.encoding: "klingon" is not a codec'),
        ("source: a.csv", "line 3: source is a section"),
        ("training:\n  holdout: 30", "line 4: training.holdout: is a share"),
        ("classes: [a, b]", "line 3: classes: is for classification."),
    ],
)
def test_a_pipelines_errors_name_the_key_and_the_line(project, text, message):
    with pytest.raises(UsageError, match=re.escape(f"bad.yaml, {message}")):
        load_pipeline(project.write("bad.yaml", f"task: regression\ntarget: y\n{text}\n"))


def test_yaml_guesses_nothing_and_paths_go_by_where_they_were_written(project):
    text = "task: regression\ntarget: no\nsource: {path: a.csv}\n"
    text += "features: {use: [2024, 010, null]}\nmodel: {penalty: l2, alpha: 1e-6, scale: no}"
    path = project.write("sub/p.yaml", text)
    pipeline = load_pipeline(path, {"output.predictions": "out.csv"})
    assert (pipeline.target, pipeline.features.use) == ("no", ["2024", "010", "null"])
    assert (pipeline.model.alpha, pipeline.model.scale) == (1e-6, False)
    assert (pipeline.source.path, pipeline.run_dir) == (
        str(path.parent / "a.csv"),
        str(path.parent / "runs" / "p"),
    )
    assert pipeline.output.predictions == "out.csv"
    assert (
        "--set: model.scale: must be"
        in project.command("run", path, "--set", "model.scale=maybe", status=2).stderr
    )


def test_a_name_that_matches_no_column_or_class_is_a_slip(project):
    for keys, message in [
        ({"features": {"ignore": ["zz"]}}, 'features.ignore: .* no column "zz". Did you mean "z"'),
        ({"positive": "c"}, 'positive: "c" is not a class'),
    ]:
        with pytest.raises(UsageError, match=message):
            project.learnt(class_stream(50), "classification", **keys)


@pytest.mark.parametrize(
    ("target", "task"), [("y", "regression"), ("no", "classification"), ("a: b", "classification")]
)
def test_init_writes_a_pipeline_that_runs_as_it_is(project, target, task):
    frame = linear_stream(200).assign(
        no=[0, 1] * 100, user_id=range(500, 700), ref=lambda f: "r" + f.index.astype(str)
    )
    project.write("my data/rows [1].csv", frame.assign(**{"a: b": ["k", "l", "m", "n"] * 50}))
    project.command("init", "my data/rows [1].csv", "--target", target, "-o", "my data/p.yaml")
    pipeline = load_pipeline(project.folder / "my data" / "p.yaml")
    assert (pipeline.task, pipeline.features.ignore) == (task, ["user_id", "ref"])
    assert stream_sgd.run(project.folder / "my data" / "p.yaml")["rows"]["learned"] == 200


def test_the_readmes_python_runs(project):
    project.command("init", "--example", "bankloan")
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL):
        code = code.replace("pipelines/", "")
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=project.folder, capture_output=True, check=True
        )
        assert b"0.7" in done.stdout
