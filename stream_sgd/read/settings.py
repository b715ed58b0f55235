"""What a reader is told: where the rows are, and what their columns are for."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from stream_sgd.data.column import Column
from stream_sgd.data.feature_settings import FeatureSettings
from stream_sgd.data.values import Task
from stream_sgd.errors import SettingError, quoted

Format: TypeAlias = Literal["csv", "jsonl", "libsvm", "excel", "parquet"]

STDIN, SPACES = "-", "spaces"
URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class SourceSettings:
    """The `source` section of a pipeline. What is None is inferred from the input's head."""

    path: str | None = None
    format: Format | None = None
    follow: bool = False
    columns: Sequence[str] | None = None
    encoding: str = "utf-8"
    max_bad_rows: float = 0.1
    delimiter: str | None = None
    quoting: bool | None = None
    escapes: bool | None = None
    decimal: Literal[".", ","] | None = None
    thousands: Literal["", ",", ".", " ", "'"] | None = None
    day_first: bool | None = None
    skip_rows: int | None = None
    na_values: Sequence[str] = ()
    sheet: str | None = None

    def __post_init__(self) -> None:
        try:
            b"".decode(codecs.lookup(self.encoding).name)
        except LookupError:
            problem = f"{quoted(self.encoding)} is not a codec, as cp1252 and utf-16 are."
            raise SettingError("source.encoding", problem) from None
        given = (
            [self.na_values] if isinstance(self.na_values, str | int | float) else self.na_values
        )
        object.__setattr__(self, "na_values", tuple(map(str, given)))
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        if scheme := URL.match(self.path or ""):
            raise SettingError(
                "source.path",
                f"is a URL ({scheme[0]}), and only files and pipes are read. Pipe its rows in, as "
                "in `curl -sSL URL | stream-sgd run PIPELINE --source -`.",
            )
        delimiter = None if self.delimiter == SPACES else self.delimiter
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
            raise SettingError(
                "source.delimiter", 'must be one character, such as ";", or tab or spaces.'
            )
        if not 0 <= self.max_bad_rows <= 1:
            raise SettingError("source.max_bad_rows", "is a share, from 0 to 1.")
        if self.decimal is not None and self.decimal == self.thousands:
            raise SettingError("source.thousands", "must differ from source.decimal.")
        if (self.skip_rows or 0) < 0:
            raise SettingError("source.skip_rows", "must be 0 or more.")

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")


@dataclass(frozen=True, kw_only=True)
class Roles:
    """What the columns are for."""

    task: Task | None = None  # If None, the head says whether the target holds numbers.
    target: str | None = None
    id: str | None = None
    weight: str | None = None
    classes: Sequence[str] | None = None
    features: FeatureSettings = field(default_factory=FeatureSettings)
    needed: Sequence[Column] = ()  # The columns that a model uses.
    are_new: bool = False  # `features` has changed since the last run, so its names are checked.
    labels_apart: bool = False  # Labels have files of their own, so the rows need no target.
    labels_only: bool = False  # This source is a file of labels.
    predicting: bool = False  # Then only the id and the needed columns are read.
    sparse: bool = False  # A sparse model does not list its numeric columns, so all are read.
