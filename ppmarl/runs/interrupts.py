"""Turning Ctrl-C into a request to stop at the next safe point."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_SAVING_SECONDS = 10
_LISTENING: list[threading.Event] = []


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """The event is set by a first SIGINT or SIGTERM. A second stops the program at once."""
    asked, heard = threading.Event(), list[int]()

    def handle(number: int, frame: object) -> None:
        if heard:
            raise KeyboardInterrupt
        heard.append(number)
        asked.set()

    can_listen = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if can_listen else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    _LISTENING.append(asked)
    try:
        yield asked
    finally:
        _LISTENING.remove(asked)
        for number, handler in previous.items():
            signal.signal(number, handler)


def exit_when_saved() -> NoReturn:
    """End the process from any thread, once a run in it has had time to reach a safe point."""
    end = time.monotonic() + _SAVING_SECONDS
    while _LISTENING and time.monotonic() < end:
        for asked in _LISTENING:
            asked.set()
        time.sleep(0.01)
    os._exit(1)
