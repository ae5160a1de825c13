"""What the text of one cell means."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass

MISSING = frozenset(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan"])
MISSING_NUMBERS = {word.lower() for word in MISSING} | {"null", "none"}
SPREADSHEET_ERROR = re.compile(r"#\S+[!?]|#N/?[A-Z]|#{3,}|Err:\d{3}")  # in any language
_FAILURES = ("unavailable", "unknown")  # what home automation logs for a silent sensor
_TIME = re.compile(
    r"\d+([-/.])\d+\1\d+|\d+:\d\d|\d{4}-\w?\d|\d\d?[- ][^\W\d]{3,9}[- ]\d\d|\w{3,9} \d\d?, \d{4}"
)
_SPACES = " '\u00a0\u202f"
_SIGNS = str.maketrans("\u2212\uff0d\uff0b\uff0e\uff0c", "--+.,")  # typeset and full-width
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d?\d?(?:[{other}{_SPACES}]\d\d\d)+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[-+]?\d+)?|[-+]?inf(?:inity)?"
    )
    for mark, other in (".,", ",.")
}
NUMBER = "|".join(spelling.pattern for spelling in _SPELLINGS.values())
_PLAIN = {mark: str.maketrans(mark, ".", other + _SPACES) for mark, other in (".,", ",.")}


def tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


def fold(name: str) -> str:
    """The form in which column names are compared."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def values_of(cell: str) -> dict[str, float]:
    """The number that `cell` spells under each decimal mark. Empty if it is no number."""
    text = cell.strip().lower().translate(_SIGNS)
    marks = (mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(text))
    return {mark: float(text.translate(_PLAIN[mark])) for mark in marks}


def is_time(cell: str) -> bool:
    """Whether it starts as a date or a time of day does, in any country's order."""
    return bool(_TIME.match(cell.strip())) and not values_of(cell)


def is_value(cell: str) -> bool:
    return bool(values_of(cell)) or is_time(cell)


def is_gap(cell: str) -> bool:
    """Whether it says that there is no reading."""
    text = cell.strip()
    known = text.lower() in MISSING_NUMBERS or text.lower() in _FAILURES
    return known or bool(SPREADSHEET_ERROR.fullmatch(text))


def is_word(cell: str) -> bool:
    """Whether it has no digit, and so is no mistyped number."""
    return not any(map(str.isdigit, cell))


def mostly(test: Callable[[str], object], cells: Iterable[str]) -> bool:
    """Whether at least half of the cells that are no gaps pass the test."""
    passed = [bool(test(cell)) for cell in cells if not is_gap(cell)]
    return 2 * sum(passed) >= len(passed) > 0


@dataclass(frozen=True)
class Decimals:
    """A file's decimal mark. Only a mark that the user `stated` settles what 1,234 groups."""

    mark: str = "."
    stated: bool = False

    def number(self, cell: str) -> float | None:
        """NaN if missing, and None for text. The ValueError completes "The cell ..."."""
        if cell.strip().lower() in MISSING_NUMBERS:
            return math.nan
        values = values_of(cell)
        if not values:
            return None
        if len(set(values.values())) == 1:
            return values.popitem()[1]
        if self.stated or self.mark in cell.translate(_SIGNS):
            return values[self.mark]
        raise ValueError(
            f"could be {values['.']:g} or {values[',']:g}. "
            "Save numbers without thousands marks, or give the decimal mark with --decimal"
        )
