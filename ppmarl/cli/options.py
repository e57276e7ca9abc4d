"""The flags that set a run's settings, shared by every command that trains."""

import functools
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ppmarl.errors import ConfigError

Env = Annotated[
    str, Argument(metavar="ENV", help="drone, iov, gridworld, logs, or module:factory.")
]
EnvArgs = Annotated[
    list[str] | None, Option("--env-arg", metavar="KEY=VALUE", help="An argument of the task.")
]
OtherSettings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any other setting of training.")
]
ActorModule = Annotated[str | None, Option(metavar="MODULE:FACTORY", help="Your own actor.")]
NewFolder = Annotated[Path | None, Option(metavar="DIR", help="By default, new under runs/.")]
ResumableFolder = Annotated[Path | None, Option(metavar="DIR", help="By default, under runs/.")]
StartFrom = Annotated[
    Path | None, Option("--from", metavar="DIR", help="Start with this run's networks.")
]
Resume = Annotated[bool, Option("--resume", help="Continue the run in --out.")]
Workers = Annotated[int | None, Option(min=1, help="Local processes; by default, one a core.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Use this Dask scheduler's workers instead.")
]
Settings = dict[str, Any]
_NOT_SETTINGS = (
    "env",
    "out",
    "config",
    "resume",
    "start_from",
    "endpoints",
    "progress",
    "planned",
    "identity",
    "timing",
    "listen",
    "public",
    "world",
    "coordinator",
)
"""Keywords of the functions that take settings, which a stray key would collide with."""
_WORDS = {"true": True, "false": False, "none": None}


def _choice(choices: str, meaning: str) -> Any:
    return Option(metavar=choices, help=f"{meaning}; the first is the default.")


def split_pairs(option: str, pairs: list[str] | None) -> dict[str, str]:
    values = {}
    for pair in pairs or ():
        key, equals, values[key] = pair.partition("=")
        if not equals or not key:
            raise ConfigError(f"{option} takes KEY=VALUE, got {pair!r}")
    return values


def parse_value(text: str) -> Any:
    """JSON, or true, false or none in any case; otherwise it is text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return _WORDS.get(text.lower(), text)


def parse_pairs(option: str, pairs: list[str] | None) -> dict[str, Any]:
    return {key: parse_value(text) for key, text in split_pairs(option, pairs).items()}


def _read_flags(
    algo: Annotated[
        str | None,
        Option(
            metavar="ppmarl|ppo|ddpg|ippo|maddpg|mappo|facmac|fedq|fedavg|MODULE:CLASS",
            help="By default, the private learner that suits the task.",
        ),
    ] = None,
    critic: Annotated[str | None, _choice("sum|linear|quadratic|relu", "Global critic")] = None,
    scheme: Annotated[str | None, _choice("ckks|none|paillier|NAME", "Encryption")] = None,
    dp: Annotated[str | None, _choice("release|reward|sgd|none", "Differential privacy")] = None,
    mechanism: Annotated[str | None, _choice("gaussian|laplace", "Noise")] = None,
    epsilon: Annotated[float | None, Option(help="The whole run's budget; 4 by default.")] = None,
    delta: Annotated[float | None, Option(help="At most 1e-6 by default.")] = None,
    updates: Annotated[int | None, Option(help="Exchanges in all.")] = None,
    steps: Annotated[
        int | None, Option(help="A budget in simulator steps, in place of that.")
    ] = None,
    seed: Annotated[int | None, Option(help="Never reaches keys or noise.")] = None,
    env_args: EnvArgs = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Settings to start from.")
    ] = None,
    others: OtherSettings = None,
    attacks: Annotated[
        list[str] | None,
        Option("--attack", metavar="AGENT=NAME", help="Make an agent lie, as in drone_0=garbage."),
    ] = None,
    actor_module: ActorModule = None,
    critic_module: Annotated[
        str | None, Option(metavar="MODULE:FACTORY", help="Your own local critic.")
    ] = None,
    device: Annotated[str | None, Option(help="Where the networks run; cpu by default.")] = None,
) -> Settings:
    flags = dict(locals())
    from ppmarl.config import given_settings
    from ppmarl.runs.algorithms import check_given

    del flags["config"], flags["others"]
    flags["env_args"] = parse_pairs("--env-arg", env_args) or None
    flags["attacks"] = split_pairs("--attack", attacks) or None
    chosen = {key: value for key, value in flags.items() if value is not None}
    given = given_settings(parse_pairs("--set", others) | chosen, config)
    if not given.keys().isdisjoint(_NOT_SETTINGS):
        check_given({key: x for key, x in given.items() if key != "algo"})
    return given


def with_flags(
    slot: str, read: Callable[..., Any], command: Callable[..., None]
) -> Callable[..., None]:
    """Show `read`'s flags in place of the command's `slot`, and pass it what `read` gives."""
    shared = inspect.signature(read).parameters
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        parameters += shared.values() if name == slot else [parameter]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        given[slot] = read(**{name: given.pop(name) for name in shared})
        command(**given)

    by_name = [x.replace(kind=inspect.Parameter.KEYWORD_ONLY) for x in parameters]
    vars(run)["__signature__"] = inspect.Signature(by_name)
    run.__annotations__ = {x.name: x.annotation for x in parameters}
    return run


with_settings = functools.partial(with_flags, "settings", _read_flags)
