"""What each value of `dp` means. Other code reads these fields, and never tests the name."""

from typing import NamedTuple

from ppmarl.config import Config

_RAW_POLICIES = (
    "Policies and their input scaling are trained on raw observations, and may leak them."
)
_PUBLIC_SHAPES = "The task's spaces, teams, bounds and number of episodes are public."


class Mode(NamedTuple):
    as_strong: tuple[str, ...]
    """The modes that a party which asks for this one accepts."""
    budgets_releases: bool = False
    noises_rewards: bool = False
    samples_episodes: bool = False
    """DP-SGD: nothing but the noised gradients of a sample may depend on an episode."""
    assumes: tuple[str, ...] = ()
    gaps: tuple[str, ...] = (_RAW_POLICIES,)
    """For the privacy statement."""

    @property
    def end_to_end(self) -> bool:
        """The guarantee is for the whole run, so no statistic of the raw data may steer it."""
        return self.noises_rewards or self.samples_episodes

    @property
    def has_noise(self) -> bool:
        return self.budgets_releases or self.end_to_end


MODES = {
    "none": Mode(("none", "release", "reward", "sgd")),
    "release": Mode(("release", "reward", "sgd"), budgets_releases=True),
    "reward": Mode(
        ("reward",),
        budgets_releases=True,
        noises_rewards=True,
        assumes=(_PUBLIC_SHAPES,),
        gaps=(
            "Observations and actions have no noise. Where the reward follows from them, as in "
            "the drone task, noising it hides nothing; nor does it from an agent that is paid the "
            "same reward. Rewards of several steps add their epsilons, as do agents' own rewards "
            "that one event decides.",
            _RAW_POLICIES,
        ),
    ),
    "sgd": Mode(
        ("sgd",),
        samples_episodes=True,
        assumes=(
            "Neighbouring data sets differ in one having a blank where the other has an episode.",
            _PUBLIC_SHAPES,
        ),
        gaps=(
            "DP-SGD gives no guarantee against teammates. An episode's effect on later episodes "
            "through the world is not counted, and someone who appears in several episodes has a "
            "weaker guarantee.",
        ),
    ),
}


def mode_of(config: Config) -> Mode:
    return MODES[config.privacy.dp]
