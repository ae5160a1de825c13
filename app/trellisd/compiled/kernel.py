"""Decorators that compile a function once, for the one signature that its annotations give.

Compiling waits for the first call, from Python or from compiled code, or for `warm`. After it,
arguments of any other type raise TypeError, so nothing is compiled twice.

Compiled code borrows its arrays and counts no references, which would cost more than a small
step does. So it cannot allocate, return an array or assign one slice to another, unless it is
declared with `allocates=True`.
"""

import gc
import inspect
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast, overload

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.typing import make_concrete_template

from trellisd.compiled import watching
from trellisd.compiled.arrays import numba_type
from trellisd.compiled.cache import KernelCache
from trellisd.compiled.slots import Slot, call_named

_kernels: list[_Kernel] = []


class _Compiled(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Any, allocates: bool, pipeline: Any, **options: Any) -> None:
        options |= {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        super().__init__(function, {}, {"_nrt": allocates, **options}, pipeline)

    def _annotated(self) -> tuple[tuple[Any, ...], Any]:
        """The types of the parameters, and the annotation of the result."""
        signature = inspect.signature(self.py_func, eval_str=True)
        kinds = tuple(numba_type(each.annotation) for each in signature.parameters.values())
        return kinds, signature.return_annotation

    def _compile_once(self) -> None:
        self.compile(self._annotated()[0])

    def prepare(self) -> None:
        with global_compiler_lock:
            if not self.overloads:
                self._compile_once()
                self.disable_compile()

    def _compile_for_args(self, *arguments: Any) -> Any:
        self.prepare()
        return self


class _Kernel(_Compiled):
    """Has machine code and a cache file of its own. Compiled code calls it through its slot."""

    def __init__(self, function: Any, allocates: bool, **options: Any) -> None:
        super().__init__(function, allocates, Compiler, nogil=True, **options)
        self.slot = Slot(None, self.prepare)
        # One definition may make several, as closures.
        self.ordinal = sum(each.py_func.__code__ is function.__code__ for each in _kernels)
        _kernels.append(self)

    @cached_property
    def cache(self) -> KernelCache:
        return KernelCache(self)  # not sooner: its module must be whole to be hashed

    @cached_property
    def _declared(self) -> Any:
        """Its signature, or None if only compiling can tell what it returns."""
        kinds, result = self._annotated()
        return None if result is inspect.Signature.empty else numba_type(result)(*kinds)

    def _compile_once(self) -> None:
        for callee in self.cache.callees:
            callee.slot.publish(callee.cache.name)
        self._cache = self.cache
        with ExitStack() as compiling:
            if not self.cache.find():
                compiling.enter_context(watching.watcher())
                compiling.enter_context(self.cache.take_turn())
                if gc.isenabled():  # collecting would take a tenth of the time
                    compiling.callback(gc.enable)
                    gc.disable()
            self.compile(self._declared or self._annotated()[0])

    def add_overload(self, compiled: Any) -> None:
        self.slot.code = compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name)
        super().add_overload(compiled)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        parameters, arguments = self._compiler.fold_argument_types(arguments, keywords)
        return self._template, parameters, arguments, {}

    @cached_property
    def _template(self) -> Any:
        """Tells Numba how to type a call to this kernel, and how to emit one."""
        if not self._declared:
            self.prepare()
        signature = self._declared or self.nopython_signatures[0]
        emit = partial(call_named, self.cache.name)
        self.targetctx.insert_func_defn([(emit, self.py_func, signature.args)])
        return make_concrete_template(self.cache.name, self.py_func, [signature])

    def get_overload(self, _: Any) -> Any:
        return self.py_func


class _Branch(_Kernel):
    def __init__(self, function: Any, allocates: bool) -> None:
        super().__init__(function, allocates, no_cpython_wrapper=True)

    def _insert(self, *_: Any) -> None:
        """Python has no way in."""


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

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        self.prepare()
        return super().get_call_template(arguments, keywords)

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
    return _Kernel(function, allocates) if function else partial(_Kernel, allocates=allocates)


@overload
def branch[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def branch[Function: Callable[..., Any]](*, allocates: bool) -> Callable[[Function], Function]: ...
def branch(function: Any = None, /, *, allocates: bool = False) -> Any:
    """A `kernel` that only compiled code calls: one that many inputs never reach, or a shared one.

    It is never pasted into a caller, so a call costs a few nanoseconds. It must not take or return
    a vector, as CPUs differ in how they pass one.
    """
    return _Branch(function, allocates) if function else partial(_Branch, allocates=allocates)


@overload
def routine[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def routine[Function: Callable[..., Any]](*, allocates: bool) -> Callable[[Function], Function]: ...
def routine(function: Any = None, /, *, allocates: bool = False) -> Any:
    """A function that only compiled code calls, and that is compiled into each caller."""
    return _Routine(function, allocates) if function else partial(_Routine, allocates=allocates)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """A `routine` that is always pasted into its callers."""
    return cast(Function, _Routine(function, False, forceinline=True))


def count_warm() -> tuple[int, int]:
    """How many kernels are ready, and how many the modules imported so far have."""
    return sum(bool(each.overloads) for each in _kernels), len(_kernels)


def warm(backward: bool = False, until: Callable[[], object] = bool) -> None:
    """Compile, or load, the kernels of every module imported so far, or stop once `until()`.

    Two processes that go opposite ways share the compiling between them.
    """
    for each in sorted(_kernels, key=lambda each: each.__module__, reverse=backward):
        if until():
            return
        each.prepare()


def cached_files() -> list[Path]:
    """`warm`, and give the files of the cache that hold those kernels."""
    warm()
    return [each.cache.file for each in _kernels]
