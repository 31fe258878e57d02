"""How inner loops are compiled."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from stream_app.batch.kernel_cache import KernelCache

# Without Numba's runtime a kernel cannot allocate, and passing an array costs no atomic reference count.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INTERNAL: dict[str, Any] = {"no_cpython_wrapper": True}

int64 = cast(Callable[[Any], int], np.int64)
"""Inside a kernel: a signed integer. Given a bare constant, Numba would compile the callee again for it."""


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a loop that Python calls, and cache it on disk. The caller allocates every array."""
    compiled: Any = njit(**_OPTIONS)(function)
    compiled._cache = KernelCache(function)
    return cast(F, compiled)


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels of the same package call, and that is inlined into them."""
    return cast(F, njit(**_OPTIONS, **_INTERNAL, forceinline=True)(function))


def seldom[F: Callable[..., Any]](function: F) -> F:
    """A subroutine for a rare case. Inlining it would only make its callers slower to compile."""
    return cast(F, njit(**_OPTIONS, **_INTERNAL)(function))


@intrinsic
def _prefetch(_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        int32 = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [address.type], shape)
        builder.call(hint, [address, int32(0), int32(3), int32(1)])

    return types.void(array, types.intp), generate


prefetch = cast(Callable[[Any, int], None], _prefetch)
"""Inside a kernel: start fetching the element at a flat index of an array into the processor's cache."""


@intrinsic
def _copy_bytes(_context: Any, source: Any, start: Any, stop: Any, target: Any, to: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def address(array: int) -> Any:
            data = context.make_array(signature.args[array])(context, builder, arguments[array]).data
            return builder.gep(data, [arguments[array + 1]])

        size = builder.sub(arguments[2], arguments[1])
        cgutils.raw_memcpy(builder, address(3), address(0), size, 1)
        return builder.add(arguments[4], size)

    return types.intp(source, types.intp, types.intp, target, types.intp), generate


copy_bytes = cast(Callable[[Any, int, int, Any, int], int], _copy_bytes)
"""Inside a kernel: copy `source[start:stop]` to a place in `target`, unchecked, and return where it ends."""
