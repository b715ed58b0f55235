"""Two things that processors do and numba does not offer, for compiled code."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def primitive(definition: Callable[..., Any]) -> Callable[..., Any]:
    """numba's `intrinsic`: the definition gives a signature and emits LLVM instructions."""
    function: Callable[..., Any] = intrinsic(definition)
    return function


def address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    """A pointer to `array[index]`, which are a primitive's first two arguments."""
    array_kind, index_kinds = signature.args[:2]
    array = context.make_array(array_kind)(context, builder, arguments[0])
    pairs = zip(cgutils.unpack_tuple(builder, arguments[1]), index_kinds, strict=True)
    index = [context.cast(builder, value, own, types.intp) for value, own in pairs]
    item = cgutils.get_item_pointer(context, builder, array_kind, array, index)
    return builder.bitcast(item, kind.as_pointer())


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@primitive
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """`prefetch(array, index)`: start to bring an item into the cache, and do not wait for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        item = address(context, builder, signature, arguments, ir.IntType(8))
        reading, all_levels, data = map(ir.IntType(32), (0, 3, 1))
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), item, reading, all_levels, data)

    return types.void(array, index), generate


@primitive
def eight_bytes(_: Any, array: Any, index: Any) -> Any:
    """`eight_bytes(array, index)`: those from `array[index]` on, as one little-endian number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(
            address(context, builder, signature, arguments, ir.IntType(64)), align=1
        )

    return types.uint64(array, index), generate
