"""Processor instructions that numba does not offer, for compiled code."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

CHUNK, COPIED = 64, 16  # Bytes that `bytes_between` looks at, and that `copy_bytes` copies.

_BYTE, _WORD = ir.IntType(8), ir.IntType(64)

# numba's `intrinsic`, typed: a definition gives a signature and emits LLVM instructions.
primitive: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


def address(
    context: Any, builder: Any, signature: Any, arguments: Any, kind: Any, at: int = 0
) -> Any:
    """A pointer to a `kind` at `array[index]`, which are a primitive's arguments from `at` on."""
    array_kind, index_kinds = signature.args[at : at + 2]
    array = context.make_array(array_kind)(context, builder, arguments[at])
    pairs = zip(cgutils.unpack_tuple(builder, arguments[at + 1]), index_kinds, strict=True)
    index = [context.cast(builder, value, own, types.intp) for value, own in pairs]
    item = cgutils.get_item_pointer(context, builder, array_kind, array, index)
    if context.enable_boundscheck and kind is not _BYTE:  # A prefetch may point anywhere.
        offset = builder.sub(builder.ptrtoint(item, _WORD), builder.ptrtoint(array.data, _WORD))
        size = _WORD(context.get_abi_sizeof(kind))
        limit = builder.mul(array.nitems, array.itemsize)
        for byte in offset, builder.add(offset, builder.sub(size, _WORD(1))):
            cgutils.do_boundscheck(context, builder, byte, limit)
    return builder.bitcast(item, kind.as_pointer())


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _broadcast(builder: Any, value: Any, kind: Any) -> Any:
    first = builder.insert_element(kind(None), value, _WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), kind.count)(None))


@primitive
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """`prefetch(array, index)`: start to bring an item into the cache, and do not wait for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        item = address(context, builder, signature, arguments, _BYTE)
        reading, all_levels, data = map(ir.IntType(32), (0, 3, 1))
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), item, reading, all_levels, data)

    return types.void(array, index), generate


@primitive
def eight_bytes(_: Any, array: Any, index: Any) -> Any:
    """`eight_bytes(array, index)`: those from `array[index]` on, as one little-endian number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(address(context, builder, signature, arguments, _WORD), align=1)

    return types.uint64(array, index), generate


@primitive
def bytes_between(_: Any, array: Any, index: Any, low: Any, high: Any) -> Any:
    """`bytes_between(array, index, low, high)`: a mask of which CHUNK bytes are in that range."""
    chunk = ir.VectorType(_BYTE, CHUNK)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        low, high = (_broadcast(builder, builder.trunc(a, _BYTE), chunk) for a in arguments[2:])
        data = builder.load(address(context, builder, signature, arguments, chunk), align=1)
        is_between = builder.icmp_unsigned("<=", builder.sub(data, low), builder.sub(high, low))
        return builder.bitcast(is_between, _WORD)

    return types.uint64(array, index, types.int64, types.int64), generate


@primitive
def words_equal(_: Any, array: Any, index: Any, word: Any) -> Any:
    """`words_equal(array, index, word)`: a mask of which of eight 64-bit words equal `word`."""
    line = ir.VectorType(_WORD, 8)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = builder.load(address(context, builder, signature, arguments, line), align=8)
        is_equal = builder.icmp_unsigned("==", data, _broadcast(builder, arguments[2], line))
        return builder.zext(builder.bitcast(is_equal, _BYTE), _WORD)

    return types.uint64(array, index, types.uint64), generate


@primitive
def copy_bytes(_: Any, to: Any, to_index: Any, source: Any, index: Any) -> Any:
    """`copy_bytes(to, to_index, source, index)`: COPIED bytes, in one move."""
    kind = ir.VectorType(_BYTE, COPIED)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = builder.load(address(context, builder, signature, arguments, kind, 2), align=1)
        builder.store(data, address(context, builder, signature, arguments, kind), align=1)

    return types.void(to, to_index, source, index), generate


@primitive
def count_bits(_: Any, word: Any) -> Any:
    """`count_bits(word)`: how many are set."""
    return types.int64(types.uint64), lambda c, builder, s, arguments: builder.ctpop(*arguments)


@primitive
def lowest_bit(_: Any, word: Any) -> Any:
    """`lowest_bit(word)`: the place of the lowest that is set; 64 if none is."""
    defined = ir.IntType(1)(0)
    return types.int64(types.uint64), lambda c, builder, s, a: builder.cttz(*a, defined)


@primitive
def unsigned(_: Any, index: Any) -> Any:
    """`unsigned(index)`: the same index, which numba then does not check for being negative."""
    given = types.uint64 if index == types.uint64 else types.int64
    return types.uint64(given), lambda c, builder, s, arguments: arguments[0]
