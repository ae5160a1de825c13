import asyncio
import threading
import time

from trellisd.service.threads import Threads, taking_turns


def test_a_thread_that_pauses_inside_a_lock_does_not_deadlock_the_loop():
    lock, holding = threading.Lock(), threading.Event()

    def work():
        with lock:
            holding.set()
            until = time.thread_time() + 0.002
            while time.thread_time() < until:
                pass
        return "done"

    async def main():
        running = asyncio.create_task(
            Threads(1).run(taking_turns, work, asyncio.get_running_loop())
        )
        await asyncio.sleep(0)
        assert holding.wait(30)
        assert lock.acquire(timeout=30)
        return await running

    assert asyncio.run(main()) == "done"
