"""The estimators' arguments, which are also the `model` section of a pipeline."""

import logging
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from stream_sgd.data.values import Task
from stream_sgd.errors import SettingError, quoted, suggestion

CLASS_LOSSES = ("log_loss", "brier", "hinge", "perceptron", "squared_hinge", "modified_huber")
EPSILON_LOSSES = ("huber", "epsilon_insensitive", "squared_epsilon_insensitive")
REGRESSION_LOSSES = ("squared_error", *EPSILON_LOSSES)
LOSSES = CLASS_LOSSES + REGRESSION_LOSSES
PROBABILITY_LOSSES = ("log_loss", "brier", "modified_huber")
SCHEDULES = ("auto", "constant", "adaptive", "optimal", "invscaling")
PENALTIES = ("l2", "l1", "elasticnet")

Order: TypeAlias = Literal["any", "time"]

RECENT_ROWS = 1_000  # The default of `metrics.window`.

# Each is None until given, so that one that would have no effect can be told from a default.
DEFAULTS = {"alpha": 1e-4, "l1_ratio": 0.15, "eta0": 0.01, "epsilon": 0.1}
DEFAULT_POWER_T = {"classification": 0.5, "regression": 0.25}

log = logging.getLogger(__name__)


@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    """How to learn, under scikit-learn's names. docs/pipeline.md describes each."""

    loss: str | None = None
    learning_rate: str = "auto"
    scale: bool = True
    penalty: str | None = None
    alpha: float | None = None
    l1_ratio: float | None = None
    eta0: float | None = None
    power_t: float | None = None
    epsilon: float | None = None
    average: bool | int = False
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None
    fit_intercept: bool = True
    sparse: bool = False
    sample_rows: int | None = None
    warm_start: bool | str | Path = False


@dataclass(frozen=True, kw_only=True)
class Training:
    """The `training` section of a pipeline, and the keywords of `fit`."""

    epochs: int | None = None
    holdout: float = 0.0
    split: Literal["random", "last"] = "random"
    shuffle: bool = True
    seed: int = 0
    tol: float | None = None
    n_iter_no_change: int = 5
    early_stopping: bool = False
    validation_fraction: float = 0.1

    def __post_init__(self) -> None:
        for key, is_right, rule in [
            ("epochs", self.epochs is None or self.epochs >= 1, "must be 1 or more"),
            ("holdout", 0 <= self.holdout < 1, "is a share, from 0 to below 1"),
            ("split", self.split in ("random", "last"), "is random or last"),
            ("seed", self.seed >= 0, "must be 0 or more"),
            ("tol", self.tol is None or self.tol >= 0, "must be 0 or more"),
            ("n_iter_no_change", self.n_iter_no_change >= 1, "must be 1 or more"),
            ("validation_fraction", 0 < self.validation_fraction < 1, "is between 0 and 1"),
        ]:
            if not is_right:
                raise SettingError(f"training.{key}", f"{rule}.")
        for key, is_used, needs in [
            ("n_iter_no_change", self.tolerance is not None, "tol or early_stopping"),
            ("validation_fraction", self.early_stopping, "early_stopping"),
        ]:
            if not is_used and getattr(self, key) != getattr(Training, key):
                log.warning(f"training.{key} has no effect without {needs}.")

    @property
    def tolerance(self) -> float | None:
        """`tol`; early stopping needs one, and by default has scikit-learn's."""
        return 1e-3 if self.tol is None and self.early_stopping else self.tol

    @property
    def most_epochs(self) -> int:
        return self.epochs or (1 if self.tolerance is None else 1_000)


def resolve(settings: Settings, task: Task) -> dict[str, Any]:
    """Check the settings, and return them with their defaults filled in."""
    given = {key: getattr(settings, key) for key in Settings.__dataclass_fields__}
    defaults = {
        **DEFAULTS,
        "loss": "squared_error" if task == "regression" else "log_loss",
        "power_t": DEFAULT_POWER_T[task],
    }
    full = {key: defaults.get(key) if value is None else value for key, value in given.items()}
    if full["loss"] == "log":
        full["loss"] = "log_loss"
    if full["penalty"] in ("none", "None"):
        full["penalty"] = None
    _check_values(full, task)
    for key, reason in _without_effect(full).items():
        if given[key] is None or given[key] is False:
            continue
        if full["learning_rate"] == "auto":
            raise SettingError(key, f"has no meaning {reason}, or leave {key} out.")
    return full


def warn_of_idle_settings(settings: Settings, task: Task) -> None:
    """scikit-learn takes arguments that it will not use, so classic schedules only say so."""
    for key, reason in _without_effect(resolve(settings, task)).items():
        if getattr(settings, key) is not None and getattr(settings, key) is not False:
            log.warning(f"{key} has no effect {reason}, or leave {key} out.")


def _check_values(full: dict[str, Any], task: Task) -> None:
    losses = REGRESSION_LOSSES if task == "regression" else LOSSES
    _check_choice("loss", full["loss"], losses, f"a loss for {task}")
    if not isinstance(full["learning_rate"], str):
        raise SettingError(
            "learning_rate", "names a schedule. For a fixed rate, set it to constant and give eta0."
        )
    _check_choice("learning_rate", full["learning_rate"], SCHEDULES, "a schedule")
    if full["penalty"] is not None:
        _check_choice("penalty", full["penalty"], PENALTIES, "a penalty")
    for key in ("alpha", "l1_ratio", "eta0", "power_t", "epsilon", "average"):
        if isinstance(full[key], str) or not 0 <= full[key] < math.inf:
            raise SettingError(key, f"must be a number from 0 up, not {quoted(full[key])}.")
    if (rows := full["sample_rows"]) is not None and not (isinstance(rows, int) and rows >= 0):
        raise SettingError("sample_rows", f"must be a whole number from 0 up, not {quoted(rows)}.")
    if full["l1_ratio"] > 1:
        raise SettingError("l1_ratio", "must be from 0 to 1.")
    rate = "alpha" if full["learning_rate"] == "optimal" else "eta0"
    if full[rate] == 0:
        raise SettingError(rate, f"must be above 0 for the {full['learning_rate']} schedule.")
    weights = full["class_weight"]
    if weights is not None and task == "regression":
        raise SettingError("class_weight", "is for classification. Leave it out.")
    if weights not in (None, "balanced") and not (
        isinstance(weights, Mapping) and all(0 <= weight < math.inf for weight in weights.values())
    ):
        raise SettingError("class_weight", "must be balanced, or map labels to numbers from 0 up.")


def _check_choice(key: str, value: Any, choices: Collection[str], what: str) -> None:
    if value not in choices:
        raise SettingError(key, f"{quoted(value)} is not {what}. {suggestion(str(value), choices)}")


def _without_effect(full: dict[str, Any]) -> dict[str, str]:
    """The settings that the others leave with nothing to do, and what would give them something."""
    schedule, idle = full["learning_rate"], {}
    under = f"under learning_rate {schedule}. Set learning_rate to"
    if schedule in ("auto", "optimal"):
        idle["eta0"] = f"{under} constant, invscaling or adaptive"
    if schedule != "invscaling":
        idle["power_t"] = f"{under} invscaling"
    if schedule == "auto":
        idle["average"] = f"{under} a classic schedule such as constant"
    elif full["sample_rows"]:
        idle["sample_rows"] = f"{under} auto"
    if full["penalty"] is None and schedule != "optimal":
        idle["alpha"] = "without a penalty. Set penalty to l2, l1 or elasticnet"
    if full["penalty"] != "elasticnet":
        idle["l1_ratio"] = "without elasticnet. Set penalty to elasticnet"
    if full["loss"] not in EPSILON_LOSSES:
        idle["epsilon"] = f"for {full['loss']}. Set loss to huber or epsilon_insensitive"
    return idle
