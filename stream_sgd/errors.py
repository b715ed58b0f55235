"""What goes wrong, in words for the user: the place, the value and the remedy."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path


class StreamSGDError(Exception):
    """A failure while running."""

    exit_status = 1


class UsageError(StreamSGDError, ValueError):
    """A wrong command, pipeline or input layout, found before anything was learnt."""

    exit_status = 2


class SettingError(UsageError):
    """A setting that cannot be used. `key` lets a pipeline file add its line."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key, self.problem = key, problem

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}"


class LimitError(StreamSGDError, ValueError):
    """More columns, classes or weights than a model may have."""


class DivergedError(StreamSGDError, ArithmeticError):
    """The weights have run away, and are not worth saving."""


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Name the file in a failure to write it."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StreamSGDError(
            f"Cannot write {path}: {error.strerror or error}. Mend that, and try again."
        ) from error


def require_extra(extra: str, *modules: str) -> None:
    """Refuse to go on without the libraries of an optional part of the package."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UsageError(
            f"This needs the {extra} extra, and {missing[0]} is missing. "
            f"Install stream-sgd again as stream-sgd[{extra}]."
        )


def quoted(text: object, longest: int = 60) -> str:
    """A user's value, short enough to stand in a message."""
    shown = str(text)
    return f'"{shown}"' if len(shown) <= longest else f'"{shown[:longest]}..."'


def suggestion(word: str, choices: Iterable[str], most: int = 12) -> str:
    """A sentence that names the nearest choice, or else the first few."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if near := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {quoted(by_lower_case[near[0]])}?"
    listed = [quoted(choice) for choice in by_lower_case.values()]
    return f"There are: {', '.join(listed[:most])}{', ...' if len(listed) > most else ''}."
