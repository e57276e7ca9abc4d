"""The committee study's tables and plots."""

from pathlib import Path

from matplotlib.figure import Figure

from ppmarl.studies.committee.metrics import CommitteeResult
from ppmarl.studies.reports import empty_folder, write_report
from ppmarl.tables import Table


def tables(result: CommitteeResult) -> list[Table]:
    s, summary = result.settings, result.summary
    sizes = [f"N={size}" for size in s.sizes]

    def by_fraction(title: str, key: str) -> Table:
        rows = [[voter, *(f"{x:.3f}" for x in row)] for voter, row in summary[key].items()]
        return Table(title, ["Voters", *(f"f={x:.2f}" for x in s.fractions)], rows)

    def by_curve(title: str, key: str) -> Table:
        rows = [
            [voter, strategy, *map(_cell, by_size.values())]
            for voter, by_strategy in summary[key].items()
            for strategy, by_size in by_strategy.items()
        ]
        return Table(title, ["Voters", "Liars", *sizes], rows)

    error = max(map(max, summary["standard_error"].values()))
    found = [
        by_fraction(
            f"Accuracy by Byzantine fraction (standard error up to {error:.4f})", "accuracy"
        )
    ]
    if result.undecided.any():
        found.append(by_fraction("Share of rounds with no decision", "undecided"))
    found.append(
        by_curve("Threshold: the fraction at which accuracy falls below a half", "threshold")
    )
    if rows := [[x, *map(_cell, row.values())] for x, row in summary["amplification"].items()]:
        fraction = s.fractions[result.amplified_at]
        title = f"Amplification: strategic against random liars at f={fraction:.2f}"
        found.append(Table(title, ["Voters", *sizes], rows))
    return [*found, by_curve("Resilience: the area under the accuracy curve", "resilience")]


def write(result: CommitteeResult, out: str | Path | None = None) -> Path:
    folder = empty_folder("committee", out)
    write_report(folder, result.summary, tables(result), {"accuracy.png": plot(result)})
    return folder


def plot(result: CommitteeResult) -> Figure:
    """A panel for each strategy: a line for each kind of voter, in a band from size to size."""
    s, curves = result.settings, result.accuracy.mean(axis=-1)
    width = 0.8 + 3.4 * len(s.strategies)
    # Fixed margins, as a layout engine would take longer than the whole grid.
    figure = Figure(figsize=(width, 3.4))
    margins = {"left": 0.7 / width, "right": 0.99, "bottom": 0.15, "top": 0.9, "wspace": 0.08}
    panels = figure.subplots(1, len(s.strategies), sharey=True, squeeze=False, gridspec_kw=margins)[
        0
    ]
    for axes, strategy, by_voter in zip(panels, s.strategies, curves.swapaxes(0, 1), strict=True):
        for index, (voter, by_size) in enumerate(zip(s.voters, by_voter, strict=True)):
            style = ("o-", "s-", "x--")[index % 3]
            axes.plot(s.fractions, by_size.mean(axis=0), style, markersize=4, label=voter)
            axes.fill_between(s.fractions, by_size.min(axis=0), by_size.max(axis=0), alpha=0.12)
        axes.axhline(0.5, color="gray", linestyle=":", linewidth=1)
        axes.set_title(f"{strategy} liars", parse_math=False, y=1)
        axes.set(xlabel="Byzantine fraction", ylim=(0, 1.02))
    panels[0].set_ylabel("Accuracy: mean and range over sizes")
    for text in panels[0].legend(frameon=False, loc="lower left").get_texts():
        text.set_parse_math(False)
    return figure


def _cell(value: float | None) -> str:
    return "none" if value is None else f"{value:.2f}"
