"""Processes, and a folder, that do not outlive the process that made them, even if it is killed."""

import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
_LONGEST_FOLDER = 70  # Python adds 32 bytes, and macOS allows 103.


def start_process(job: Callable[[], object]) -> BaseProcess:
    """It is no daemon, as a daemon cannot start workers of its own."""
    return _started(CONTEXT.Process(target=_run_until_orphaned, args=(job,)))


def _started(process: BaseProcess) -> BaseProcess:
    """The fork server's socket goes in a temporary folder, and a socket's path must be short."""
    usual = tempfile.gettempdir()
    tempfile.tempdir = usual if len(os.fsencode(usual)) <= _LONGEST_FOLDER else "/tmp"
    try:
        process.start()
    finally:
        tempfile.tempdir = usual
    return process


def end_process(process: BaseProcess) -> None:
    """And every worker that it started."""
    if process.is_alive() and process.pid:
        with suppress(ProcessLookupError):  # It has only just started, or just ended.
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
    process.join()


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """If this process is killed, another deletes the folder."""
    with tempfile.TemporaryDirectory() as folder:
        cleaner = CONTEXT.Process(target=_delete_when_orphaned, args=(folder,), daemon=True)
        _started(cleaner)
        try:
            yield Path(folder)
        finally:
            end_process(cleaner)


class Signalled(SystemExit):
    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.name = signal.Signals(number).name


@contextmanager
def exiting_on(*numbers: int) -> Iterator[None]:
    """By default SIGTERM ends Python without running any `finally`."""

    def leave(number: int, frame: object) -> None:
        raise Signalled(number)

    can_listen = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, leave) for number in numbers if can_listen}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _when_orphaned(action: Callable[[], object]) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    action()


def _run_until_orphaned(job: Callable[[], object]) -> None:
    os.setsid()  # One signal ends this group. A simulator's workers then end by themselves.
    end_group = partial(os.killpg, 0, signal.SIGKILL)
    threading.Thread(target=_when_orphaned, args=(end_group,), daemon=True).start()
    job()


def _delete_when_orphaned(folder: str) -> None:
    os.setsid()  # Out of reach of a signal to the parent's group.
    _when_orphaned(partial(shutil.rmtree, folder, ignore_errors=True))
