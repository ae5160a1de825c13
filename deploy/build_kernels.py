"""The build hook that puts compiled kernels into a wheel. `HATCH_BUILD_HOOKS_ENABLE=1` turns it on.

It compiles for every level of CPU, or for the one that `NUMBA_CPU_NAME` names. Nothing compiled
here is run, so the builder's own CPU may lack a level.
"""

import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

APP = Path(__file__).parents[1] / "app"
COMPILE = """
from trellisd.service.jobs.template import import_kernels
print(*import_kernels().cached_files(), sep="\\n")
"""


def compile_for(level: str) -> list[str]:
    """Gives the files, which lie in the builder's own cache, so a second build is quick."""
    env = os.environ | {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": "", "PYTHONUTF8": "1"}
    command = [sys.executable, "-B", "-c", COMPILE]
    return subprocess.check_output(command, cwd=APP, env=env, encoding="utf-8").splitlines()


class Kernels(BuildHookInterface):
    def initialize(self, _: str, build_data: dict) -> None:
        levels = runpy.run_path(str(APP / "trellisd/compiled/levels.py"))["LEVELS"]
        if (chosen := os.environ.get("NUMBA_CPU_NAME")) in levels:
            levels = [chosen]
        self.app.display_waiting(f"Compiling for {', '.join(levels)}, which takes some minutes")
        with ThreadPoolExecutor() as compilers:
            for files in compilers.map(compile_for, levels):
                for file in files:
                    build_data["force_include"][file] = f"trellisd/compiled/built/{Path(file).name}"
        # Any other release would ignore the kernels, and compile its own.
        build_data["dependencies"] += [f"{name}=={version(name)}" for name in ("llvmlite", "numba")]
