"""A part of the state saves, restores and merges itself, by the names of its fields."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self, TypeAlias

import numpy as np

Tree: TypeAlias = dict[str, Any]  # Nested dicts of arrays and of what JSON can hold.

# A field's value after a cluster's round, from its value before and its value in each shard.
MergeRule: TypeAlias = Callable[[Any, Sequence[Any]], Any]


def summed(own: Any, shards: Sequence[Any]) -> Any:
    """For a count that each shard starts from zero."""
    return sum(shards, own)


def by_itself(own: Any, shards: Sequence[Any]) -> Any:
    """For a part within a part."""
    own.merge(shards)
    return own


def merged(rule: MergeRule, default: Callable[[], Any] = int) -> Any:
    """A field of a Part, with the function that makes its default."""
    return field(default_factory=default, metadata={"merge": rule})


def kept(default: Callable[[], Any] = int) -> Any:
    """A field of a Part that shards do not change, so a merge keeps it as it is."""
    return merged(lambda own, _: own, default)


@dataclass(eq=False)
class Part:
    """A field that an older checkpoint lacks keeps its default, so a new one needs no migration."""

    def snapshot(self) -> Tree:
        """The arrays are views, not copies."""
        values = {own.name: getattr(self, own.name) for own in fields(self)}
        return {k: v.snapshot() if hasattr(v, "snapshot") else v for k, v in values.items()}

    def restore(self, saved: Tree) -> None:
        for name in (own.name for own in fields(self) if own.name in saved):
            value = getattr(self, name)
            if hasattr(value, "restore"):
                value.restore(saved[name])
            elif isinstance(value, np.ndarray) and value.dtype.names:
                for key in saved[name].dtype.names:
                    value[key] = saved[name][key]
            else:
                setattr(self, name, saved[name])

    def merge(self, shards: Sequence[Self]) -> None:
        for own in fields(self):
            if "merge" not in own.metadata:
                raise TypeError(f"{type(self).__name__}.{own.name} has no rule for merging.")
            values = [getattr(shard, own.name) for shard in shards]
            setattr(self, own.name, own.metadata["merge"](getattr(self, own.name), values))


def record(*names: str) -> Any:
    """Floats that compiled code reads by name, as `record[0].name`, and that are saved by name."""
    return np.zeros(1, [(name, "f8") for name in names])
