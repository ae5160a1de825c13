"""What the text of one cell means."""

import math
import re
import unicodedata
from dataclasses import dataclass

MISSING = frozenset(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan"])
MISSING_NUMBERS = {word.lower() for word in MISSING} | {"null", "none"}
_SPACES = " '\u00a0\u202f"
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d?\d?(?:[{other}{_SPACES}]\d\d\d)+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[-+]?\d+)?|[-+]?inf(?:inity)?"
    )
    for mark, other in (".,", ",.")
}
_PLAIN = {mark: str.maketrans(mark, ".", other + _SPACES) for mark, other in (".,", ",.")}


def tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip())


def fold(name: str) -> str:
    """The form in which column names are compared."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def values_of(cell: str) -> dict[str, float]:
    """The number that `cell` spells under each decimal mark. Empty if it is no number."""
    text = cell.strip().lower().replace("\u2212", "-")
    marks = (mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(text))
    return {mark: float(text.translate(_PLAIN[mark])) for mark in marks}


@dataclass(frozen=True)
class Decimals:
    """A file's decimal mark. Only a mark that the user `stated` settles what 1,234 groups."""

    mark: str = "."
    stated: bool = False

    def number(self, cell: str) -> float:
        """NaN for a missing reading. The ValueError completes "The cell ..."."""
        if cell.strip().lower() in MISSING_NUMBERS:
            return math.nan
        values = values_of(cell)
        if not values:
            raise ValueError("is not a number. Mend it, or leave it empty if it is missing")
        if len(set(values.values())) == 1:
            return values.popitem()[1]
        if self.stated or self.mark in cell:
            return values[self.mark]
        raise ValueError(
            f"could be {values['.']:g} or {values[',']:g}. "
            "Save numbers without thousands marks, or give the decimal mark with --decimal"
        )
