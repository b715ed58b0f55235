"""Online learning from CSV files, pipes and feeds: nothing to tune, exact after any crash."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stream_sgd.errors import DivergedError, StreamSGDError, UsageError

if TYPE_CHECKING:
    from stream_sgd.model.metrics import R2, Accuracy
    from stream_sgd.model.sgd import SGDClassifier, SGDRegressor
    from stream_sgd.pipeline.folder import load
    from stream_sgd.pipeline.runner import run
    from stream_sgd.read.rows import read_rows
    from stream_sgd.values import Text

__all__ = [
    "R2",
    "Accuracy",
    "DivergedError",
    "SGDClassifier",
    "SGDRegressor",
    "StreamSGDError",
    "Text",
    "UsageError",
    "load",
    "read_rows",
    "run",
]

# Each name is imported when it is first used, so that `--help` need not wait for numba.
_HOMES = {
    "R2": "model.metrics",
    "Accuracy": "model.metrics",
    "SGDClassifier": "model.sgd",
    "SGDRegressor": "model.sgd",
    "Text": "values",
    "load": "pipeline.folder",
    "read_rows": "read.rows",
    "run": "pipeline.runner",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
