"""Each run is a fresh process, with its own modules and its own cache."""

import os
import platform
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

    def run(lowest=-1.0, factor=2.0, offset=0.5, first="", stderr=None, **env):
        constants = f"LOWEST, FACTOR, OFFSETS = {lowest}, {factor}, (0.0, {offset})"
        (tmp_path / "settings.py").write_text(constants)
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | env
        command = [sys.executable, "-B", "-c", first + RUN]
        printed = subprocess.check_output(command, cwd=tmp_path, env=env, stderr=stderr)
        answer, compiled = printed.split()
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


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_a_wheels_kernels_serve_only_what_they_were_built_for(run, tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CPU_NAME", raising=False)
    built = str(tmp_path / "built")
    run(NUMBA_CACHE_DIR=built, NUMBA_CPU_NAME="x86-64-v2", NUMBA_CPU_FEATURES="")
    wheel = f"from trellisd.compiled import cache, levels; cache.BUILT = cache.Path({built!r});"
    assert run(first=wheel) == (-1.5, 0)
    assert run(first=wheel + "cache.numba.__version__ += '.1'") == (-1.5, 2)
    assert run(first=wheel + "levels.LEVELS['x86-64-v2'] += ' one-that-it-lacks'") == (-1.5, 2)


def test_only_a_terminal_is_told_of_compiling_and_only_once(run, tmp_path):
    with (tmp_path / "log").open("w") as log:
        run(stderr=log)
    assert not (tmp_path / "log").read_text()
    screen, terminal = os.openpty()
    run(stderr=terminal)
    os.write(terminal, b"cached;")
    run(lowest=-2.0, stderr=terminal)
    shown = os.read(screen, 4096).decode()
    os.close(screen), os.close(terminal)
    assert shown.startswith("cached;trellisd is compiling")
    assert shown.count("\n") == 1
