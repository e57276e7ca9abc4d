"""However a rehearsal ends, no process and no private key outlives it."""

import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
from conftest import TINY, environment, tiny_flags
from helpers import wait_until

from ppmarl.federation.rehearsal import rehearsal

pytestmark = pytest.mark.xdist_group("federation")


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def temporary():
    """`tmp_path` can be too long for the socket that multiprocessing puts there."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGKILL)]
)
def test_a_signal_leaves_no_party_and_no_key(tmp_path, temporary, send, number):
    command = subprocess.Popen(
        [sys.executable, "-m", "ppmarl", "federation", "drone", *tiny_flags(updates=10**6)],
        cwd=tmp_path,
        env=environment() | {"TMPDIR": str(temporary)},
        start_new_session=True,
    )
    started = [psutil.Process(command.pid)]
    try:
        wait_until(lambda: len(list(tmp_path.glob("runs/*/sites/*/federation.json"))) == 5)
        started += started[0].children(recursive=True)
        assert len(started) > 5 and list(temporary.rglob("key.pem"))
        send(command.pid, number)
        assert command.wait(60) != 0
        wait_until(lambda: not any(map(is_running, started)))
        assert not [*tmp_path.rglob("key.pem"), *temporary.rglob("key.pem")]
    finally:
        for process in filter(is_running, started):
            process.kill()


def start_a_worker(note):
    worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(300,))
    worker.start()
    note.symlink_to(str(worker.pid))
    worker.join()


def test_a_party_may_start_workers_and_they_end_with_it(tmp_path):
    note = tmp_path / "worker"
    with rehearsal("drone", tmp_path / "run", TINY) as parties:
        parties.jobs["world"] = partial(start_a_worker, note)
        parties.start("world")
        wait_until(lambda: note.is_symlink() or not parties.processes["world"].is_alive())
        worker = psutil.Process(int(note.readlink().name))
        assert is_running(worker)
    wait_until(lambda: not is_running(worker))
