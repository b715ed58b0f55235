"""SIGINT, SIGTERM and SIGHUP as a request to stop cleanly."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """An event that any of them sets."""
    stop = threading.Event()

    def ask_to_stop(*_: object) -> None:
        stop.set()

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if is_main else []
    if is_main and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # Not under nohup.
        numbers.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, ask_to_stop) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def wait_for(stop: threading.Event) -> None:
    """Not `stop.wait()`: a handler that sets an event which its own thread holds would hang."""
    while not stop.is_set():
        time.sleep(0.1)
