"""`python -m benchmarks [SUITE ...]`: check that answers agree, then print measured ratios."""

import argparse
from collections.abc import Iterator
from importlib import import_module

from benchmarks.saved import show

SUITES = [
    "decoders",
    "features",
    "lists",
    "models",
    "fitting",
    "auto",
    "timed",
    "wire",
    "files",
    "tables",
    "growth",
    "bridges",
    "unusual",
    "spark",
    "startup",
]


def table(suite: str) -> Iterator[str]:
    yield "| Work | trellisd | Beside | Ratio | Target |\n|---|---|---|---|---|"
    for row in import_module(f"benchmarks.{suite}").rows():
        ratio = target = ""
        if row.ratio is not None:
            ratio = f"{row.ratio:,.{2 if row.ratio < 2 else 1 if row.ratio < 20 else 0}f}x"
        if row.target is not None:
            target = f"{'at most ' * row.at_most}{row.target:,g}x{', **missed**' * row.missed}"
        yield f"| {row.work} | {row.ours} | {row.beside} | {ratio} | {target} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", choices=SUITES, help="by default all")
    parser.add_argument("--save", action="store_true", help="keep each table in results/")
    options = parser.parse_args()
    for suite in options.suites or SUITES:
        show(suite, table(suite), options.save)


main()
