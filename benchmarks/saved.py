"""The pages in `results/`. Saving replaces a table and its machine, and keeps the other text."""

import platform
import textwrap
from collections.abc import Iterable
from importlib.metadata import distributions
from os import process_cpu_count
from pathlib import Path

from llvmlite.binding import get_host_cpu_name
from numba.core.registry import cpu_target

RESULTS = Path(__file__).with_name("results")
_BEGIN, _END = "<!-- measured -->\n", "<!-- end of measured -->\n"
_LIBRARIES = (
    "numpy numba polars uvicorn fastapi hmmlearn librosa dynamax jax numpyro pandas pyspark"
)


def _cpu() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()


def _vectors() -> str:
    """What the kernels are compiled for, which NUMBA_CPU_NAME may hold below what the CPU has."""
    _, name, features = cpu_target.target_context.codegen().magic_tuple()
    if name == "x86-64-v4" or "+avx512f" in features:
        return f"AVX-512 (512-bit vectors, `{name}`)"
    if name == "x86-64-v3" or "+avx2" in features:
        return f"AVX2 (256-bit vectors, `{name}`)"
    return f"`{name}`, without AVX2"


def machine() -> str:
    design = get_host_cpu_name().replace("znver", "Zen ")
    installed = {each.name.lower(): each.version for each in distributions()}
    versions = [f"{name} {installed[name]}" for name in _LIBRARIES.split() if name in installed]
    return (
        f"CPU: {_cpu()} ({design}), {process_cpu_count()} cores. Compiled for {_vectors()}.\n\n"
    ) + textwrap.fill(f"Python {platform.python_version()}, {', '.join(versions)}.", 100)


def show(suite: str, table: Iterable[str], save: bool) -> None:
    """Print each line of the table as it is measured. A run that fails saves nothing."""
    title = suite.replace("_", " ").capitalize()
    lines = [machine(), ""]
    print(f"\n### {title}\n", *lines, sep="\n")
    for line in table:
        print(line, flush=True)
        lines.append(line)
    if save:
        page = RESULTS / f"{suite}.md"
        old = page.read_text("utf-8") if page.exists() else f"# {title}\n\n"
        before, after = old.partition(_BEGIN)[0], old.partition(_END)[2]
        page.write_text("\n".join([before + _BEGIN, *lines, "", _END + after]), "utf-8")
