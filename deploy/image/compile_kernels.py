"""`python compile_kernels.py FOLDER`: fill a kernel cache for each CPU level that `trellisd` picks.

Nothing compiled here is run, so the builder's own CPU may lack a level.
"""

import os
import platform
import subprocess
import sys

LEVELS = ["x86-64-v2", "x86-64-v3", "x86-64-v4"] if platform.machine() == "x86_64" else ["generic"]
COMPILE = "from trellisd.service.jobs.template import load; load()"  # as a starting server does


def start(level: str, folder: str) -> subprocess.Popen[bytes]:
    target = {
        "NUMBA_CPU_NAME": level,
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": os.path.join(folder, level),
    }
    return subprocess.Popen([sys.executable, "-c", COMPILE], env=os.environ | target)


if __name__ == "__main__":
    compilers = [start(level, sys.argv[1]) for level in LEVELS]
    sys.exit(any(compiler.wait() for compiler in compilers))
