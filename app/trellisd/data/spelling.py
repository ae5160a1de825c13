"""Telling a misspelt key from the name of another sensor."""

import re
from collections.abc import Iterable
from functools import lru_cache

_SEPARATORS = re.compile(r"[\s_.-]")
_LONGEST_CACHED = 100


def find_slip(absent: Iterable[str], unknown: Iterable[object]) -> tuple[str, str] | None:
    """An `absent` feature, and the `unknown` key that looks like a mistake for it."""
    for name in absent:
        for key in map(str, unknown):
            if abs(len(key) - len(name)) < 8:
                judge = _remembered if len(name) < _LONGEST_CACHED else _is_slip
                if judge(key, name):
                    return name, key
    return None


def _is_slip(key: str, name: str) -> bool:
    """Another case or separator, or one letter swapped with the next, added, dropped or mistyped.

    Names differ on purpose in their digits (temp1, temp2), and in a letter at the edge of a word
    (acc_x, acc_y). Very short ones cannot be judged.
    """
    key, name = key.strip().casefold(), name.strip().casefold()
    if re.findall(r"\d+", key) != re.findall(r"\d+", name):
        return False
    if _SEPARATORS.sub("", key) == _SEPARATORS.sub("", name):
        return True
    short, long = sorted((key, name), key=len)
    at = next((at for at, letter in enumerate(short) if letter != long[at]), len(short))
    if len(long) < 3:
        return False
    if len(short) < len(long):
        return short[at:] == long[at + 1 :]
    if short[at : at + 2] == long[at : at + 2][::-1] and short[at + 2 :] == long[at + 2 :]:
        return True
    inside = 0 < at < len(long) - 1 and long[at - 1 : at + 2].isalpha()
    return inside and len(long) > 4 and short[at + 1 :] == long[at + 1 :]


_remembered = lru_cache(4096)(_is_slip)
