"""How this package asks numba for machine code.

Compiled functions never allocate: they work in arrays that they are given, which lets numba leave
out reference counting. There is no fastmath, because it reorders sums and so changes bits.
Nor is there a fused multiply-add, which only some processors have.
"""

import hashlib
import logging
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

from stream_sgd.jit.intrinsics import unsigned

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "_nrt": False, "forceinline": True}

_say_once = cache(logging.getLogger(__name__).info)


@cache
def _package_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba watches only a function's own file, but its callees and constants can be in any."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Unlike numba's own, this does not first import all that a compilation would need."""
        try:
            if (code := self._load_overload(signature, context)) is not None:
                return code
        except Exception:
            # A crash or a full disk has damaged the cache, which can fail in any way.
            with suppress(OSError):
                self.flush()
        _say_once("Compiling the learner for this machine. Later runs start from the cache.")
        return None

    def save_overload(self, signature: Any, code: Any) -> None:
        # If it cannot be saved, it will be compiled next time too.
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(signature, code)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        checks_bounds = bool(numba.config.BOUNDSCHECK)
        return (*super()._index_key(signature, codegen), _package_digest(), checks_bounds)


def inlined(function: Function) -> Function:
    """Compile a function that only other compiled functions call."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, **options, **_OPTIONS))


def compiled(function: Function, release_gil: bool = True) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    dispatcher = numba.njit(function, nogil=release_gil, no_cfunc_wrapper=True, **_OPTIONS)
    try:
        dispatcher._cache = _Cache(function)
    except RuntimeError:
        _say_once("Compiling the learner. No folder can hold its cache: set NUMBA_CACHE_DIR.")
    return cast(Function, dispatcher)


def compiled_for_one_row(function: Function) -> Function:
    """As `compiled`, for a call so short that releasing the GIL would cost more than it gains."""
    return compiled(function, release_gil=False)


def specialised(function: Function, *examples: Any) -> Function:
    """A compiled function's code for arguments typed like `examples`, with no check per call."""
    signature = tuple(map(numba.typeof, examples))
    return cast(Function, cast(Any, function).compile(signature))


@inlined
def between(start: int, stop: int) -> range:
    """An unsigned `range`. numba tests each signed index for being negative, which costs time."""
    return range(unsigned(start), unsigned(max(start, stop)))
