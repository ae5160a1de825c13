"""Fixed-lag decoding of many devices at once, with no I/O.

A device holds only its waiting readings, and Viterbi's row at its last commit. That is what a
stream resumes from. So each call resumes the stream of every device that it names, in one kernel,
and a row that comes out of order simply takes its place among the waiting ones.

    rows -> `reading` -> a batch -> `merging` -> `decoding`, `watch` -> `events`
                                        ^             |
                                        +- `devices` -+
"""

from trellisd.fleets.definition import Definition
from trellisd.fleets.fleet import Fleet

__all__ = ["Definition", "Fleet"]
