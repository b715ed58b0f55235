import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import Project

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as made:
        yield made


@pytest.fixture
def real_data():
    """A folder of real files that are not ours to ship."""
    if not (folder := os.environ.get("STREAM_SGD_TEST_DATA")):
        pytest.skip("STREAM_SGD_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def block_bytes(monkeypatch):
    """Sets how many bytes the readers take at a time."""

    def set_size(size):
        monkeypatch.setattr("stream_sgd.read.framing.BLOCK_BYTES", size)
        monkeypatch.setattr("stream_sgd.read.framing.BLOCK_BYTES_PER_COLUMN", 0)
        monkeypatch.setattr("stream_sgd.read.framing.FIRST_READ", size)

    return set_size
