"""The one way to compile a hot loop. Importing this loads Numba, so only lazily imported modules may."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[F], F]:
    """`numba.njit` that releases the GIL and caches its machine code. It does not check bounds."""

    def decorate(function: F) -> F:
        try:
            return cast(F, numba.njit(nogil=True, cache=True, **options)(function))
        except RuntimeError:
            # Numba found no writable folder for its cache, as in a read-only container.
            return cast(F, numba.njit(nogil=True, **options)(function))

    return decorate


def subroutine(function: F) -> F:
    """For compiled code that allocates nothing. It is spared an atomic reference count for each array."""
    return compiled(_nrt=False, forceinline=True, error_model="numpy")(function)
