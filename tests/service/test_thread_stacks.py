"""A call that fails leaves no thread's stack behind, even while its error is held."""

import asyncio
from contextlib import closing

import psutil
import pytest

from tests.fleets.plain_fleet import LEVELS
from trellisd.errors import NotFound
from trellisd.fleets import Definition
from trellisd.service.threads import Threads
from trellisd.store import FleetStore

CALLS = {
    "on a fleet's thread": lambda store: store.get("absent"),
    "in a transaction": lambda store: store.events("absent"),
    "beside the loop": lambda _: Threads(1).run(int, "x"),
}


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux tells the size of a process's data")
@pytest.mark.parametrize("where", CALLS)
def test_failures_keep_no_stacks(tmp_path, where):
    async def growth(store):
        await store.put("f", Definition.from_dict({"model": LEVELS, "lag": 1}))
        before, errors = psutil.Process().memory_info().data, []
        for _ in range(100):
            with pytest.raises((NotFound, ValueError)) as error:
                await CALLS[where](store)
            errors.append(error)
        return psutil.Process().memory_info().data - before

    with closing(FleetStore(f"sqlite:///{tmp_path}/f.db", timeout=60)) as store:
        assert asyncio.run(growth(store)) < 400 << 20  # a stack for each would be 800 MiB
