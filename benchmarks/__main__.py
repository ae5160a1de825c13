"""`python -m benchmarks [SUITE ...]`: check that answers agree, then print measured ratios."""

import sys
from importlib import import_module

SUITES = [
    "decoders",
    "features",
    "models",
    "fitting",
    "auto",
    "timed",
    "wire",
    "files",
    "tables",
    "bridges",
    "unusual",
    "spark",
    "startup",
]


def main(suites: list[str]) -> None:
    if unknown := set(suites) - set(SUITES):
        sys.exit(f"No suite is named {unknown.pop()}. Choose from {', '.join(SUITES)}.")
    for suite in suites or SUITES:
        print(f"\n### {suite.capitalize()}\n")
        print("| Work | trellisd | Beside | Ratio | Target |\n|---|---|---|---|---|")
        for row in import_module(f"benchmarks.{suite}").rows():
            ratio = target = ""
            if row.ratio is not None:
                ratio = f"{row.ratio:,.{2 if row.ratio < 2 else 1 if row.ratio < 20 else 0}f}x"
            if row.target is not None:
                target = f"{'at most ' * row.at_most}{row.target:,g}x{', **missed**' * row.missed}"
            print(f"| {row.work} | {row.ours} | {row.beside} | {ratio} | {target} |", flush=True)


main(sys.argv[1:])
