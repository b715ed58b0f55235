"""Online learning from CSV files, pipes and feeds: nothing to tune, exact after any crash."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stream_sgd.errors import DivergedError, StreamSGDError, UsageError

if TYPE_CHECKING:
    from stream_sgd.data.values import Text
    from stream_sgd.model.estimators import SGDClassifier, SGDRegressor
    from stream_sgd.model.metrics.running import R2, Accuracy
    from stream_sgd.pipeline.run import run
    from stream_sgd.pipeline.store.folder import load
    from stream_sgd.read.read_rows import read_rows


# Each name is imported when it is first used, so that `--help` need not wait for numba.
_HOMES = {
    "R2": "model.metrics.running",
    "Accuracy": "model.metrics.running",
    "SGDClassifier": "model.estimators",
    "SGDRegressor": "model.estimators",
    "Text": "data.values",
    "load": "pipeline.store.folder",
    "read_rows": "read.read_rows",
    "run": "pipeline.run",
}
__all__ = ["DivergedError", "StreamSGDError", "UsageError"]
__all__ += ["R2", "Accuracy", "SGDClassifier", "SGDRegressor", "Text", "load", "read_rows", "run"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
