"""How this package asks numba for machine code.

Compiled functions never allocate: they work in arrays that they are given, which lets numba leave
out reference counting. There is no fastmath, because it reorders sums and so changes bits.
"""

import hashlib
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

from stream_sgd.machine import unsigned

Function = TypeVar("Function", bound=Callable[..., Any])

_MACHINE = Path(__file__).with_name("machine.py")
_OPTIONS = {"error_model": "numpy", "_nrt": False, "forceinline": True}


_say_once = cache(logging.getLogger(__name__).info)


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's cache watches one file; this one also watches the files of a function's callees."""

    def __init__(self, function: Callable[..., Any], callees: list[Path]) -> None:
        super().__init__(function)
        self._digest = hashlib.sha256(b"".join(map(Path.read_bytes, callees))).hexdigest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Unlike numba's own, this does not first import all that a compilation would need."""
        with suppress(OSError):
            if (code := self._load_overload(signature, context)) is not None:
                return code
        _say_once("Compiling the learner for this machine. Later runs start from the cache.")
        return None

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return (*super()._index_key(signature, codegen), self._digest)


def inlined(function: Function) -> Function:
    """Compile a function that only other compiled functions call."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, **options, **_OPTIONS))


@inlined
def between(start: int, stop: int) -> range:
    """A `range` whose type cannot be negative, which spares each use as an index a check."""
    return range(unsigned(start), unsigned(max(start, stop)))


def compiled(
    *, release_gil: bool = True, calls_into: Iterable[Path] = ()
) -> Callable[[Function], Function]:
    """Compile a function that Python calls, and keep the machine code on disk.

    `calls_into` are the files of its callees, other than its own.
    """

    def decorate(function: Function) -> Function:
        dispatcher = numba.njit(function, nogil=release_gil, no_cfunc_wrapper=True, **_OPTIONS)
        callees = [Path(__file__), _MACHINE, *calls_into]
        try:
            dispatcher._cache = _Cache(function, callees)
        except RuntimeError:
            _say_once(
                "Compiling the learner. No folder is writable for its cache: set NUMBA_CACHE_DIR."
            )
        return cast(Function, dispatcher)

    return decorate


def specialised(function: Function, *examples: Any) -> Function:
    """A compiled function's code for arguments typed like `examples`, with no check per call."""
    signature = tuple(map(numba.typeof, examples))
    return cast(Function, cast(Any, function).compile(signature))
