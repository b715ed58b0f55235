"""Seeded streams, and a folder in which to run pipelines on them."""

import csv
import json
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from sklearn.datasets import load_iris

import stream_sgd
from stream_sgd.checkpoint import archive
from stream_sgd.pipeline.config.load import load_pipeline
from stream_sgd.pipeline.run import Run

ROOT = Path(__file__).parents[1]
LOANS = ROOT / "pipelines" / "data" / "credit_data.csv"
COMMAND = str(Path(sys.executable).with_name("stream-sgd"))
PATIENCE = 90  # Seconds. The first run may have to compile.


def linear_stream(rows=5_000, seed=0):
    """y = 3x - 2z + 1, with a little noise."""
    x, z, noise = np.random.default_rng(seed).normal(size=(3, rows))
    return pd.DataFrame({"x": x, "z": z, "y": 3 * x - 2 * z + 1 + 0.1 * noise})


def class_stream(rows=5_000, seed=0):
    frame = linear_stream(rows, seed)
    return frame.assign(y=np.where(frame.x > 0, "a", "b"))


def iris():
    table = load_iris(as_frame=True)
    return table.data.assign(y=table.target_names[table.target])


def stream_for(task, rows=5_000):
    return linear_stream(rows) if task == "regression" else class_stream(rows)


def csv_lines(frame):
    """The header and then each row, with their line ends."""
    return frame.to_csv(index=False, lineterminator="\n").splitlines(keepends=True)


def append(path, text):
    with Path(path).open("ab") as file:
        file.write(text if isinstance(text, bytes) else "".join(text).encode())


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.005)
    return value


def flatten(tree, prefix=""):
    """A checkpoint's leaves, with arrays as bytes, so that equal means the same bits."""
    leaves = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            leaves |= flatten(value, f"{prefix}{key}/")
        else:
            is_array = isinstance(value, np.ndarray)
            leaves[prefix + key] = value.tobytes() if is_array else json.dumps(value, default=str)
    return leaves


def learnt_bits(model):
    """All that a model has learnt: its weights, scaler, optimiser and vocabulary."""
    saved = model.snapshot()
    kinds = [(column.name, column.kind) for column in model.columns]
    return flatten({"kinds": kinds, **saved["parameters"], **saved["encoder"]["vocabulary"]})


def learn_rows(model, frame, target="y"):
    """The README's loop. Returns the predictions."""
    predictions = []
    for x in frame.to_dict("records"):
        y = x.pop(target)
        predictions.append(model.predict_one(x))
        model.learn_one(x, y)
    return predictions


class Project(ExitStack):
    """A folder of pipelines. Any process that it starts is ended with it."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self._numbers = folder, count()

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = csv_lines(content) if isinstance(content, pd.DataFrame) else content
        path.write_bytes(content if isinstance(content, bytes) else "".join(content).encode())
        return path

    def pipeline(self, data=None, task="regression", suffix=".csv", **keys):
        """A pipeline with a run folder and predictions of its own. `data` is a path or content."""
        name = f"p{next(self._numbers)}"
        path = data if isinstance(data, Path) else self.folder / f"{name}{suffix}"
        if data is not None and not isinstance(data, Path):
            self.write(path.name, data)
        keys["source"] = {"path": str(path), **keys.get("source", {})}
        keys.setdefault("order", "any")  # Or a followed feed would differ from its file.
        keys.setdefault("output", {"predictions": f"runs/{name}/predictions.csv"})
        text = yaml.safe_dump({"task": task, "target": "y", **keys}, allow_unicode=True)
        return Pipeline(self, self.write(f"{name}.yaml", text), path)

    def learnt(self, data, task="regression", **keys):
        pipeline = self.pipeline(data, task, **keys)
        pipeline.run()
        return pipeline

    def command(self, *arguments, stdin="", status=0, **options):
        done = subprocess.run(
            [COMMAND, *map(str, arguments)],
            input=stdin if isinstance(stdin, bytes) else "".join(stdin).encode(),
            capture_output=True,
            cwd=self.folder,
            timeout=PATIENCE,
            **options,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    def start(self, *arguments, program=COMMAND, **options):
        options = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "cwd": self.folder,
            **options,
        }
        process = self.enter_context(subprocess.Popen([program, *map(str, arguments)], **options))
        self.callback(process.kill)
        return process


class Pipeline:
    def __init__(self, project, path, data):
        self.project, self.path, self.data = project, path, data
        self.run_dir = path.parent / "runs" / path.stem

    def __str__(self):
        return str(self.path)

    def run(self, **flags):
        self.summary = stream_sgd.run(self.path, **flags)
        return self.summary

    @contextmanager
    def following(self):
        """Follow the source on a thread. Yields a function that waits for a count of rows read."""
        stop, settings = threading.Event(), load_pipeline(self.path, {"source.follow": True})
        with Run(settings, False, False, stop) as running:
            thread = threading.Thread(target=lambda: setattr(self, "summary", running.to_the_end()))
            thread.start()

            def read(rows):
                began = time.monotonic()
                wait_until(lambda: running.state.rows.read >= rows or not thread.is_alive())
                wait_until(lambda: running.source.caught_up_at > began or not thread.is_alive())
                assert running.state.rows.read == rows

            try:
                yield read
            finally:
                stop.set()
                thread.join()

    @property
    def model(self):
        return stream_sgd.load(self.path, live=True)

    @property
    def steady(self):
        return stream_sgd.load(self.path)

    @property
    def checkpoints(self):
        return archive.in_folder(self.run_dir)

    @property
    def predictions(self):
        return pd.read_csv(self.run_dir / "predictions.csv")

    @property
    def rejects(self):
        with (self.run_dir / "rejects.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    def bits(self):
        """Both models and the metrics."""
        saved = archive.read_model(self.run_dir)
        steady = {"steady": saved["model"].get("fit")}
        return learnt_bits(self.model) | flatten({"metrics": saved["scoreboard"], **steady})

    def outcome(self):
        """The model, the metrics, the counts and the predictions."""
        counts = archive.read_model(self.run_dir)["rows"]
        return (
            self.bits() | counts | {"predictions": (self.run_dir / "predictions.csv").read_bytes()}
        )

    @property
    def learns(self):
        recent = self.summary["recent"]
        finite = np.isfinite(self.model.coefficients().values).all()
        return finite and recent.get("r2", recent.get("accuracy")) > 0.9
