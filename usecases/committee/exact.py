"""The paper's grid with no sampling, from the exact distribution of tallies, beside ours."""

import itertools

import numpy as np

from ppmarl.studies.committee import CommitteeResult, CommitteeStudy

OPTIONS, QUALITY, MIMIC_LIES = 5, 0.6, 0.3
SAMPLES = {"majority": 1, "bayesian": 3, "cautious": 1}
EACH = np.eye(OPTIONS)


def honest_vote(truth, samples):
    """The chance of each option being the most observed, with ties split evenly."""
    seen, vote = QUALITY * EACH[truth] + (1 - QUALITY) / OPTIONS, np.zeros(OPTIONS)
    for draw in map(list, itertools.product(range(OPTIONS), repeat=samples)):
        counts = np.bincount(draw, minlength=OPTIONS)
        top = counts == counts.max()
        vote += seen[draw].prod() * top / top.sum()
    return vote


def lying_vote(truth, strategy):
    mimic = MIMIC_LIES * EACH[0] + (1 - MIMIC_LIES) * honest_vote(truth, 1)
    return {"random": EACH.mean(axis=0), "strategic": EACH[0], "mimicking": mimic}[strategy]


def chance_of_winning(truth, votes):
    """`votes` holds each seat's chances. The last option's tally is what the others leave."""
    chances = np.zeros((len(votes) + 1,) * (OPTIONS - 1))
    chances.flat[0] = 1
    for *vote, last in votes:
        chances = last * chances + sum(p * np.roll(chances, 1, i) for i, p in enumerate(vote))
    possible = chances.nonzero()
    tallies = np.array([*possible, len(votes) - sum(possible)])
    top = tallies == tallies.max(axis=0)
    return chances[possible] @ (top[truth] / top.sum(axis=0))


def accuracy(voter, strategy, size, fraction):
    """The liars favour option 0, and all other truths are alike."""
    liars = round(size * fraction)
    on_zero, otherwise = (
        chance_of_winning(
            truth,
            [lying_vote(truth, strategy)] * liars
            + [honest_vote(truth, SAMPLES[voter])] * (size - liars),
        )
        for truth in (0, 1)
    )
    return (on_zero + (OPTIONS - 1) * otherwise) / OPTIONS


if __name__ == "__main__":
    default, long = CommitteeStudy().run(), CommitteeStudy(rounds=20_000).run()
    s = default.settings
    grid = itertools.product(s.voters, s.strategies, s.sizes, s.fractions)
    exact = np.reshape([accuracy(*x) for x in grid], (*default.accuracy.shape[:-1], 1))
    results = {"exact": CommitteeResult(s, exact, 0 * exact), "1,000": default, "20,000": long}
    for voter, (name, result) in itertools.product(s.voters, results.items()):
        cells = [f"{x:.4f}" for x in result.summary["accuracy"][voter]]
        cells += [f"{x:.2f}" for x in result.summary["amplification"][voter].values()]
        print("|", " | ".join([voter, name, *cells]), "|")
    for result in (default, long):
        ours, theirs, errors = (
            np.array(list(x.summary[key].values()))
            for x, key in (
                (result, "accuracy"),
                (results["exact"], "accuracy"),
                (result, "standard_error"),
            )
        )
        print(f"Largest gap: {np.abs((ours - theirs) / errors).max():.1f} standard errors")
