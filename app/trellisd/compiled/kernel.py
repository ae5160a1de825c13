"""Decorators that compile a function once, for the one signature that its annotations give.

Compiling waits for the first call, or for `warm`. After it, arguments of any other type raise
TypeError, so no input can start another compile.

Compiled code borrows its arrays and counts no references, which would cost more than a small
step does. So it cannot allocate, return an array or assign one slice to another, unless it is
declared with `allocates=True`.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from trellisd.compiled.arrays import numba_type
from trellisd.compiled.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

_INTERNAL = {"no_cpython_wrapper": True}
_kernels: list["_Compiled"] = []


class _Compiled(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], allocates: bool, **options: Any) -> None:
        common = {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        super().__init__(function, targetoptions={**common, "_nrt": allocates, **options})

    def prepare(self) -> None:
        with global_compiler_lock:
            if not self.overloads:
                if self in _kernels:
                    self._cache = KernelCache(self.py_func)
                parameters = inspect.signature(self.py_func, eval_str=True).parameters
                self.compile(tuple(numba_type(p.annotation) for p in parameters.values()))
                self.disable_compile()

    def _compile_for_args(self, *arguments: Any) -> Any:
        self.prepare()
        return self

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        self.prepare()
        return super().get_call_template(arguments, keywords)


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(*, allocates: bool) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, *, allocates: bool = False) -> Any:
    """Compile a function that Python calls. It runs without the GIL and is cached on disk."""
    if function is None:
        return lambda function: kernel(function, allocates=allocates)  # type: ignore[call-overload]
    _kernels.append(_Compiled(function, allocates, nogil=True))
    return _kernels[-1]


@overload
def routine(function: Function, /) -> Function: ...
@overload
def routine(*, allocates: bool) -> Callable[[Function], Function]: ...
def routine(function: Any = None, /, *, allocates: bool = False) -> Any:
    """Compile a function that only compiled code calls. Calling it from Python crashes."""
    if function is None:
        return lambda function: _Compiled(function, allocates, **_INTERNAL)
    return _Compiled(function, allocates, **_INTERNAL)


def inline(function: Function) -> Function:
    """A `routine` that is always pasted into its callers."""
    return cast(Function, _Compiled(function, False, forceinline=True, **_INTERNAL))


def warm() -> None:
    """Compile, or load from the cache, the kernels of every module imported so far."""
    for compiled in _kernels:
        compiled.prepare()
