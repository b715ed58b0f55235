"""A checkpoint of each released format opens, scores as it did, and goes on."""

import json
import shutil
from pathlib import Path

import pytest

import stream_sgd
from stream_sgd.checkpoint import archive

FOLDER = Path(__file__).parent / "released"


def test_each_earlier_format_has_its_files():
    assert all(list(FOLDER.glob(f"format-{number}-*.ckpt")) for number in range(1, archive.FORMAT))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ckpt")), ids=lambda path: path.stem)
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
