"""Whether a saved model's arrays fit together. Compiled code checks no bounds, so this must."""

import numpy as np

from stream_sgd.checkpoint.archive import expect, expect_indexes, require
from stream_sgd.checkpoint.parts import Tree
from stream_sgd.data.feature_settings import MOST_NAMED_FEATURES
from stream_sgd.data.values import MOST_CLASSES
from stream_sgd.jit.compile import compiled
from stream_sgd.jit.simd import WIDTH
from stream_sgd.jit.types import Floats
from stream_sgd.model.encoding.encoder import MOST_CATEGORIES
from stream_sgd.model.encoding.lookup import SIGHTINGS
from stream_sgd.model.kernel.arrays import (
    FACTOR_BASE,
    LEARNT,
    MOST_WHITENED,
    SCALER_FIELDS,
    STATS_FIELDS,
    Slots,
)
from stream_sgd.model.steady.pools import (
    HEADER,
    PREDICTION,
    RINGS,
    SAMPLE_STATE,
    TARGET,
    TOKENS,
    WIDTH_THEN,
)
from stream_sgd.model.steady.sample import PAGE_FLOATS


def check_model(tree: Tree) -> None:
    model = tree["model"]
    arguments, classes = model["arguments"], len(model["labels"])
    features, is_sparse = arguments["features"], arguments["sparse"]
    limit = features["max_categories"] or (MOST_NAMED_FEATURES if is_sparse else MOST_CATEGORIES)
    tokens = _check_vocabulary(model["encoder"]["vocabulary"], limit)
    columns = sum(column["kind"] == "numeric" for column in model["encoder"]["columns"])
    require(classes <= MOST_CLASSES, "it has too many classes")
    has_l1 = arguments["penalty"] == "l1" or (
        arguments["penalty"] == "elasticnet" and arguments["l1_ratio"] != 0
    )
    lanes = WIDTH * (2 if has_l1 and arguments["alpha"] != 0 else 1)
    _check_parameters(model["parameters"], columns, tokens, classes, lanes)
    for fit in (model[name] for name in ("fit", "fit_for_arrivals") if name in model):
        if fit["parameters"]:
            _check_parameters(fit["parameters"], columns, tokens, fit["classes"], 1)
    if sample := model["parameters"].get("sample"):
        width = 2 if is_sparse or features["interactions"] else 1
        _check_sample(sample, columns, (tokens, classes, width, bool(features["interactions"])))


def _check_vocabulary(saved: Tree, limit: int) -> int:
    """Returns the slots that it needs."""
    keys, bounds = saved["keys"], saved["name_bounds"]
    expect(keys, None, dtype=np.uint64)
    expect(bounds, len(keys) + 1, dtype=np.int64)
    expect(saved["names"], int(bounds[-1]), dtype=np.uint8)
    expect(saved["sightings"], SIGHTINGS * bool(saved["sightings"].size), dtype=np.uint64)
    require(bounds[0] == 0 and (np.diff(bounds) >= 0).all(), "its names are out of order")
    require(
        len(keys) == limit if saved["overflowed"] else len(keys) <= limit, "it has too many names"
    )
    return 2 * limit if saved["overflowed"] else len(keys)


def _check_parameters(saved: Tree, columns: int, tokens: int, classes: int, lanes: int) -> None:
    slots, weights = Slots(columns).first_token + tokens, saved["weights"]
    lanes = 1 if saved.get("is_frozen") and weights.shape[2:] == (1,) else lanes
    expect(weights, slots, classes if classes > 2 else 1, lanes)
    require(np.isfinite(weights.sum()), "its weights are not finite")
    for name in STATS_FIELDS[: max(len(saved["stats"]), 2) if lanes == 1 else None]:
        expect(saved["stats"][name], slots)
    for name in SCALER_FIELDS:
        expect(saved["scaler"][name], columns)
    for name, value in saved["learner"].items():
        expect(value, *LEARNT[name][0])
    ranks, ranked = saved["scaler"]["rank"], saved["learner"]["ranked"]
    expect_indexes(np.append(ranks, ranked), min(columns, MOST_WHITENED) + 1)
    require(lanes == 1 or _counts_up(ranks, int(ranked)), "its columns' ranks are wrong")


def _check_sample(saved: Tree, columns: int, limits: tuple[int, int, int, bool]) -> None:
    (state,), pages = saved["state"], saved["pages"]
    for name in state.dtype.names:
        require(state.dtype[name] == SAMPLE_STATE[name], "its sample's counts are wrong")
    expect(saved["arrivals"], columns, dtype=np.int64)
    require(_counts_up(saved["arrivals"], state["columns"]), "its sample's columns are wrong")
    expect_indexes(state["page"], 2)
    expect_indexes(state["page_used"], PAGE_FLOATS + 1)
    pools = [(saved["reservoir"], state["used"], state["kept"])]
    for page in np.ndindex(RINGS, 2):
        pool = pages.get("{} {}".format(*page), np.zeros(0))
        pools.append((pool, state["page_used"][page], state["page_kept"][page]))
    for pool, used, kept in pools:
        expect(pool, used)
        require(_count_rows(pool, state["columns"], *limits) == kept >= 0, "a sampled row is wrong")


def _counts_up(values: np.ndarray, count: int) -> bool:
    """Whether those that are not 0 are 1 to `count`, in any order."""
    return np.array_equal(
        np.sort(values[values != 0]), np.arange(1, min(count, len(values) + 1) + 1)
    )


@compiled
def _count_rows(
    pool: Floats, columns: int, tokens: int, classes: int, width: int, has_pairs: bool
) -> int:
    """-1 if any is wrong."""
    rows = at = 0
    while at + HEADER <= len(pool):
        numbers, count = pool[at + WIDTH_THEN], pool[at + TOKENS]
        is_right = (
            0 <= numbers <= columns and 0 <= count <= (len(pool) - at - HEADER - numbers) / width
        )
        if classes:
            is_right &= 0 <= pool[at + TARGET] < classes and 0 <= pool[at + PREDICTION] < classes
        if not is_right or numbers % 1 or count % 1:
            return -1
        at += HEADER + int(numbers)
        for _ in range(int(count)):
            factors = pool[at + 1] if has_pairs else 0.0
            is_right = (
                factors >= 0 and max(factors // FACTOR_BASE, factors % FACTOR_BASE) <= columns
            )
            if not (is_right and 0 <= pool[at] < tokens):
                return -1
            at += width
        rows += 1
    return rows if at == len(pool) else -1
