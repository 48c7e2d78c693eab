"""The one way to compile a hot loop. Importing this loads Numba, so only lazily imported modules may.

Numba has no option for a cache's key, so this reaches into its private names, and `pyproject.toml` admits
only the versions that are known to have them.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from hashlib import blake2b
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from tfdata.core.errors import StorageError
from tfdata.core.kernel_cache import announcement, folders, keeping, writable_folder

F = TypeVar("F", bound=Callable[..., Any])


def compiled(stands_alone: bool = False, **options: Any) -> Callable[[F], F]:
    """`numba.njit` that releases the GIL and caches its machine code. It does not check bounds.

    A kernel `stands_alone` if it calls only the C library and Numba's allocator. Its cached code is then
    loaded without the rest of the compiler, which takes 30 MB.
    """

    def decorate(function: F) -> F:
        dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **options)(function)
        if dispatcher is function:  # NUMBA_DISABLE_JIT is set.
            return function
        dispatcher._compile_for_args = partial(_compile, function.__name__, dispatcher._compile_for_args)
        dispatcher._cache = _Cache(function, stands_alone)
        return cast(F, dispatcher)

    return decorate


def subroutine(function: F) -> F:
    """For compiled code that allocates nothing. It is spared an atomic reference count for each array."""
    return compiled(_nrt=False, forceinline=True, error_model="numpy")(function)


def is_cached(kernel: Any) -> bool:
    """Whether it is likely to run without being compiled first."""
    if not hasattr(kernel, "overloads") or kernel.overloads:
        return True
    return bool(kernel._cache.has_any(kernel.targetctx.codegen().magic_tuple()))


def processor() -> str:
    """The kind that kernels are compiled for."""
    return str(cpu_target.target_context.codegen().magic_tuple()[1])


def _compile(name: str, compile_for: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """The first record to need a kernel compiles it, and must not be blamed if that fails."""
    try:
        return compile_for(*arguments, **keywords)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise StorageError(f"cannot compile the kernel {name}: {type(error).__name__}: {cause}") from error


@cache
def _digest_of_sources() -> str:
    """Of the whole package: a kernel holds functions and constants of other modules, which Numba ignores."""
    digest = blake2b(digest_size=16)
    for path in sorted(Path(__file__).parents[1].rglob("[!.]*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class _Locator:
    """Numba's own find no cache in a folder that cannot be written."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        self._py_file, self._lineno = file, function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        return cls(function, file)

    def ensure_cache_path(self) -> None:
        pass

    def get_cache_path(self) -> str:
        return str(folders()[0])

    def get_source_stamp(self) -> str:
        return _digest_of_sources()

    def get_disambiguator(self) -> str:
        return str(self._lineno)


class _Cache(FunctionCache):  # type: ignore[misc]
    """Whatever goes wrong with the cache, the kernel is compiled without it."""

    _impl_class = type("_Impl", (CompileResultCacheImpl,), {"_locator_classes": [_Locator]})

    def __init__(self, function: Callable[..., Any], stands_alone: bool) -> None:
        super().__init__(function)
        self._stands_alone = stands_alone

    def _files_in(self, folder: Path) -> "_CacheFiles":
        return _CacheFiles(str(folder), self._impl.filename_base, _digest_of_sources())

    def has_any(self, processor: Any) -> bool:
        return any(
            key[1] == processor for folder in folders() for key in self._files_in(folder)._load_index()
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba holds its compiler's lock around this and `save_overload`.
        for folder in folders():
            self._cache_file = self._files_in(folder)
            with suppress(Exception):
                if not self._stands_alone:
                    context.refresh()
                rtsys.initialize(context)
                if (code := self._load_overload(signature, context)) is not None:
                    return code
        announcement.make()
        return None

    def save_overload(self, signature: Any, code: Any) -> None:
        if (folder := writable_folder()) is not None:
            self._cache_file = self._files_in(folder)
            with keeping():
                super().save_overload(signature, code)


class _CacheFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Each file of code says what it is for.

    Numba writes the index first and reuses the files' names, so after a full disk or a race between
    processes the index may point at other code.
    """

    def save(self, key: Any, code: Any) -> None:
        super().save(key, (_digest_of_sources(), key, code))

    def load(self, key: Any) -> Any:
        stored = super().load(key)
        return stored[2] if stored is not None and stored[:2] == (_digest_of_sources(), key) else None

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except Exception:  # The next save replaces it.
            return {}
