"""A disk cache of compiled kernels that is never stale and may be read-only.

Numba's own cache misses edits to a callee in another file, and fails at import when no folder is
writable. This one files each module's kernels under a hash of all the source they can reach.
"""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from filelock import FileLock
from llvmlite import binding as llvm
from numba.core import caching, config
from numba.core.runtime import rtsys


def _reachable(name: str, found: set[str]) -> set[str]:
    """Module `name`, and the package's modules that it takes names from, directly or not."""
    found.add(name)
    for value in list(vars(sys.modules[name]).values()):
        home = value.__name__ if isinstance(value, ModuleType) else ""
        if callable(value):
            home = getattr(value, "__module__", None) or ""
        if home.startswith("trellisd.") and home not in found:
            _reachable(home, found)
    return found


@cache
def _folder(module: str) -> str:
    digest = hashlib.sha256()
    for name in sorted(_reachable(module, set())):
        digest.update(Path(sys.modules[name].__file__ or "").read_bytes())
    root = config.CACHE_DIR or os.path.expanduser("~/.cache/trellisd")
    return os.path.join(root, f"{module}-{digest.hexdigest()[:16]}")


class _Locator(caching.UserProvidedCacheLocator):  # type: ignore[misc]
    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        locator = cls(function, file)
        locator._cache_path = _folder(function.__module__)
        return locator


class _Files(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Numba keeps a kernel's bitcode for linking into its callers, and parses it on every load.

    That would be most of the time to load, so here it waits until a caller is compiled.
    """

    _locator_classes = (_Locator,)

    def reduce(self, compiled: Any) -> Any:
        (name, kind, (machine_code, bitcode)), *rest = super().reduce(compiled)
        module = compiled.library._get_module_for_linking()
        defined = [*module.functions, *module.global_variables]
        symbols = {each.name for each in defined if not each.is_declaration}
        library = name, kind, (machine_code, llvm.parse_assembly("").as_bitcode())
        return bitcode, symbols, (library, *rest)

    def rebuild(self, context: Any, saved: Any) -> Any:
        bitcode, symbols, payload = saved
        context.codegen()._engine._defined_symbols |= symbols
        compiled = super().rebuild(context, payload)
        compiled.library._get_module_for_linking = cache(lambda: llvm.parse_bitcode(bitcode))
        return compiled


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Files

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it needs to compile, which takes half a second.
        rtsys.initialize(context)
        with suppress(OSError):
            return self._load_overload(signature, context)
        return None

    def take_turn(self) -> ExitStack:
        """Wait for any other process that is compiling this kernel, so as to load its result."""
        turn = ExitStack()
        with suppress(OSError):
            turn.enter_context(FileLock(f"{self.cache_path}/{self._py_func.__name__}.lock"))
        return turn

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)
