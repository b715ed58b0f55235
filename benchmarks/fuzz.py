"""Coverage-guided fuzzing of each parser, with compiled code's bounds checked.

python -m benchmarks.fuzz [SECONDS]   for each parser; a finding is left in benchmarks/data

Any input must give rows or one of our own errors, and the same rows at any size of block.
Coverage is that of the Python around the compiled code.
"""

import importlib
import inspect
import logging
import os
import pkgutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import atheris
import pandas as pd

import stream_sgd.data
import stream_sgd.read
from benchmarks.harness import DATA
from stream_sgd import SGDRegressor, StreamSGDError, read_rows
from stream_sgd.data.feature_settings import KINDS

SEEDS = {
    "csv": [
        b'x,c,y\n1.5,"a ""b""\nc",1\r\n-2,Oslo,0\nc,x,y\nOSLO,3,1\n',
        b"# x  c  y\n 1,5  a  1\n2  b  0\n",
        b'x\tc\ty\n\\N\t"a\\"b\\\n"\t1\n(5)\t[1, "b"]\t0\n\\.\n',
        b"d;x;y\n13/02/2025 1:05 pm;1.234,5 kg;1\nTotal;007;2\n",
    ],
    "jsonl": [
        b'{"x": 1, "a": {"b": "c"}, "t": ["u"], "v": [0.5], "y": 1}\n{"X": "2", "y": null}\n'
    ],
    "libsvm": [b"1 qid:3 1:0.5 7:-2e3 # note\n-1 2:1\n"],
    "values": [
        b"1700000000",
        b"March 3rd, 2025 10:00 PM",
        "\uff11,5 \u20ac".encode(),
        b"['a', \"b\"]",
    ],
}


def read(path, block_bytes):
    with mock.patch.multiple(
        "stream_sgd.read.framing",
        BLOCK_BYTES=block_bytes,
        BLOCK_BYTES_PER_COLUMN=0,
        HEAD_LINES=3,
        FIRST_READ=1,
    ):
        bad = []
        return list(read_rows(path, "y", max_bad_rows=1, on_bad_row=bad.append)), bad


def check_file(path, data):
    path.write_bytes(data)
    with suppress(StreamSGDError):
        whole, in_blocks = read(path, 10**6), read(path, 5)
        assert [y for _, y in whole[0]] == [y for _, y in in_blocks[0]], (whole, in_blocks)
        assert [row.line for row in whole[1]] == [row.line for row in in_blocks[1]]


def check_value(data):
    """A cell is read alike in a dict and in a frame, whatever its kind."""
    # pandas takes a NUL for the end of a string.
    x = {"x": data.decode(errors="ignore").replace("\0", "")}
    for features in {}, *({kind: ["x"]} for kind in KINDS):
        by_dict, by_frame = SGDRegressor(features=features), SGDRegressor(features=features)
        with suppress(ValueError):
            by_dict.learn_one(x, 1.0)
        with suppress(ValueError):
            by_frame.learn_many(pd.DataFrame([x]), [1.0])
        assert by_dict.weights == by_frame.weights, (x, features)


def instrument():
    """The plain functions and methods of the readers. numba cannot compile instrumented code."""
    for package in stream_sgd.read, stream_sgd.data:
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            members = list(vars(importlib.import_module(found.name)).values())
            members += [m for kind in members if inspect.isclass(kind) for m in vars(kind).values()]
            for function in filter(inspect.isfunction, members):
                if function.__module__ == found.name:
                    atheris.instrument_func(function)


def fuzz(parser, seconds):
    logging.disable(logging.WARNING)
    instrument()
    with tempfile.TemporaryDirectory() as folder:
        (corpus := Path(folder, "corpus")).mkdir()
        for number, seed in enumerate(SEEDS[parser]):
            (corpus / str(number)).write_bytes(seed)
        path = Path(folder, f"rows.{parser}")
        check = check_value if parser == "values" else lambda data: check_file(path, data)
        for seed in SEEDS[parser]:
            check(seed)  # Compiles, before the clock starts.
        options = (
            f"-max_total_time={seconds}",
            "-max_len=400",
            "-verbosity=0",
            "-print_final_stats=1",
        )
        atheris.Setup([sys.argv[0], *options, f"-artifact_prefix={DATA}/", str(corpus)], check)
        atheris.Fuzz()


def main():
    seconds, *parser = sys.argv[1:] or ["120"]
    if parser:
        fuzz(*parser, seconds)
    DATA.mkdir(exist_ok=True)
    command, checked = (
        [sys.executable, "-m", "benchmarks.fuzz", seconds],
        {"NUMBA_BOUNDSCHECK": "1"},
    )
    sys.exit(any([subprocess.call([*command, name], env=os.environ | checked) for name in SEEDS]))  # noqa: C419


if __name__ == "__main__":
    main()
