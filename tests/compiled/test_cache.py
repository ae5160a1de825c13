"""Each run is a fresh process, with its own modules and its own cache."""

import os
import subprocess
import sys

import pytest

KERNELS = """
import settings
from settings import LOWEST
from trellisd.compiled import kernel, routine

def scaler(factor):
    @routine
    def scale(x: float):
        return factor * x
    return scale

scale = scaler(settings.FACTOR)

@kernel
def clip(x: float):
    return max(x, LOWEST)

@kernel
def outer(x: float):
    return scale(clip(x)) + settings.OFFSETS[1]
"""
RUN = """
from kernels import clip, outer
print(outer(-100.0), sum(len(each.stats.cache_misses) for each in (clip, outer)))
"""


@pytest.fixture
def run(tmp_path):
    """Gives the kernel's answer, and how many kernels had to be compiled."""
    (tmp_path / "kernels.py").write_text(KERNELS)

    def run(lowest=-1.0, factor=2.0, offset=0.5):
        constants = f"LOWEST, FACTOR, OFFSETS = {lowest}, {factor}, (0.0, {offset})"
        (tmp_path / "settings.py").write_text(constants)
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", RUN]
        answer, compiled = subprocess.check_output(command, cwd=tmp_path, env=env).split()
        return float(answer), int(compiled)

    return run


def test_a_constant_from_another_module_is_part_of_the_key(run):
    assert run() == (-1.5, 2)
    assert run(lowest=-3.0) == (-5.5, 2)
    assert run(factor=4.0) == (-3.5, 1)
    assert run(offset=0.25) == (-1.75, 1)


def test_a_damaged_file_is_a_miss_and_is_mended(run, tmp_path):
    run()
    files = sorted(f for f in (tmp_path / "cache").rglob("*") if f.is_file() and f.stat().st_size)
    for file in files:
        file.write_bytes(b"")
    assert run() == (-1.5, 2)
    files[0].unlink()
    assert run() == (-1.5, 1)  # the cached caller finds a callee that was compiled anew
    for file in files:
        whole = file.read_bytes()
        file.write_bytes(whole[:1000] + bytes(len(whole) - 2000) + whole[-1000:])
    assert run() == (-1.5, 2)
    assert run() == (-1.5, 0)
