"""An object that lives in a process of its own, and is called under a deadline."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

import cloudpickle
import numpy as np
import psutil

from ppmarl.errors import PpmarlError, TaskError

_CLOSING_SECONDS = 5.0
_LIVE: "weakref.WeakSet[Worker]" = weakref.WeakSet()
_FRESH_START = (
    "import sys; from multiprocessing.connection import Connection; "
    "pipe = Connection(int(sys.argv[1])); sys.path[:] = pipe.recv(); "
    f"import {__name__} as processes; processes.serve(pipe, pipe.recv, quiet=pipe.recv())"
)


def cpu_seconds() -> float:
    """All that this process and its workers have used so far, those that have ended included."""
    own = os.times()
    total = time.process_time() + own.children_user + own.children_system
    for worker in _LIVE:
        with suppress(psutil.Error):
            total += sum(worker.process.cpu_times()[:4])
    return total


class Worker:
    """The first `result` says that `build` has run. Each later one answers a `call`.

    A fork starts at once and takes any closure. A `fresh` interpreter is for simulators that
    cannot live in a fork.
    """

    def __init__(
        self, name: str, build: Callable[[], Any], *, fresh: bool = False, quiet: bool = False
    ) -> None:
        if os.name != "posix":
            raise TaskError("workers need Linux or macOS")
        self.name = name
        self._pipe, theirs = Pipe()
        with theirs:
            if fresh:
                pickled = _pickled(build)
                command = [sys.executable, "-c", _FRESH_START, str(theirs.fileno())]
                self.process = psutil.Popen(
                    command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
                )
            elif pid := os.fork():
                self.process = psutil.Process(pid)
            else:
                for pipe in (self._pipe, *(worker._pipe for worker in _LIVE)):
                    pipe.close()
                serve(theirs, lambda: build, quiet=quiet)
        _LIVE.add(self)
        self._kill = weakref.finalize(self, _kill, self.process, os.getpid())
        if fresh:
            self._pipe.send(sys.path)
            self._pipe.send(quiet)
            self._pipe.send_bytes(pickled)

    def call(self, method: str, *arguments: Any) -> None:
        with suppress(OSError):  # `result` says how it died.
            self._pipe.send((method, arguments))

    def result(self, deadline: float) -> Any:
        try:
            if not self._pipe.poll(deadline):
                self.kill()
                raise TaskError(f"{self.name} hung: it gave no answer in {deadline:.0f} s")
            error, value = self._pipe.recv()
        except (EOFError, OSError):
            code = self.kill() or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise TaskError(f"{self.name} died ({cause})") from None
        if error:
            raise TaskError(f"{self.name}: {error}")
        return value

    def ask(self, deadline: float, method: str, *arguments: Any) -> Any:
        self.call(method, *arguments)
        return self.result(deadline)

    def close(self) -> None:
        """Let the object close itself first."""
        self.call("close")
        with suppress(EOFError, OSError):
            while self._pipe.poll(_CLOSING_SECONDS):
                self._pipe.recv_bytes()
        self.kill()

    def kill(self) -> int | None:
        _LIVE.discard(self)
        self._pipe.close()
        return self._kill()


def _pickled(build: Callable[[], Any]) -> bytes:
    try:
        return bytes(cloudpickle.dumps(build))
    except Exception as error:
        raise TaskError(f"the factory cannot be sent to a new process: {error}") from error


def _kill(process: psutil.Process, owner: int) -> int | None:
    if os.getpid() != owner:
        return None
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)  # With whatever the simulator started.
    with suppress(psutil.Error):
        process.kill()
    code: int | None = process.wait()
    return code


def serve(pipe: Connection, receive: Callable[[], Callable[[], Any]], *, quiet: bool) -> NoReturn:
    """The worker's whole life. A fork must never return into its parent's code."""
    code = 1
    try:
        _detach(quiet)
        served, method = None, None
        while method != "close":
            try:
                if served is None:
                    served, value = receive()(), None
                else:
                    method, arguments = _next_call(pipe)
                    value = getattr(served, method)(*arguments)
                pipe.send((None, value))
            except Exception as error:
                pipe.send((str(error) if isinstance(error, PpmarlError) else repr(error), None))
                if served is None:
                    break
        code = 0
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else 1
    finally:
        os._exit(code)


def _next_call(pipe: Connection) -> Any:
    try:
        return pipe.recv()
    except (EOFError, OSError):
        return "close", ()


def _detach(quiet: bool) -> None:
    os.setsid()  # Ctrl-C is for the parent, which still needs its workers to save a checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    gc.freeze()  # The parent's garbage is the parent's to finalise.
    if quiet:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.dup2(2, 1)  # Standard output may be a JSON document.
    _INHERITED.extend([sys.stdout, sys.stderr])
    sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, closefd=False)
    np.random.seed()  # Or forks would all draw the same numbers.
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # Its threads do not survive a fork.
        torch.default_generator.seed()
    threading.Thread(target=_outlive_nobody, args=(os.getppid(),), daemon=True).start()


_INHERITED: list[Any] = []
"""Kept alive, since a stream that is dropped would write out its parent's buffer again."""


def _outlive_nobody(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    time.sleep(_CLOSING_SECONDS)
    os.killpg(0, signal.SIGKILL)
