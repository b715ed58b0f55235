"""A checkpoint of each released format opens, scores as it did, and goes on."""

import json
import shutil
from pathlib import Path

import pytest

import stream_sgd
from stream_sgd.checkpoint import archive
from tests.support import append, csv_lines, iris

FOLDER = Path(__file__).parent / "released"


def test_each_earlier_format_has_its_files():
    assert all(list(FOLDER.glob(f"format-{number}-*.ckpt")) for number in range(1, archive.FORMAT))


@pytest.mark.parametrize(
    "path",
    sorted(path.with_suffix(".ckpt") for path in FOLDER.glob("*.json")),
    ids=lambda path: path.stem,
)
def test_a_released_checkpoint_opens_whole(project, path):
    recorded, model = json.loads(path.with_suffix(".json").read_text()), stream_sgd.load(path)
    predict = model.predict_proba_one if model.task == "classification" else model.predict_one
    for x, expected in recorded["predictions"]:
        assert predict(x) == pytest.approx(expected, rel=1e-9)

    run = project.pipeline(recorded["rows"], **recorded["pipeline"])
    (run.run_dir / "checkpoints").mkdir(parents=True)
    shutil.copy(path, run.run_dir / "checkpoints" / "1.ckpt")
    assert run.run()["rows"] == recorded["rows_after"]
    assert run.summary["new_rows"] == recorded["new_rows"]


def test_a_format_1_model_answers_as_it_did_until_a_steady_one_tests_better(project):
    run, flowers = project.pipeline(iris(), "classification", output={}), iris()
    (run.run_dir / "checkpoints").mkdir(parents=True)
    shutil.copy(FOLDER / "format-1-iris.ckpt", run.run_dir / "checkpoints" / "1.ckpt")
    assert run.run()["new_rows"] == 0
    append(run.data, csv_lines(flowers[140:])[1:])
    run.run()
    assert run.steady.weights == run.model.weights
    assert set(run.steady.predict_many(flowers)) == {"virginica"}
    append(run.data, csv_lines(flowers)[1:])
    run.run()
    assert (run.steady.predict_many(flowers) == flowers.y).mean() > 0.95
