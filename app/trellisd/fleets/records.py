"""How a device is held: one *head* of numbers, and a few rows.

Its rows are in order of time. First come the committed ones that are still needed, to know a
repeat or for a score to look back on, and then those that wait. A change here is a change of the
stored format.
"""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from trellisd.compiled import Matrix, OutFloats, OutMatrix, OutSizes, Sizes, inline

# A *stamp* is a time as it was given: its JSON text, padded with zeros to whole columns.
STAMP_COLUMNS = 6  # at most

# The columns of a row. After the features and covariates, the rest hold its stamp.
TIME = 0  # in seconds
ARRIVED = 1  # by the server's clock
VALUES = 2

# The columns of a head. Those from ANCHOR on depend on the model; see `HeadLayout`.
STATE = 0  # of the last commit, or -1
GUESS = 1  # the best state at the newest row, or -1
NODE = 2  # of the last commit, or -1 if the next row begins a sequence
COMMITTED = 3  # how many of its rows are
FLOOR = 4  # a row before this time is late
OLDEST = 5  # the first arrival among the waiting rows, or infinity
HEARD = 6  # its last sign of life, by a clock that stands still during an outage
OFFLINE = 7
READINGS = 8
LATE = 9
SINCE = 10  # the stamp of the first reading in STATE
ANCHOR = SINCE + STAMP_COLUMNS  # Viterbi's row at the last commit


class HeadLayout(NamedTuple):
    """Where each part after ANCHOR begins. Each ends where the next begins."""

    alpha: int  # the forward sums at the last commit, with `confidence`
    covariates: int  # those in force at the last commit
    watch: int
    width: int

    def fresh(self) -> OutFloats:
        head = np.zeros(self.width)
        head[[STATE, GUESS, NODE, FLOOR, OLDEST]] = -1, -1, -1, -np.inf, np.inf
        head[self.covariates : self.watch] = np.nan
        return head


class Held(NamedTuple):
    """Some devices, side by side. Device g has `counts[g]` of the rows, from `starts[g]` on."""

    heads: OutMatrix
    rows: OutMatrix
    starts: OutSizes
    counts: OutSizes

    def only(self, chosen: Any) -> Held:
        return Held(self.heads[chosen], self.rows, self.starts[chosen], self.counts[chosen])


def starts_of(counts: Sizes) -> OutSizes:
    """Of spans that lie end to end."""
    return counts.cumsum() - counts


@inline
def copy_row(source: Matrix, at: int, target: OutMatrix, to: int) -> None:
    """`target` may have wider stamps."""
    for column in range(source.shape[1]):
        target[to, column] = source[at, column]
    for column in range(source.shape[1], target.shape[1]):
        target[to, column] = 0.0


def write_stamps(lines: bytes) -> Matrix:
    """From the JSON of each time, on a line of its own."""
    texts = np.array(lines.split(b"\n")[:-1], np.bytes_)
    columns = -(-texts.itemsize // 8)
    return texts.astype(f"S{8 * columns}").view(np.float64).reshape(-1, columns)


def read_stamps(stamps: Matrix) -> list[Any]:
    """A stamp of zeros gives None."""
    texts = np.ascontiguousarray(stamps).view(f"S{8 * stamps.shape[1]}").ravel().tolist()
    times: list[Any] = msgspec.json.decode(b"[%b]" % b",".join([t or b"null" for t in texts]))
    return times


def are_text(stamps: Matrix) -> Any:
    """A mask of the times that were given as text."""
    return stamps[:, :1].copy().view(np.uint8)[:, 0] == ord('"')
