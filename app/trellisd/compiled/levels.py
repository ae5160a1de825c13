"""The levels of CPU that kernels can be built for in advance, and those that this CPU runs."""

import platform

from llvmlite import binding as llvm
from numba.core import config

# What each level of the x86-64 psABI adds to the one before, in LLVM's words.
_X86 = {
    "x86-64-v2": "cx16 sahf popcnt crc32 sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}
LEVELS = _X86 if platform.machine().lower() in ("x86_64", "amd64") else {"generic": ""}


def usable_levels() -> list[str]:
    """Best first. Numba's own settings for the CPU narrow the choice."""
    if config.CPU_FEATURES:
        return []
    has, levels = llvm.get_host_cpu_features(), list[str]()
    for level, needs in LEVELS.items():
        if not all(has.get(feature) for feature in needs.split()):
            break
        levels.insert(0, level)
    return [level for level in levels if config.CPU_NAME in (None, level)]
