"""What a run's result depends on, so that none is reused after any of that has changed.

A fingerprint would confirm a guess at a task's data, so it belongs in a private folder.
"""

import ast
import hashlib
import inspect
import json
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

import ppmarl
from ppmarl.arrays import Array
from ppmarl.config import given_settings
from ppmarl.errors import PpmarlError
from ppmarl.runs.planning import make_plan
from ppmarl.runs.tasks import EnvSource, open_task, task_name
from ppmarl.simulation.scoring import Act
from ppmarl.simulation.simulator import random_actions
from ppmarl.simulation.task import Task

Fingerprint = dict[str, Any]
"""Digests, each under the words that say what changed. One that is unknown is left out."""
RELEASE, DATA = "the release", "the task's data"
_PLAY, _DEFAULTS = "the simulator's behaviour", "a default setting"
_EPISODES = 4
_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


class Fingerprints:
    """It opens and plays each task once, however many runs share it."""

    def __init__(self) -> None:
        self._tasks: dict[str, tuple[Task, Fingerprint]] = {}
        self._runs: dict[str, Fingerprint] = {}

    def of(self, env: EnvSource, settings: Mapping[str, Any]) -> Fingerprint:
        own = {key: x for key, x in settings.items() if key not in ("seed", "config")}
        given = given_settings(own, settings.get("config"))
        if (run := repr((env, given))) not in self._runs:
            arguments = given.get("env_args", {})
            if (name := repr((env, arguments))) not in self._tasks:
                task = open_task(env, arguments)
                first, second = _observed(task), _observed(task)
                # A simulator may ignore its seed, or write to a file that an argument names.
                steady = {key: x for key, x in first.items() if second.get(key) == x}
                self._tasks[name] = task, steady | {DATA: task.checksum}
            task, observed = self._tasks[name]
            own = observed | {RELEASE: ppmarl.__version__, "the code": _code(env, given)}
            with suppress(PpmarlError):  # The run itself will say why it cannot start.
                own[_DEFAULTS] = _digest([make_plan(task, given).manifest.config, task.arguments])
            self._runs[run] = own
        return self._runs[run]


def changes(stored: Fingerprint, now: Fingerprint) -> list[str]:
    """Defaults and built-in simulators belong to a release, so they count only within one."""
    exempt = () if stored.get(RELEASE) == now[RELEASE] else (RELEASE, _DEFAULTS, _PLAY)
    return [key for key, x in stored.items() if key not in exempt and now.get(key, x) != x]


def random_play(task: Task) -> Act:
    rng, agents = np.random.default_rng(0), task.spec.agents
    return lambda seen, *_: [random_actions(*x, rng) for x in zip(agents, seen, strict=True)]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def _observed(task: Task) -> Fingerprint:
    """Random play shows what no reading of code can, such as a file that the simulator opens."""
    found, seen, play = {}, hashlib.sha256(), random_play(task)

    def act(observations: list[Array], present: Array, starting: Array) -> list[Array]:
        seen.update(b"".join(x.tobytes() for x in observations))
        return play(observations, present, starting)

    if task.simulated:
        score = task.score(act, task.usual_episodes(_EPISODES), 0)
        found[_PLAY] = _digest([seen.hexdigest(), score["score"], score["agent_scores"]])
    for name, value in task.arguments.items():
        for path in value if isinstance(value, list | tuple) else [value]:
            with suppress(OSError):  # It is too long for a path, or unreadable.
                if isinstance(path, str | Path) and Path(path).is_file():
                    with Path(path).open("rb") as file:
                        digest = hashlib.file_digest(file, "sha256").hexdigest()
                    found[f"the file {path} (env_args {name})"] = digest
    return found


def _code(env: EnvSource, settings: Mapping[str, Any]) -> str:
    """Of the user's code behind a task and its settings, without comments or layout."""
    modules, texts, home = list[str](), list[str](), task_name(env).partition(":")[0]
    for value in (env, *map(settings.get, sorted(settings))):
        if isinstance(value, str):
            modules += re.findall(r"^(\w+(?:\.\w+)*):[\w.]+$", value)
        elif callable(value):
            texts += _reached(value, modules, set())
    # An installed simulator is the user's code too, as far as its own package goes.
    package, seen = (home.rpartition(".")[0] or home) + ".", {"__main__"}
    for name in modules:  # The list grows by what each one imports.
        if name in seen or name.partition(".")[0] == "ppmarl":
            continue
        seen.add(name)
        path = ((spec := _find(name)) and spec.origin) or ""
        own = f"{name}.".startswith(package) or not path.startswith(_INSTALLED)
        if spec and own and path.endswith(".py"):
            with suppress(OSError, SyntaxError):  # Then it cannot be imported either.
                tree = ast.parse(Path(path).read_bytes())
                texts.append(ast.unparse(tree))
                modules += _imports(tree, spec.parent)
    return _digest(texts)


def _reached(value: Any, modules: list[str], seen: set[int]) -> Iterator[str]:
    """What `value` refers to in a script or notebook, whose other lines say how many seeds to
    run. The modules that it refers to are added to `modules`."""
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    parts: Iterable[Any] = value if isinstance(value, tuple) else ()
    if isinstance(value, str | int | float):
        yield repr(value)
    elif isinstance(value, partial):
        parts = value.func, *value.args, *value.keywords.values()
    elif isinstance(value, CodeType):
        yield repr((value.co_code, value.co_names))
        parts = value.co_consts
    elif home and home != "__main__":
        modules.append(home)
    elif home and id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, FunctionType):
            used = value.__globals__ | dict(inspect.getclosurevars(value).nonlocals)
            parts = value.__code__, value.__defaults__, *map(used.get, _names(value.__code__))
        else:
            parts = (
                (*value.__bases__, *vars(value).values())
                if isinstance(value, type)
                else [type(value)]
            )
    for part in parts:
        yield from _reached(part, modules, seen)


def _names(code: CodeType) -> list[str]:
    inner = (name for x in code.co_consts if isinstance(x, CodeType) for name in _names(x))
    return [*code.co_names, *code.co_freevars, *inner]


def _imports(tree: ast.AST, parent: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (x.name for x in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                base = resolve_name("." * node.level + (node.module or ""), parent)
                yield from (base, *(f"{base}.{x.name}" for x in node.names))


def _find(name: str) -> ModuleSpec | None:
    """Without importing anything."""
    parent, _, last = name.rpartition(".")
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    if not parent:
        return find_spec(name)
    places = (spec := _find(parent)) and spec.submodule_search_locations
    if found := places and PathFinder.find_spec(last, list(places)):
        found.name = name
    return found or None
