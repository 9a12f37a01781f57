"""Times sparseprep beside FBGEMM, Polars and the memory limit, after checking each result."""

import argparse
import random
import re
import sys
from pathlib import Path

from bench import report
from bench.engine import EngineError
from bench.results import RunResults
from bench.runner import SECTIONS, run_sections


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog="Uses the build directory that contains $SPARSEPREP_BIN, by default build/release.",
    )
    add = parser.add_argument
    add(
        "--section",
        nargs="+",
        choices=SECTIONS,
        default=list(SECTIONS),
        metavar="NAME",
        help="run only these sections. "
        + "; ".join(f"{name}: {section.description}" for name, section in SECTIONS.items()),
    )
    add(
        "-k",
        dest="pattern",
        type=re.compile,
        default=re.compile(""),
        help="run the cases that match this regular expression, such as 'block into 8: multi'",
    )
    add(
        "--seed",
        type=int,
        default=random.randrange(10**6),
        help="seed of the generated shapes and logs (default: a random one, which is printed)",
    )
    add(
        "--shapes",
        type=int,
        default=8,
        metavar="N",
        help="number of generated shapes, and of logs of random size (default: %(default)s)",
    )
    add("--vector-target", help="the instruction set of the C++ engine, such as AVX2")
    add("--engine-only", action="store_true", help="time only the C++ engine where a case has it")
    add("--quick", action="store_true", help="take fewer samples")
    add("--json", type=Path, metavar="FILE", help="save the results in FILE after each section")
    add("--load", type=Path, metavar="FILE", help="report the results that --json saved in FILE")
    add("--chart", type=Path, metavar="FILE", help="plot the speedups, as .svg or .png")
    return parser.parse_args()


def _run_benchmarks(arguments: argparse.Namespace) -> None:
    if arguments.load:
        run = RunResults.load(arguments.load)
        report.print_environment(run)
        for name, measurements in run.sections.items():
            report.print_section(name, SECTIONS[name].description, measurements)
    else:
        run = run_sections(arguments)
    report.print_targets(run)
    if arguments.chart:
        # Imported here, because Matplotlib takes seconds to load.
        from bench.chart import draw_chart

        draw_chart(run, arguments.chart)
    if run.failed_cases:
        sys.exit("bench: these cases failed:\n" + "\n".join(run.failed_cases))


def main() -> None:
    try:
        _run_benchmarks(_parse_arguments())
    except (EngineError, OSError) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
