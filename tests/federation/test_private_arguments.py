"""A trace, and a task's arguments, stay out of every file and message that others get."""

import json
import shutil
import stat
from types import SimpleNamespace

import pytest
from conftest import OPEN, TINY, tiny_flags
from toy_envs import Toy

import ppmarl
from ppmarl.audit import measure, scaling
from ppmarl.audit.table_one import run_audit, verify_audit
from ppmarl.errors import ConfigError, RunFolderError, TaskError
from ppmarl.federation import coordinator
from ppmarl.federation.control import write_control
from ppmarl.federation.defaults import Timing
from ppmarl.federation.links import Dialler, Listener
from ppmarl.federation.provision import provision
from ppmarl.federation.rehearsal import free_addresses, rehearse
from ppmarl.federation.roster import read_identity
from ppmarl.federation.site import Site
from ppmarl.runs.planning import make_plan

TOKEN = "hunter2-token"
OF_THE_TRACE = ("alices-car", '"centre"', '"fleet"', "by_hour", "baselines")
OUTSIDE = "test_private_arguments:Service"


class Service(Toy):
    """It is opened with a credential."""


def one_vehicle(path, days=1, hour=7, place="48.137,11.575"):
    rows = (f"car,2020-03-{1 + day:02} {hour:02}:10,{place}\n" for day in range(days))
    path.write_text("vehicle,time,lat,lon\n" + "".join(rows))
    return str(path)


def assert_unshared(folder, *secrets):
    """They are in some file that only the owner can read, and in no other, nor in any name."""
    shared, kept = "", ""
    for path in (x for x in folder.rglob("*") if x.is_file()):
        text = path.read_bytes().decode("latin-1")
        closed = any(not stat.S_IMODE(x.stat().st_mode) & 0o077 for x in (path, path.parent))
        shared += str(path.relative_to(folder)) + text * (not closed)
        kept += text * closed
    assert [x for x in secrets if x in shared] == []
    assert secrets[0] in kept


def start_of(plan, tmp_path):
    identity = SimpleNamespace(name="coordinator", roster=None)
    host = object.__new__(coordinator._Host)
    host.site = Site(identity, tmp_path, Timing(), None, None)
    host.site.record.run, host._waiting = "a run", {}
    return write_control(host._start(plan, None, []))


def test_two_vehicles_lives_give_the_same_manifest_and_start(tmp_path):
    traces = one_vehicle(tmp_path / "a.csv"), one_vehicle(tmp_path / "b.csv", 3, 22, "-33.9,151.2")
    first, second = (make_plan("iov", {"env_args": {"trace": trace}}) for trace in traces)
    assert first.task.arguments != second.task.arguments and first.manifest == second.manifest
    assert start_of(first, tmp_path) == start_of(second, tmp_path)
    assert TOKEN.encode() not in start_of(
        make_plan(OUTSIDE, {"env_args": {"key": TOKEN}}), tmp_path
    )


def test_a_run_prints_the_hours_and_shares_none(cli, tmp_path):
    trace = one_vehicle(tmp_path / "alices-car.csv", days=12)
    flags = f"--env-arg=trace={trace}", "--updates=2", "--set=rows=64", "--set=copies=16"
    printed = json.loads(cli("train", "iov", "--out=run", "--json", *flags)[1])
    assert [x["hour"] for x in printed["by_hour"]] == [7] and printed["episodes"] == 12
    assert any("days that were trained on" in gap for gap in printed["not_covered"])
    assert_unshared(tmp_path / "run", *OF_THE_TRACE, '"episodes"')
    assert ppmarl.evaluate(tmp_path / "run", env_args={"trace": None})["episodes"] == 10


def test_without_the_worlds_folder_the_square_is_not_guessed(train, tmp_path):
    given = {"trace": one_vehicle(tmp_path / "a.csv")}
    run = train("iov", env_args=given, **OPEN)
    shutil.rmtree(run.path / "world")
    for arguments in ({}, given):
        with pytest.raises(ConfigError, match="centre and fleet"):
            ppmarl.evaluate(run.path, env_args=arguments)
    again = ppmarl.evaluate(run.path, env_args=given | {"centre": None, "fleet": None})
    assert again["score"] == run.summary["score"]


@pytest.mark.xdist_group("federation")
def test_a_federation_prints_the_hours_and_shares_none(tmp_path):
    given = {"trace": one_vehicle(tmp_path / "alices-car.csv")}
    summary = rehearse("iov", out=tmp_path / "run", env_args=given, updates=2, **TINY)
    assert [x["hour"] for x in summary["by_hour"]] == [7]
    assert_unshared(tmp_path / "run", *OF_THE_TRACE)
    agents = b"".join(x.read_bytes() for x in tmp_path.glob("run/sites/agent_*/*/*"))
    assert agents and b"alices-car" not in agents
    assert ppmarl.evaluate(tmp_path / "run")["score"] == pytest.approx(summary["score"])


@pytest.mark.parametrize("outside", [False, True])
def test_a_sweep_shares_none_and_still_knows_its_own_results(cli, tmp_path, outside):
    values = [one_vehicle(tmp_path / f"alices-car-{n}.csv") for n in range(2)]
    env, key, secrets = "iov", "trace", OF_THE_TRACE
    if outside:
        env, key, secrets, values = OUTSIDE, "key", [TOKEN], [TOKEN, f"{TOKEN}-2"]
    command = "sweep", env, "--seeds=1", "--workers=1", "--json", *tiny_flags(updates=1, **OPEN)
    varied = *command, "--out=s", f"--vary=env_args.{key}={','.join(values)}"
    code, printed, _ = cli(*varied)
    assert code == 0 and cli(*varied) == (0, printed, "")
    assert_unshared(tmp_path / "s", *secrets)
    assert cli(*command, "--out=t", f"--env-arg={key}={values[0]}")[0] == 0
    assert_unshared(tmp_path / "t", *secrets)
    assert "choose another --out" in cli(*command, "--out=t", f"--env-arg={key}={values[1]}")[2]


def test_an_audit_shares_no_argument_even_in_a_tasks_error(tmp_path, monkeypatch):
    def fail(request, name, seed, out):
        raise TaskError(f"the service refused {request.settings['env_args']['key']}")

    monkeypatch.setattr(measure, "_measure", fail)
    monkeypatch.setattr(scaling, "_AGENTS", (3,))
    monkeypatch.setattr(scaling, "_ROWS", (512,))

    def audit(key):
        settings = {"env_args": {"key": key}}
        return run_audit(OUTSIDE, tmp_path / "a", quick=True, settings=settings, workers=1)

    assert audit(TOKEN) == audit(TOKEN) and verify_audit(tmp_path / "a") == []
    assert_unshared(tmp_path / "a", TOKEN)
    with pytest.raises(RunFolderError, match="another audit"):
        audit("another")


def test_a_world_keeps_its_tasks_error_from_the_agents(tmp_path):
    provision(tmp_path, 1)
    [address] = free_addresses(1)
    world = Listener(read_identity(tmp_path / "world", "world"), 5, address, public=False)
    agent = Dialler(read_identity(tmp_path / "agent_0", "agent"), 5)
    serving = world.listening()
    serving.__enter__()
    with agent.dial("world", address) as link:
        assert world.next(30)
        serving.__exit__(TaskError, TaskError(f"the service refused {TOKEN}"), None)
        assert link.ended.wait(30)
    assert "has stopped" in link.cause and TOKEN not in link.cause
