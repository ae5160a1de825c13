"""The names under which things are stored."""

import re
import unicodedata

import msgspec

from trellisd.errors import InvalidRequest, shown

_JOINERS = "\u200c\u200d"  # part of the spelling of words in Persian and Sinhala


def is_name(name: str) -> bool:
    """Many scripts write vowels and tones as marks on a letter, which `\\w` leaves out."""
    return bool(len(name) <= 128 and re.match(r"\w", name)) and all(
        each in _JOINERS or unicodedata.category(each).startswith("M")
        for each in re.findall(r"[^\w.-]", name)
    )


def check_name(name: str, what: str) -> None:
    if not is_name(name):
        raise InvalidRequest(
            f"{shown(name)} cannot name {what}. Use up to 128 letters, digits, '_', '.' and "
            "'-', and start with none of the last two."
        )


def unescaped(name: str) -> str:
    """Undoes `engines.storable`. No name has a backslash or a quote of its own."""
    return msgspec.json.decode(f'"{name}"', type=str)
