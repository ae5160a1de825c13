"""Imported by the process that job processes are forked from, so that they start warm."""

import gc
import signal

# Ctrl-C during a first compile should end it without a traceback.
signal.signal(signal.SIGINT, signal.SIG_DFL)

from trellisd import learning  # noqa: E402, F401
from trellisd.compiled import warm  # noqa: E402
from trellisd.service import job_process  # noqa: E402, F401

warm()
gc.freeze()
