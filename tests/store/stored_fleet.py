"""The calls that made format-2.db: a snapshot with devices, and then every kind of log entry.

`python -m tests.store.stored_fleet FILE` makes such a file in the present format.
"""

import asyncio
import sys

from tests.fleets.plain_fleet import LEVELS, row
from trellisd.fleets import Definition
from trellisd.fleets.entries import Pause
from trellisd.fleets.snapshots import write_pieces
from trellisd.store import FleetStore
from trellisd.store.database import Database
from trellisd.store.fleets import history
from trellisd.store.fleets.replica import Replica

FIELDS = {"model": LEVELS, "lag": 3, "min_duration": 2, "confidence": True, "max_wait": 1e6}


def rows(first, end):
    levels = [0, 0, 0, 2, 2.5, None, 2, 4, 4, 4, 2, 2]
    return [
        row(f"2026-01-01T00:{t:02}:00Z", levels[(t + shift) % 12], device)
        for t in range(first, end)
        for shift, device in enumerate(["a", "é/b", "gone"])
    ]


async def write(url):
    store, database = FleetStore(url), Database(url, 60)
    replica = Replica(database, "f")
    await store.put("f", Definition.from_dict(FIELDS))
    await store.take("f", rows(0, 10))
    pieces = list(write_pieces(replica.current()))
    history.write_snapshot(database, "f", replica.place, pieces)
    await store.take("f", rows(10, 15))
    await store.flush("f")
    await store.take("f", rows(15, 20))
    replica.write(lambda engine, now: [Pause(5), engine.due(now + 2e6)])
    await store.take("f", rows(20, 25))
    await store.forget("f", "gone")
    await store.put("f", Definition.from_dict(FIELDS | {"max_wait": None}))
    await store.cursor("f", "c", "holder", 0, "4")


if __name__ == "__main__":
    asyncio.run(write(f"sqlite:///{sys.argv[1]}"))
