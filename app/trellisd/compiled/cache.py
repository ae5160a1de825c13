"""A disk cache of compiled kernels that is never stale, and may be read-only or damaged.

Numba's own cache misses edits to a callee or a constant in another file, fails at import when no
folder is writable, and trusts what it reads. Here a kernel is one file, named by a hash of all that
went into it, and a file that does not match its own checksum is a miss.

A wheel may bring such files with it, for whole levels of CPU. Those are tried first.
"""

import inspect
import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from hashlib import sha256
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding as llvm
from numba.core import compiler, config, serialize
from numba.core.runtime import rtsys
lazy from filelock import FileLock

from trellisd.compiled.levels import usable_levels

BUILT = Path(__file__).with_name("built")
_CHECKSUM_BYTES = sha256().digest_size
_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}


@cache
def _source(file: str | Path) -> str:
    return sha256(Path(file).read_bytes()).hexdigest()


@cache
def _toolchain() -> str:
    plumbing = [_source(file) for file in sorted(Path(__file__).parent.glob("*.py"))]
    python = sys.implementation.cache_tag, getattr(sys, "abiflags", "")
    return repr((python, numba.__version__, llvmlite.__version__, plumbing))


def _digest(*facts: object) -> str:
    return sha256(repr(facts).encode()).hexdigest()[:16]


@cache
def _places(codegen: Any) -> list[tuple[Path, str]]:
    """Where to look, as a folder and the suffix for a CPU. New files go to the last."""
    system, *cpu = codegen.magic_tuple()
    own = Path(config.CACHE_DIR or os.path.expanduser("~/.cache/trellisd")), _digest(system, *cpu)
    levels = usable_levels() if BUILT.is_dir() else []
    return [*((BUILT, _digest(system, level, "")) for level in levels), own]


def _names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _flatten(value: Any, names: list[str]) -> Iterator[Any]:
    """`value`, or its parts. Of a module, those are the attributes among `names`."""
    if isinstance(value, ModuleType):
        parts = [vars(value)[name] for name in names if name in vars(value)]
        prefix = f"{value.__name__}."  # going only down a package keeps out of circles
        value = [p for p in parts if not isinstance(p, ModuleType) or p.__name__.startswith(prefix)]
    if isinstance(value, tuple | list):
        for part in value:
            yield from _flatten(part, names)
    else:
        yield value


@cache
def _ingredients(function: FunctionType) -> tuple[str, list[Any]]:
    """The function's source and the constants that Numba freezes into it, and what it calls."""
    names = _names(function.__code__)
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    used += [cell.cell_contents for cell in function.__closure__ or ()]
    used += [function.__defaults__, *inspect.get_annotations(function, eval_str=True).values()]
    facts, callees = [_source(function.__globals__["__file__"])], []
    for value in _flatten(used, names):
        if isinstance(value, np.ndarray):
            facts.append(repr((value.dtype, value.tolist())))
        elif isinstance(value, Number | np.bool_ | str | bytes):
            facts.append(repr(value))
        elif isinstance(value, type) and (kind := vars(value).get("_numba_type_")):  # a struct
            facts.append(f"{kind} {kind.fields}")
        elif hasattr(value, "py_func") or _is_own_function(_body(value)):
            callees.append(value)
    return repr(facts), callees


def _body(callee: Any) -> Any:
    """The Python function behind a kernel, a routine or an intrinsic."""
    return getattr(callee, "py_func", None) or getattr(callee, "_defn", callee)


def _is_own_function(value: Any) -> bool:
    """`_toolchain` stands for the libraries, and for this package but for what closures hold."""
    if not isinstance(value, FunctionType):
        return False
    module = value.__module__ or ""
    if module.startswith(f"{__package__}."):
        return bool(value.__closure__)
    return module.partition(".")[0] not in _LIBRARIES


def _read(file: Path) -> bytes:
    """Gives nothing if the file is missing or damaged."""
    try:
        stored = file.read_bytes()
    except OSError:
        return b""
    checksum, body = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return body if sha256(body).digest() == checksum else b""


class KernelCache:
    """Stands in for the cache of a Numba dispatcher that has one signature."""

    def __init__(self, dispatcher: Any) -> None:
        self.callees: list[Any] = []  # the kernels that it or its routines call
        facts, reached = [_toolchain(), dispatcher.ordinal], [dispatcher]
        for each in reached:
            if each is not dispatcher and hasattr(each, "ordinal"):
                self.callees.append(each)
                facts.append(each.cache.name)
            else:
                own, callees = _ingredients(_body(each))
                facts.append(own)
                reached += [new for new in dict.fromkeys(callees) if new not in reached]
        self.name = f"{dispatcher.__module__}.{dispatcher.__name__}-{_digest(*facts)}"
        places = _places(dispatcher.targetctx.codegen())
        self._files = [folder / f"{self.name}-{cpu}" for folder, cpu in places]
        self.file = self._files[-1]
        self.cache_path = str(self.file.parent)
        self._found = b""

    def find(self) -> bool:
        """Whether there is a sound file, which `load_overload` then need not read again."""
        self._found = self._found or next(filter(None, map(_read, self._files)), b"")
        return bool(self._found)

    def take_turn(self) -> ExitStack:
        """Wait for any other process that is compiling this kernel, so as to load its result."""
        turn = ExitStack()
        with suppress(OSError):
            turn.enter_context(FileLock(f"{self.file}.lock"))
        return turn

    def load_overload(self, _: Any, context: Any) -> Any:
        if not self.find():
            return None
        # Numba would first import all that it needs to compile, which takes half a second.
        rtsys.initialize(context)
        symbols, payload = pickle.loads(self._found)
        self._found = b""
        context.codegen()._engine._defined_symbols |= symbols
        return compiler.CompileResult._rebuild(context, *payload)

    def save_overload(self, _: Any, compiled: Any) -> None:
        """Numba's bitcode is left out. It is slow to parse, and no caller links a kernel in."""
        if compiled.library.has_dynamic_globals:  # addresses that hold only in this process
            return
        (name, kind, (machine_code, _)), *rest = compiled._reduce()
        module = compiled.library._get_module_for_linking()
        defined = [*module.functions, *module.global_variables]
        symbols = {each.name for each in defined if not each.is_declaration}
        library = name, kind, (machine_code, llvm.parse_assembly("").as_bitcode())
        body = serialize.dumps((symbols, (library, *rest)))
        with suppress(OSError):  # a write that is cut short fails its checksum
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.file.write_bytes(sha256(body).digest() + body)
