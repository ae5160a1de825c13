"""Imported by the process that job processes are forked from, so that they start warm."""

import gc
import os
import signal
from importlib import import_module

_SERVER = os.getppid()


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server decides when jobs end
    # A first compile is long, and should not outlive the server.
    signal.signal(signal.SIGALRM, lambda *_: os.getppid() == _SERVER or os._exit(0))
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
    gc.set_threshold(100_000)  # loading makes many objects, and little garbage
    for module in ("service.jobs.process", "learning", "tuning"):
        import_module(f"trellisd.{module}")
    import_module("trellisd.compiled").warm(backward=True)  # the server goes forward
    gc.freeze()
    signal.setitimer(signal.ITIMER_REAL, 0)


_prepare()
