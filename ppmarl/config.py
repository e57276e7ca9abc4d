"""A run's settings. Users give flat keys, and each part of a run gets a frozen record of its own.

The records here are those that several layers read. The others stand beside their parts.
docs/settings.md explains each key.
"""

import difflib
import json
import math
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, cast, get_args

import msgspec
from msgspec import Meta, Struct

from ppmarl.errors import ConfigError

Count = Annotated[int, Meta(ge=1, le=10**9)]
Small = Annotated[int, Meta(ge=1, le=4096)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Amount = Annotated[float, Meta(ge=0, le=1e9)]
Share = Annotated[float, Meta(gt=0, le=1)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
Record = TypeVar("Record", bound=Struct)
_LARGEST_FILE = 1 << 20


class RunSettings(Struct, frozen=True, kw_only=True):
    algo: str = "ppmarl"
    updates: Count = 600
    steps: Annotated[int, Meta(ge=1, le=10**13)] | None = None
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    env_args: dict[str, Any] = {}
    teams: tuple[tuple[str, ...], ...] | None = None
    copies: Annotated[int, Meta(ge=1, le=1 << 16)] = 32
    steps_per_update: Small = 3
    workers: Annotated[int, Meta(ge=1, le=1024)] = 1
    device: str = "cpu"
    threads: Small = 1
    checkpoint_every: Count = 250
    eval_episodes: Count = 100
    eval_every: Count | None = None
    tensorboard: bool = False


class RewardSettings(Struct, frozen=True, kw_only=True):
    discount: Fraction = 0.9
    reward_range: tuple[float, float] | None = None
    shared_reward: bool = False
    episode_steps: Small | None = None

    def __post_init__(self) -> None:
        low, high = self.reward_range or (0, 1)
        if not -math.inf < low < high < math.inf:
            raise ConfigError("reward_range must be two finite numbers, the lower first")


class TeamSettings(Struct, frozen=True, kw_only=True):
    scheme: str = "ckks"
    scheme_args: dict[str, Any] = {}
    tolerate: Annotated[int, Meta(ge=0, le=4096)] | None = None
    min_members: Annotated[int, Meta(ge=2, le=4096)] | None = None
    bound_influence: bool = True
    attacks: dict[str, str] = {}


class PrivacySettings(Struct, frozen=True, kw_only=True):
    dp: Literal["release", "reward", "sgd", "none"] = "release"
    mechanism: Literal["gaussian", "laplace"] = "gaussian"
    epsilon: Annotated[float, Meta(gt=0, le=100)] = 4.0
    delta: Annotated[float, Meta(ge=1e-12, lt=1)] | None = None
    noise_multiplier: Positive | None = None


def keys_of(kinds: Iterable[type[Struct]]) -> list[str]:
    return [key for kind in kinds for key in kind.__struct_fields__]


class Config:
    """One record of each kind that an algorithm uses: `config[RunSettings].seed`.

    Any other kind reads as its defaults, but for the `fixed` values that the algorithm implies.
    """

    def __init__(
        self,
        kinds: Iterable[type[Struct]],
        settings: Mapping[str, Any],
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        self._fixed = dict(fixed or {})
        values = as_stored({**settings, **self._fixed})
        self._records = {kind: _record(kind, values, settings) for kind in kinds}
        self.run, self.rewards = self[RunSettings], self[RewardSettings]
        self.team, self.privacy = self[TeamSettings], self[PrivacySettings]

    def __getitem__(self, kind: type[Record]) -> Record:
        return cast(Record, self._records.get(kind) or _record(kind, self._fixed, {}))

    def flat(self) -> dict[str, Any]:
        """Every key and its value, as `run.json` holds them."""
        records = map(msgspec.structs.asdict, self._records.values())
        return as_stored({key: x for own in records for key, x in own.items()} | self._fixed)

    def changed(self, **changes: Any) -> "Config":
        return Config(self._records, self.flat() | changes, self._fixed)


def _record(kind: type[Record], values: Mapping[str, Any], given: Mapping[str, Any]) -> Record:
    own = {key: values[key] for key in kind.__struct_fields__ if key in values}
    return convert_settings(kind, own, given)


def as_stored(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Through JSON, so that settings equal themselves after a stay in a run folder."""
    stored: dict[str, Any] = json.loads(json.dumps(dict(settings), default=_plain))
    return stored


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise ConfigError(f"a setting must be a number, text, list or table, not {value!r}")


def check_keys(settings: Iterable[str], known: Collection[str]) -> None:
    for key in (key for key in settings if key not in known):
        close = difflib.get_close_matches(key.lower(), known, n=1)
        hint = f"did you mean {close[0]!r}?" if close else "docs/settings.md lists them all"
        raise ConfigError(f"unknown setting {key!r}; {hint}")


def convert_settings(kind: type[Record], plain: Any, given: Mapping[str, Any]) -> Record:
    """`plain` is `given` in built-in types. An error names the key, and the value as given."""
    try:
        return msgspec.convert(plain, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        key = place.rstrip("`").partition("[")[0]
        if key not in given:
            raise ConfigError(problem) from error
        choices = get_args(kind.__annotations__[key])
        if choices and all(isinstance(choice, str) for choice in choices):
            problem = f"it must be one of {', '.join(choices)}"
        raise ConfigError(f"bad setting {key} = {given[key]!r}: {problem}") from error


def given_settings(settings: Mapping[str, Any], file: str | Path | None) -> dict[str, Any]:
    """What a user set: `settings` over those of a TOML file. None leaves a key unset."""
    merged = _read_settings(Path(file)) if file else {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), dict):
            merged[key] = {**merged[key], **value}
        elif value is not None:
            merged[key] = value
    return merged


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ConfigError(f"{path} is over 1 MB, which no config is")
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, UnicodeError, RecursionError, tomllib.TOMLDecodeError) as error:
        raise ConfigError(f"cannot read {path} as UTF-8 TOML: {error}") from error
