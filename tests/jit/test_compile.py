"""The cache of machine code, and the checking of bounds."""

import os
import shutil
import subprocess
import sys

from tests.support import ROOT


def python(code, folder, **variables):
    arguments = [sys.executable, "-c", code]
    return subprocess.run(
        arguments, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )


def test_a_constant_that_changes_in_any_file_is_compiled_anew(tmp_path):
    package = tmp_path / "stream_sgd"
    shutil.copytree(ROOT / "stream_sgd", package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "data" / "answer.py").write_text(
        "from stream_sgd.constant import VALUE\n"
        "from stream_sgd.jit.compile import compiled\n"
        "@compiled\ndef answer(): return VALUE\n"
    )
    code = "from stream_sgd.data.answer import *; print(answer(), len(answer.stats.cache_hits))"
    for value, expected in (3, "3 0"), (3, "3 1"), (40, "40 0"):
        (package / "constant.py").write_text(f"VALUE = {value}")
        assert python(code, tmp_path).stdout.strip() == expected


def test_with_bounds_checked_a_vector_may_not_reach_past_its_array():
    code = """
import numba, numpy as np
from stream_sgd.jit.simd import load, total
read = numba.njit(lambda array, at: total(load(array, (at,))))
print(read(np.ones(10), 2))
read(np.ones(10), 3)
"""
    done = python(code, ROOT, NUMBA_BOUNDSCHECK="1")
    assert (done.stdout, "IndexError" in done.stderr) == ("8.0\n", True)


def test_a_damaged_cache_is_compiled_anew(tmp_path):
    code = "from stream_sgd.read.formats.scanner import *; print(count_lines(b'a\\nb\\n'))"
    for damaged in "", "*.nbi", "*.nbc":
        for path in tmp_path.rglob(damaged) if damaged else ():
            path.write_bytes(b"")
        assert python(code, ROOT, NUMBA_CACHE_DIR=str(tmp_path)).stdout == "2\n"
    assert all(path.stat().st_size for path in tmp_path.rglob("*.nb?"))
