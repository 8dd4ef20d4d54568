"""The plots of docs/performance.md."""

from pathlib import Path
from statistics import median

from matplotlib import rc_context
from matplotlib.figure import Figure

from .growth import Costs
from .modes import Latencies

OURS, OTHERS = "#1f5fa8", "#9aa3ad"


def page_load(path: Path, pages: dict[str, dict[str, list[float]]]) -> None:
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    panels = figure.subplots(1, len(pages), sharex=True, sharey=True)
    for axes, (page, times) in zip(panels, pages.items(), strict=True):
        middles = [median(seconds) for seconds in times.values()]
        spans = list(zip(middles, times.values(), strict=True))
        errors = [[m - min(s) for m, s in spans], [max(s) - m for m, s in spans]]
        colours = [OURS if "BlindBox" in name else OTHERS for name in times]
        bars = axes.barh(list(times), middles, xerr=errors, color=colours)
        axes.bar_label(bars, fmt="%.2f", padding=4)
        axes.set(title=f"The {page} page", xlabel="Load time, s")
        axes.margins(x=0.15)
    panels[0].invert_yaxis()
    save(figure, path)


def rule_count(path: Path, costs: Costs) -> None:
    names = list(next(iter(costs.values())))
    figure = Figure(figsize=(11, 2.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
        axes.plot(list(costs), [cost[name] for cost in costs.values()], "o-", color=OURS)
        axes.set(title=name, xlabel="Rules", xlim=(0, None), ylim=(0, None))
    save(figure, path)


def chain_latency(path: Path, latencies: Latencies) -> None:
    figure = Figure(figsize=(9, 2.6), layout="constrained")
    for axes, (name, times) in zip(figure.subplots(1, 2), latencies.items(), strict=True):
        axes.vlines(
            list(times),
            [min(each) for each in times.values()],
            [max(each) for each in times.values()],
            OTHERS,
        )
        axes.plot(list(times), [median(each) for each in times.values()], "o-", color=OURS)
        axes.set(title=f"{name}, ms", xlabel="Functions in the chain", ylim=(0, None))
    save(figure, path)


def save(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None})
