"""Which columns are features, and of what kind. Both the readers and the model go by it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, TypeAlias, get_args

from stream_sgd.data.values import name_key
from stream_sgd.errors import SettingError, quoted, suggestion

Kind: TypeAlias = Literal["numeric", "categorical", "text", "datetime", "tags"]
KINDS: tuple[Kind, ...] = get_args(Kind)

MOST_NAMED_FEATURES = 1 << 24


def matches(name: object, patterns: Iterable[object]) -> bool:
    """Whether `name` is among some names, or fits one as a pattern such as "C*"."""
    key = name_key(name)
    return any(key == pattern or fnmatchcase(key, pattern) for pattern in map(name_key, patterns))


@dataclass(frozen=True, kw_only=True)
class FeatureSettings:
    """The `features` section of a pipeline."""

    use: Sequence[str] | None = None
    ignore: Sequence[str] = ()
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    datetime: Sequence[str] = ()
    tags: Sequence[str] = ()
    interactions: Sequence[tuple[str, str]] = ()
    max_categories: int | None = None

    def __post_init__(self) -> None:
        for key in ("use", "ignore", *KINDS, "interactions"):
            if isinstance(getattr(self, key), str):
                raise SettingError(f"features.{key}", "must be a list, even of one name.")
        if any(isinstance(pair, str) or len(pair) != 2 for pair in self.interactions):
            raise SettingError("features.interactions", "must list pairs, such as [[job, age]].")
        if self.max_categories is not None and not 0 < self.max_categories <= MOST_NAMED_FEATURES:
            problem = f"must be from 1 to {MOST_NAMED_FEATURES:,}."
            raise SettingError("features.max_categories", problem)

    @cached_property
    def is_default(self) -> bool:
        """Whether every column is used, and every kind is inferred."""
        return self.use is None and not self.mentions()

    def uses(self, name: object) -> bool:
        return (self.use is None or matches(name, self.use)) and not matches(name, self.ignore)

    def kind_of(self, name: object) -> Kind | None:
        """The kind that the settings give a column. Its own name outranks a pattern."""
        kinds = [kind for kind in KINDS if matches(name, getattr(self, kind))]
        named = [kind for kind in kinds if name_key(name) in map(name_key, getattr(self, kind))]
        kinds = named or kinds
        if len(kinds) > 1:
            problem = f"{quoted(name)} is under features.{kinds[0]} too. Leave it under one."
            raise SettingError(f"features.{kinds[1]}", problem)
        return kinds[0] if kinds else None

    def allows(self, name: object, kind: Kind | None) -> bool:
        return self.uses(name) and self.kind_of(name) in (None, kind)

    def mentions(self) -> list[tuple[str, str]]:
        """(setting, name) for each name or pattern that should match a column."""
        listed = [(key, getattr(self, key) or ()) for key in ("use", "ignore", *KINDS)]
        listed += [("interactions", pair) for pair in self.interactions]
        return [(f"features.{key}", name) for key, names in listed for name in names]


def to_feature_settings(given: Mapping[str, Any] | FeatureSettings | None) -> FeatureSettings:
    if isinstance(given, FeatureSettings):
        return given
    keys = [field.name for field in fields(FeatureSettings)]
    for key in given or {}:
        if key not in keys:
            raise SettingError(f"features.{key}", f"is not a setting. {suggestion(key, keys)}")
    return FeatureSettings(**given or {})
