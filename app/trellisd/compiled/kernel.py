"""Decorators that compile a function once, for the one signature that its annotations give.

Compiling waits for the first call, or for `warm`. After it, arguments of any other type raise
TypeError, so no input can start another compile.

Compiled code borrows its arrays and counts no references, which would cost more than a small
step does. So it cannot allocate, return an array or assign one slice to another, unless it is
declared with `allocates=True`.
"""

import inspect
from collections.abc import Callable
from copy import copy
from typing import Any, cast, overload

from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from trellisd.compiled.arrays import numba_type
from trellisd.compiled.cache import KernelCache

_kernels: list[_Kernel] = []


class _Compiled(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Any, allocates: bool, pipeline: Any, **options: Any) -> None:
        options |= {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        super().__init__(function, {}, {"_nrt": allocates, **options}, pipeline)

    def prepare(self) -> None:
        with global_compiler_lock:
            if not self.overloads:
                parameters = inspect.signature(self.py_func, eval_str=True).parameters
                self.compile(tuple(numba_type(p.annotation) for p in parameters.values()))
                self.disable_compile()

    def _compile_for_args(self, *arguments: Any) -> Any:
        self.prepare()
        return self

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        self.prepare()
        return super().get_call_template(arguments, keywords)


class _Kernel(_Compiled):
    def __init__(self, function: Any, allocates: bool) -> None:
        super().__init__(function, allocates, Compiler, nogil=True)

    def compile(self, signature: Any) -> Any:
        self._cache = KernelCache(self)  # not sooner: its module must be whole to be hashed
        for callee in self._cache.reached[1:]:
            if isinstance(callee, _Kernel):
                callee.prepare()
        with self._cache.take_turn():
            return super().compile(signature)

    def add_overload(self, compiled: Any) -> None:
        """Let callers jump to this machine code. Numba would compile it again into each one."""
        super().add_overload(compiled)
        outside = copy(compiled.fndesc)
        outside.mangled_name = self._cache.name  # unlike Numba's, the same in every process
        address = compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name)
        llvm.add_symbol(outside.mangled_name, address)
        self.targetctx.remove_user_function(compiled.entry_point)
        self.targetctx.insert_user_function(compiled.entry_point, outside)


class _Unoptimised(JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that waits to be linked into a kernel.

    Numba would optimise and assemble each routine, and then again inside every caller above it,
    which makes a deep call tree many times slower to compile.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _RoutineCompiler(Compiler):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _Unoptimised(self.state.targetctx.codegen(), "routine")
        self.state.flags.no_compile = True


class _Routine(_Compiled):
    def __init__(self, function: Any, allocates: bool, **options: Any) -> None:
        super().__init__(function, allocates, _RoutineCompiler, no_cpython_wrapper=True, **options)

    def add_overload(self, compiled: Any) -> None:
        # With no machine code of its own, a routine is known to its callers by its function.
        self.overloads[compiled.signature.args] = compiled._replace(entry_point=self.py_func)
        self.targetctx.insert_user_function(self.py_func, compiled.fndesc, [compiled.library])


@overload
def kernel[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def kernel[Function: Callable[..., Any]](*, allocates: bool) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, *, allocates: bool = False) -> Any:
    """Compile a function that Python calls. It runs without the GIL and is cached on disk.

    Compiled code may call it too, and shares its one copy.
    """
    if function is None:
        return lambda function: kernel(function, allocates=allocates)  # type: ignore[call-overload]
    _kernels.append(_Kernel(function, allocates))
    return _kernels[-1]


@overload
def routine[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def routine[Function: Callable[..., Any]](*, allocates: bool) -> Callable[[Function], Function]: ...
def routine(function: Any = None, /, *, allocates: bool = False) -> Any:
    """Compile a function that only compiled code calls."""
    if function is None:
        return lambda function: _Routine(function, allocates)
    return _Routine(function, allocates)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """A `routine` that is always pasted into its callers."""
    return cast(Function, _Routine(function, False, forceinline=True))


def count_warm() -> tuple[int, int]:
    """How many kernels are ready, and how many the modules imported so far have."""
    return sum(bool(each.overloads) for each in _kernels), len(_kernels)


def warm(backward: bool = False) -> None:
    """Compile, or load from the cache, the kernels of every module imported so far.

    Two processes that go opposite ways share the compiling between them. Going by package keeps
    each from waiting on a callee that the other has in hand.
    """
    for compiled in sorted(_kernels, key=lambda each: each.__module__, reverse=backward):
        compiled.prepare()
