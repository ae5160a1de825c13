"""Telling many short sequences from the steps of one, whose outer brackets were left out."""

from typing import Any

import numpy as np

from trellisd.checks import is_list
from trellisd.compiled import Floats, Matrix
from trellisd.data import Series
from trellisd.errors import InvalidRequest


def check_width(sequences: Any, width: int) -> None:
    """Refuse a first sequence that is one reading of `width` values."""
    first = sequences[0]
    if type(first) is list and len(first) == width > 1:
        kinds = set(map(type, first)) - {type(None)}
        if kinds and kinds <= {str, int, float}:
            raise InvalidRequest(
                f"sequences[0] is one reading of {width} values, not a list of readings. "
                "Brackets are missing around the steps: sequences=[steps]."
            )


def check_order(series: Series, sequences: Any) -> None:
    """Refuse many sequences of a few numbers each, if each is like the one before.

    Separate sequences are not, unless they are the pieces of a long one.
    """
    count, length = len(sequences), len(sequences[0])
    if count < 30 or not 1 < length <= 8 or set(series.lengths or ()) != {length}:
        return
    if not series.columns.numeric or series.columns.width > 1 or is_list(sequences[0][0]):
        return
    rows = series.values.reshape(count, length)
    if _serial_correlations(rows).max() > 4.5 / count**0.5 and not _are_pieces(rows):
        raise InvalidRequest(
            f"The {count} sequences of {length} numbers look like the steps of one sequence, with "
            "brackets missing: sequences=[steps]. If they really are sequences, name their one "
            'feature in the emission\'s "features".'
        )


def _serial_correlations(rows: Matrix) -> Floats:
    """Of each column with itself one row on, by which side of its median the values lie."""
    signs = np.nan_to_num(np.sign(rows - np.median(np.nan_to_num(rows), axis=0)))
    signs -= signs.mean(axis=0)
    found: Floats = (signs[1:] * signs[:-1]).sum(axis=0) / np.maximum((signs**2).sum(axis=0), 1)
    return found


def _are_pieces(rows: Matrix) -> bool:
    """Whether the rows, end to end, read as the values of one sensor.

    Then the columns are alike, and of two rows in turn the ends that meet lie closer than the ends
    that do not. Among the columns of several sensors, both pairs are one step apart.
    """
    low, middle, high = np.nanquantile(rows.clip(-1e100, 1e100), [0.01, 0.5, 0.99])
    rows = (np.where(np.isnan(rows), middle, rows).clip(low, high) - low) / (high - low or 1)
    quantiles = np.sort(rows, axis=0)
    alike = quantiles.std(axis=1).mean() < 0.15 * rows.std()
    closer = (rows[1:, -1] - rows[:-1, 0]) ** 2 - (rows[1:, 0] - rows[:-1, -1]) ** 2
    return bool(alike and closer.sum() > 2.5 * np.linalg.norm(closer))
