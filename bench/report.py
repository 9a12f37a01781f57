"""Prints each section's measurements as tables, and the status of each target."""

from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from bench import targets
from bench.results import BASELINE, INPUT_READ, MEMORY_LIMIT, Measurement, RunResults

_REFERENCES = (BASELINE, MEMORY_LIMIT, INPUT_READ)
_LEGEND = """\
Times are in ms. The ratio beside a time is its speedup over the baseline; in a table without a
baseline, it is the time divided by the memory limit. The memory limit is libc's time to read and
write as many bytes as the first candidate does, and `/ limit` divides that candidate's time by it.
C++ is the bare engine. Engine, local and TCP are sp.Engine, Client.local() and Client, from Python.
Engines and baselines have one thread unless stated, and servers have all cores. A result has 32-bit
ids and 8-bit lengths where they fit, unless it is `full width`.
A shape is keys x samples, row length, and id type < table size. A log is columns x samples, then
each type's column count and [mean list length]."""


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Left-aligns the first and last columns. Omits empty columns between them."""
    if not (body := list(rows)):
        return
    first, *middle, last = zip(header, *body, strict=True)
    columns = [first, *(column for column in middle if any(column[1:])), last]
    first_width, *widths, _ = (max(map(len, column)) for column in columns)
    print()
    for name, *cells, text in zip(*columns, strict=True):
        print("  ".join([name.ljust(first_width), *map(str.rjust, cells, widths), text]).rstrip())


def _format_milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{4 if seconds < 1e-4 else 3 if seconds < 1e-2 else 1}f}"


def _compute_ratio(measurement: Measurement, candidate: str) -> float:
    if BASELINE in measurement.seconds:
        return measurement.compute_speedup(candidate)
    return measurement.seconds[candidate] / measurement.seconds[MEMORY_LIMIT]


def _print_times(candidates: Sequence[str], measurements: Sequence[Measurement]) -> None:
    def format_row(measurement: Measurement) -> list[str]:
        seconds = measurement.seconds
        has_both = BASELINE in seconds and MEMORY_LIMIT in seconds
        return [
            measurement.case,
            *(
                f"{_format_milliseconds(seconds[name])} {_compute_ratio(measurement, name):6.2f}x"
                for name in candidates
            ),
            *(
                _format_milliseconds(seconds[name]) if name in seconds else ""
                for name in _REFERENCES
            ),
            f"{seconds[candidates[0]] / seconds[MEMORY_LIMIT]:.2f}" if has_both else "",
            measurement.baseline_name,
        ]

    header = ["case", *candidates, *_REFERENCES, "/ limit", ""]
    rows = list(map(format_row, measurements))
    if len(rows) > 1:
        means = [
            f"{geometric_mean(_compute_ratio(each, name) for each in measurements):.2f}x"
            for name in candidates
        ]
        rows.append(["geometric mean", *means, *[""] * (len(header) - len(means) - 1)])
    _print_table(header, rows)


def print_environment(run: RunResults) -> None:
    description = "; ".join(f"{name}: {value}" for name, value in run.environment.items())
    print(f"{description}\n\n{_LEGEND}", flush=True)


def print_section(name: str, description: str, measurements: Sequence[Measurement]) -> None:
    """Prints one table for each set of candidates, and then the figures other than times."""
    print(f"\n== {name}: {description}")
    tables: dict[tuple[str, ...], list[Measurement]] = {}
    for measurement in measurements:
        if candidates := tuple(each for each in measurement.seconds if each not in _REFERENCES):
            tables.setdefault(candidates, []).append(measurement)
    for candidates, rows in tables.items():
        _print_times(candidates, rows)
    figures = (figure for measurement in measurements for figure in measurement.figures.items())
    _print_table(
        ["figure", "value", ""], ([label, f"{value:,.2f}", ""] for label, value in figures)
    )


def _format_target(target: targets.Target) -> list[str]:
    bounds = {"mean >=": target.min_mean, "each >=": target.minimum, "each <=": target.maximum}
    return [
        target.name,
        ", ".join(f"{label} {bound:g}{target.unit}" for label, bound in bounds.items() if bound),
        "met" if target.is_met else "MISSED",
        str(len(target.scores)),
        f"{target.mean:.2f}{target.unit}",
        f"{target.worst_score.value:.2f}{target.unit}",
        target.worst_score.case,
    ]


def print_targets(run: RunResults) -> None:
    if not (evaluated := targets.evaluate_targets(run)):
        return
    print(f"\n== targets, with seed {run.environment['seed']}")
    _print_table(
        ["target", "measured", "case that misses it"],
        (
            [target.name, f"{score.value:.2f}{target.unit}", score.case]
            for target in evaluated
            for score in target.missed_scores
        ),
    )
    header = ["target", "required", "", "cases", "geometric mean", "worst", "worst case"]
    _print_table(header, map(_format_target, evaluated))
