"""Models' locks. A fork waits for them all, so that its child gets whole models and free locks."""

import os
import threading
from typing import Any
from weakref import WeakSet

_LOCKS: WeakSet[Any] = WeakSet()
_held: list[Any] = []


def new_lock() -> "threading.RLock":
    _LOCKS.add(lock := threading.RLock())
    return lock


def _take_all() -> None:
    for lock in sorted(_LOCKS.copy(), key=id):
        lock.acquire()
        _held.append(lock)


def _release_all() -> None:
    locks, _held[:] = _held[:], []
    for lock in locks:
        lock.release()


os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
