"""Numba kernels whose cache on disk cannot go stale, and loads quickly."""

import hashlib
import importlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from flimfpga.common.files import cache_folder

# Sums may be reordered, for the vector units, but infinity and NaN keep their meaning.
FAST: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz"}}
# For a kernel that makes no array. Numba then counts no references, which can cost more than a short loop does.
BORROWS: dict[str, Any] = {"_nrt": False}


class _QuickCache(FunctionCache):
    """Loads machine code without first importing the whole compiler and SciPy, which is most of Numba's start."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            # Between them, these two define every symbol that a kernel's code may name.
            importlib.import_module("numba.cpython.hashing")
            rtsys.initialize(target_context)
            found = self._load_overload(sig, target_context)
        except Exception:  # noqa: BLE001  (whatever went wrong, Numba's own way knows what to do about it)
            found = None
        try:
            return found or super().load_overload(sig, target_context)
        except (AttributeError, ImportError):  # An earlier release's index names a class that has since gone.
            self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk costs only the next start's time.
            super().save_overload(sig, data)


def kernel(*built_from: ModuleType, **options: Any) -> Callable[[Callable], Any]:
    """Like `numba.njit(cache=True, nogil=True)`, for a function that takes in code or constants of other modules.

    Numba watches only the function's own file, so after an upgrade it would run those modules as they used to be.
    """
    sources = b"".join(Path(str(module.__file__)).read_bytes() for module in built_from)

    def decorate(function: Callable) -> Any:
        function.__qualname__ += f"_{hashlib.sha256(sources).hexdigest()[:8]}"  # The cache's files take this name.
        compiled: Any = numba.njit(nogil=True, **options)(function)
        try:
            compiled._cache = _QuickCache(function)
        except RuntimeError:  # Numba can write neither beside the source nor in the user's home.
            numba.config.CACHE_DIR = str(cache_folder() / "kernels")  # type: ignore[attr-defined]
            compiled._cache = _QuickCache(function)
        return compiled

    return decorate


def emit_prefetch(builder: ir.IRBuilder, address: ir.Value, *, once: bool = False) -> None:
    """Ask for a cache line to be brought near, to be read only `once` or not. Any address is allowed."""
    read, locality, data = map(cgutils.int32_t, (0, 0 if once else 3, 1))
    given = [builder.bitcast(address, cgutils.voidptr_t), read, locality, data]
    kind = ir.FunctionType(ir.VoidType(), [each.type for each in given])
    builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), given)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """In a kernel: ask for the cache line of an element of a contiguous array. It may lie beyond the end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> Any:
        start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        emit_prefetch(builder, builder.gep(start, arguments[1:]))
        return context.get_dummy_value()

    return numba.void(array, numba.int64), generate
