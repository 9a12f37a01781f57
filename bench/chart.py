"""Plots the speedups on the named workloads as one self-contained image."""

from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt

from bench.results import CPP, ENGINE, ENGINE_FROM_POLARS, LOCAL, TCP, RunResults


class _Bar(NamedTuple):
    label: str
    case: str
    candidate: str


# Maps a group's title and section to its bars.
_GROUPS = {
    ("Logged columns to shards from Python, against Polars and FBGEMM", "columns"): (
        _Bar("pyarrow table to 8 shards", "string log into 8", ENGINE),
        _Bar("Polars frame to 8 shards", "string log into 8", ENGINE_FROM_POLARS),
        _Bar("pyarrow table to 64 shards", "string log into 64", ENGINE),
    ),
    ("Ids to shards in C++, against FBGEMM", "partition"): (
        _Bar("One-hot, 8 blocks", "block into 8: one-hot", CPP),
        _Bar("Multi-hot, 8 blocks", "block into 8: multi-hot", CPP),
        _Bar("Multi-hot, 64 blocks", "block into 64: multi-hot", CPP),
        _Bar("Multi-hot, modulo 8", "modulo into 8: multi-hot", CPP),
    ),
    ("Multi-hot to 8 shards through a server, against FBGEMM in-process", "service"): (
        _Bar("Python, same host", "block into 8: multi-hot", LOCAL),
        _Bar("Python, TCP", "block into 8: multi-hot", TCP),
    ),
    ("Dedup in C++, against the best of NumPy, torch and Polars", "dedup"): (
        _Bar("Logged sessions", "dedup: logged sessions", CPP),
    ),
}
_COLORS = ("#2a9d6f", "#2f81d9", "#d9822b", "#9a6fd0")
# The background is transparent, so this grey must be legible on both white and black pages.
_TEXT_COLOR = "#767d86"


def _find_speedups(run: RunResults, section: str, bars: tuple[_Bar, ...]) -> dict[str, float]:
    measurements = {each.case: each for each in run.sections.get(section, ())}
    return {
        bar.label: measurements[bar.case].compute_speedup(bar.candidate)
        for bar in bars
        if bar.case in measurements and bar.candidate in measurements[bar.case].seconds
    }


def draw_chart(run: RunResults, path: Path) -> None:
    groups = {
        title: speedups
        for (title, section), bars in _GROUPS.items()
        if (speedups := _find_speedups(run, section, bars))
    }
    if not groups:
        sections = ", ".join(section for _, section in _GROUPS)
        raise SystemExit(f"bench: --chart needs a named case from one of the sections {sections}")

    plt.rc("svg", hashsalt="sparseprep")  # Makes the SVG output deterministic.
    plt.rc("text", color=_TEXT_COLOR)
    bar_counts = list(map(len, groups.values()))
    figure, grid = plt.subplots(
        len(groups),
        sharex=True,
        squeeze=False,
        height_ratios=bar_counts,
        figsize=(8.5, 0.6 + 0.4 * len(groups) + 0.32 * sum(bar_counts)),
        layout="constrained",
    )
    for (axes,), (title, speedups), color in zip(grid, groups.items(), _COLORS, strict=False):
        bars = axes.barh(list(speedups), list(speedups.values()), 0.75, color=color)
        axes.bar_label(bars, fmt="%.1fx", padding=4, color=color, weight="bold")
        # The line marks the baseline. Each bar has a label, so the axis needs no other ticks.
        axes.axvline(1, color=_TEXT_COLOR, linewidth=0.8, linestyle=":")
        axes.set_xticks([1], ["baseline"])
        axes.set_ylim(len(speedups) - 0.5, -0.5)
        axes.set_title(title, loc="left", size=10, weight="bold", color=_TEXT_COLOR)
        axes.margins(x=0.1)
        axes.tick_params(length=0, labelcolor=_TEXT_COLOR)
        axes.set_frame_on(False)
    machine = f"{run.environment['CPU']}, {run.environment['vector target']}"
    figure.supxlabel(f"Speedup on one thread; a server has all cores. {machine}.", size=9)
    figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
