"""A run's settings: one frozen record, checked once. docs/settings.md explains each key."""

import difflib
import json
import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from ppmarl.errors import ConfigError

Count = Annotated[int, Meta(ge=1, le=10**9)]
Small = Annotated[int, Meta(ge=1, le=4096)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Amount = Annotated[float, Meta(ge=0, le=1e9)]
Share = Annotated[float, Meta(gt=0, le=1)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
Algorithm = Literal["ppmarl", "ddpg", "maddpg", "facmac", "fedq", "fedavg"]
CriticName = Literal["sum", "linear", "quadratic", "relu"]
DpMode = Literal["release", "reward", "sgd", "none"]
NetworkName = Literal["mlp", "pairwise"]
OptimiserName = Literal["adam", "soap"]
NoiseName = Literal["gaussian", "laplace"]
Record = TypeVar("Record", bound=Struct)
ENCRYPTED_ALGORITHMS = ("ppmarl", "fedavg")
_LARGEST_FILE = 1 << 20


class Optimising(NamedTuple):
    name: OptimiserName = "adam"
    betas: tuple[float, float] = (0.9, 0.999)


USUAL_ADAM = Optimising()


class Config(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    algo: Algorithm = "ppmarl"
    updates: Count = 600
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0

    env_args: dict[str, Any] = {}
    teams: tuple[tuple[str, ...], ...] | None = None
    reward_range: tuple[float, float] | None = None
    episode_steps: Small | None = None

    critic: CriticName = "sum"
    q_size: Annotated[int, Meta(ge=1, le=64)] = 1
    rank: Annotated[int, Meta(ge=0, le=64)] | None = None
    critic_hidden: Annotated[tuple[Small, ...], Meta(min_length=1, max_length=4)] = (8,)
    global_lr: Amount = 0.3
    scheme: str = "ckks"
    scheme_args: dict[str, Any] = {}

    dp: DpMode = "release"
    mechanism: NoiseName = "gaussian"
    epsilon: Annotated[float, Meta(gt=0, le=100)] = 4.0
    delta: Annotated[float, Meta(ge=1e-12, lt=1)] | None = None
    noise_multiplier: Positive | None = None
    release_every: Count = 10
    release_loss: bool = False
    sample_episodes: Count = 400
    memory_episodes: Count = 8192
    clip_norm: Positive = 0.003

    tolerate: Annotated[int, Meta(ge=0, le=4096)] | None = None
    aggregator: str = "mean"
    attacks: dict[str, str] = {}

    rows: Annotated[int, Meta(ge=1, le=1 << 20)] = 2048
    local_steps: Small = 8
    local_epochs: Small = 1
    error_gain: Positive = 1.0
    actor_every: Small = 4
    copies: Annotated[int, Meta(ge=1, le=1 << 16)] = 32
    steps_per_update: Small = 3
    memory_rows: Count = 50_000
    network: NetworkName = "mlp"
    hidden: Annotated[tuple[Small, ...], Meta(max_length=16)] = (64, 64)
    discount: Fraction = 0.9
    lookahead: Annotated[int, Meta(ge=1, le=64)] = 1
    actor_lr: Positive = 3e-3
    critic_lr: Positive = 5e-3
    optimiser: OptimiserName = "adam"
    adam_betas: tuple[Fraction, Fraction] = USUAL_ADAM.betas
    decay_updates: Count = 600
    target_rate: Share = 0.2
    exploration: Amount = 0.3
    exploration_updates: Count = 100
    action_penalty: Amount = 1e-3
    imitation: Amount = 0.0
    average_every: Count = 2
    critic_init_scale: Positive = 1.0
    actor_module: str | None = None
    critic_module: str | None = None

    device: str = "cpu"
    threads: Small = 1
    checkpoint_every: Count = 250
    eval_episodes: Count = 100
    tensorboard: bool = False

    def __post_init__(self) -> None:
        if (
            self.reward_range
            and not -math.inf < self.reward_range[0] < self.reward_range[1] < math.inf
        ):
            raise ConfigError("reward_range must be two finite numbers, the lower first")
        if not self.actor_every <= self.local_steps <= self.rows <= self.memory_rows:
            raise ConfigError(
                "need actor_every <= local_steps <= rows <= memory_rows, got "
                f"{self.actor_every}, {self.local_steps}, {self.rows} and {self.memory_rows}"
            )
        if self.algo != "ppmarl":
            self._check_baseline()
        if self.dp == "sgd":
            self._check_dp_sgd()
        if self.network == "pairwise":
            self._check_pairwise()
        if self.lookahead > 1 and (
            self.algo != "ppmarl" or self.releases_anything or self.end_to_end
        ):
            # A step would be in several sampled rows, where the noise is sized for one.
            raise ConfigError(
                "lookahead needs algo ppmarl and the sum critic, with no release_loss, and neither "
                "dp reward nor dp sgd; leave lookahead out"
            )

    def _check_pairwise(self) -> None:
        if self.algo not in ("ppmarl", "ddpg", "fedavg"):
            raise ConfigError(f"algo {self.algo} cannot use network pairwise; leave network out")
        if self.dp == "sgd":
            raise ConfigError("dp sgd cannot train network pairwise; leave network out")
        if self.actor_module or self.critic_module:
            raise ConfigError("network pairwise replaces both modules; leave it or them out")

    def _check_baseline(self) -> None:
        fixed = {"dp": "none", "critic": "sum", "q_size": 1, "release_loss": False}
        if self.algo not in ENCRYPTED_ALGORITHMS:
            fixed["scheme"] = "none"
        for key, value in fixed.items():
            if getattr(self, key) != value:
                raise ConfigError(
                    f"algo {self.algo} cannot use {key} = {getattr(self, key)!r}; "
                    f"leave {key} out, or use algo ppmarl"
                )

    def _check_dp_sgd(self) -> None:
        if self.mechanism != "gaussian":
            raise ConfigError("dp sgd is accounted for Gaussian noise only; leave mechanism out")
        for key in ("local_steps", "local_epochs"):
            if getattr(self, key) != 1:
                raise ConfigError(f"dp sgd accounts for one step a sample, so {key} must be 1")

    @property
    def releases_anything(self) -> bool:
        return self.critic != "sum" or self.release_loss

    @property
    def end_to_end(self) -> bool:
        return self.dp in ("reward", "sgd")

    @property
    def optimising(self) -> Optimising:
        return Optimising(self.optimiser, self.adam_betas)

    def learning_rate_share(self, update: int) -> float:
        """Full for half of `decay_updates`, then falling to a tenth.

        It does not depend on `updates`, so that a longer run begins just as a shorter one does.
        """
        return min(max(2 * (1 - update / self.decay_updates), 0.1), 1.0)

    def exploration_level(self, update: int) -> float:
        return self.exploration + 1.2 * max(1 - update / self.exploration_updates, 0)


def check_keys(settings: Mapping[str, Any]) -> None:
    for key in settings.keys() - set(Config.__struct_fields__):
        close = difflib.get_close_matches(key.lower(), Config.__struct_fields__, n=1)
        hint = f"did you mean {close[0]!r}?" if close else "docs/settings.md lists them all"
        raise ConfigError(f"unknown setting {key!r}; {hint}")


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise ConfigError(f"a setting must be a number, text, list or table, not {value!r}")


def make_config(settings: Mapping[str, Any]) -> Config:
    check_keys(settings)
    # Through JSON, so that a config equals itself after a stay in a run folder.
    text = json.dumps(dict(settings), default=_plain)
    return convert_settings(Config, json.loads(text), settings)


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


def read_settings(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise ConfigError(f"{path} is over 1 MB, which no config is")
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, UnicodeError, RecursionError, tomllib.TOMLDecodeError) as error:
        raise ConfigError(f"cannot read {path} as UTF-8 TOML: {error}") from error
    check_keys(settings)
    return settings
